"""A durable call that is in use: its record, its journal, and the reader that is attached to it, if one is."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from agentstream.errors import AgentStreamError, CommandError, Disconnected, ErrorCode, InvocationFailed
from agentstream.host._journal import Journal
from agentstream.host._wire_call import cancellation
from agentstream.schema import Codec
from agentstream.store import CallRecord, EndStream, FinishCall
from agentstream.streams import Timer
from agentstream.transport import (
    CallListener,
    DurableExchange,
    Failure,
    Log,
    Output,
    Producer,
    Reading,
    Resumable,
    Taken,
    from_failure,
    to_failure,
    unpack,
)

if TYPE_CHECKING:
    from agentstream.host._connection import ServerConnection
    from agentstream.host._durable_run import DurableRun
    from agentstream.host._host import Host

ROOT_REFERENCE = b"\xd9\x61\x73\x00"
"""The result of a streaming call: the stream with the index 0."""


def now() -> int:
    return time.time_ns() // 1_000_000


def finishing(record: CallRecord, error: AgentStreamError | None) -> FinishCall:
    if error is None:
        return FinishCall(record.key, "succeeded", None, now())
    return FinishCall(
        record.key, "cancelled" if error.code is ErrorCode.CANCELLED else "failed", to_failure(error), now()
    )


def note_finished(record: CallRecord, change: FinishCall) -> None:
    record.state, record.error, record.finished, record.arguments = change.state, change.error, change.at, b""


class _Early(Producer):
    """Remembers what a reader did to a stream while its resume was being looked up."""

    replay: Callable[[Log], None] | None = None

    def closed(self, failure: Failure | None, position: int | None) -> None:
        self.replay = lambda log: log.closed(failure, position)

    def detached(self, position: int | None) -> None:
        self.replay = lambda log: log.detached(position)


class Attachment(CallListener):
    """One reader's hold on a durable call, on one connection. A `plain` one is an ordinary call to a workflow."""

    def __init__(
        self, connection: ServerConnection, id: int, answered: bool, reading: Sequence[Reading], plain: bool = False
    ) -> None:
        self.connection, self.id, self.has_result, self.reading, self.plain = connection, id, answered, reading, plain
        self.call: StoredCall | None = None
        self.gone = False
        self.cancellation: AgentStreamError | None = None
        self.early = [_Early() for _ in reading]
        for each, early in zip(reading, self.early, strict=True):
            each.stream.producer = early
        connection.core.calls[id] = self

    def end(self, error: AgentStreamError | None = None) -> None:
        if not self.gone:
            self.gone = True
            del self.connection.core.calls[self.id]
            if error is not None:
                self.connection.core.writer.withdraw(self.id)
                self.connection.core.fail(self.id, to_failure(error))
            for each in self.reading:
                each.stream.forget()

    def cancelled(self, failure: Failure | None) -> None:
        call, self.cancellation = self.call, cancellation(failure)
        if call is not None:
            call.fail(self.cancellation)
        self.detached()

    def detached(self) -> None:
        self._leave(True)

    def lost(self, error: Disconnected) -> None:
        self._leave(False)

    def _leave(self, for_good: bool) -> None:
        if self.call is not None:
            self.call.release(for_good=for_good)
        self.end()


class StoredCall(DurableExchange):
    call_id: str

    def __init__(self, host: Host, record: CallRecord) -> None:
        super().__init__()
        self.host, self.stored = host, record
        self.call_id, self.limits, self.debug = record.key.id, host.limits, host.debug
        self.label = f"{record.agent}.{record.method}"
        self.run: DurableRun | None = None
        self.attachment: Attachment | None = None
        self.size = 0
        """Of its journal, in bytes."""
        self._read: dict[int, int] = {}
        self._trimming = False
        self._to_send_before_trim = 0
        self._when_stopped: list[Callable[[], None]] = []
        self._timers: list[Timer] = []

    def arguments(self, codec: Codec) -> dict[str, Any]:
        record = self.stored
        decoded: dict[str, Any] = unpack(
            codec, record.arguments, record.inputs, lambda index, item: Resumable(self, item, index), lambda index: None
        )
        return decoded

    # ---- Readers

    def attach(self, attachment: Attachment, reader: str) -> None:
        """Makes it the call's only reader. The store has `reader` already."""
        if (older := self.attachment) is not None:
            older.call = self.attachment = None
            self.unbind()
            older.end(CommandError(f"a newer reader has taken over the call {self.call_id}", ErrorCode.CONFLICT))
        if reader != self.stored.reader:
            self.stored.reader = reader
            self._fail_inputs("another reader took the call over")
        if attachment.cancellation is not None:
            self.fail(attachment.cancellation)
        if attachment.gone:
            self.alone()
            return
        self._cancel_timers()
        self.attachment, attachment.call = attachment, self
        connection, record = attachment.connection, self.stored
        self.rebind(connection, attachment.reading)
        if not attachment.plain:
            self.reopen(
                connection, lambda reading: connection.core.accept(attachment.id, record.agent, record.method, reading)
            )
        for each, early in zip(attachment.reading, attachment.early, strict=True):
            if (log := self.logs.get(each.ordinal)) is not None and log.wire is each.stream:
                early.replay(log) if early.replay else log.granted()
        self.answer()
        self.review()

    def release(self, *, for_good: bool) -> None:
        """The reader has gone, and the journal reads on."""
        attachment, self.attachment = self.attachment, None
        assert attachment is not None
        attachment.call = None
        self.unbind()  # First, or withdrawing an unsent result would close its streams.
        if not attachment.plain:
            attachment.connection.core.writer.withdraw(attachment.id)
        if for_good:
            self._fail_inputs("the caller left")
        self.alone()

    def alone(self) -> None:
        """Acts on having no reader."""
        self._cancel_timers()
        if (run := self.run) is not None:
            later, limits = self.host.loop.later, self.limits
            if self.inputs:
                self._timers.append(
                    later(limits.reconnect_for, lambda: self._fail_inputs("the caller did not come back"))
                )
            if not run.patient:
                message = f"nobody read the call for {limits.resume_window:g} s (resume_window)"
                self._timers.append(
                    later(limits.resume_window, lambda: self.fail(InvocationFailed(message, ErrorCode.CANCELLED)))
                )
        self.review()
        self._to_send_before_trim = 0
        self.trim()
        self.host.durable.check(self)

    def answer(self) -> None:
        """Sends the result, if there is one and the reader lacks it."""
        attachment, record = self.attachment, self.stored
        if attachment is None or attachment.has_result or (record.result is None and record.finished is None):
            return
        attachment.has_result = True
        connection = attachment.connection
        if record.result is None:
            error = self.unrecorded_ending()
            self.release(for_good=False)
            attachment.end(error)
        elif attachment.plain:
            connection.core.answer(attachment.id, record.result, ())
            attachment.detached()
        else:
            connection.core.answer(attachment.id, record.result, self.introduce(connection, 0, record.outputs), 0)

    def unrecorded_ending(self) -> AgentStreamError:
        """How a stream or the call ends if the journal does not say."""
        if self.stored.error is not None:
            return from_failure(Failure(*self.stored.error))
        if self.run is not None and self.run.error is not None:
            return self.run.error
        return InvocationFailed("this stream is no longer in the call's journal", ErrorCode.NOT_FOUND)

    def fail(self, error: AgentStreamError) -> None:
        if self.run is not None:
            self.run.fail(error)

    def when_stopped(self, callback: Callable[[], None]) -> None:
        if self.run is None:
            callback()
        else:
            self._when_stopped.append(callback)

    def run_over(self) -> None:
        self.run = None
        while self._when_stopped:
            self._when_stopped.pop()()
        self._cancel_timers()
        self._fail_inputs("the call is over")
        self.answer()
        self.host.durable.check(self)

    def _fail_inputs(self, why: str) -> None:
        for stream in list(self.inputs):
            stream.fail(Disconnected(f"an input stream of the call was cut: {why}"))

    def _cancel_timers(self) -> None:
        while self._timers:
            self._timers.pop().cancel()

    # ---- Its streams

    def new_log(self, ordinal: int) -> Log:
        return Journal(self, ordinal)

    def will_introduce(self, log: Log) -> bool:
        return self.attachment is not None and not self.attachment.has_result

    async def prepare_detach(self) -> None:
        raise AgentStreamError("an input stream cannot be detached; close it", ErrorCode.BAD_REQUEST)

    def adopt(self, taken: Sequence[Taken]) -> None:
        assert self.run is not None
        self.run.adopt(taken)

    def output_ending(self, stream: Output, error: AgentStreamError | None) -> None:
        assert self.run is not None
        self.run.output_ending(stream, error)

    def output_over(self, stream: Output) -> None:
        assert self.run is not None
        self.run.output_over(stream)

    def end_stream(
        self, journal: Journal, error: AgentStreamError | None, then: Callable[[AgentStreamError | None], None]
    ) -> None:
        """Stores a stream's ending, with the state and the call's own ending if they come with it."""
        run, record = self.run, self.stored
        assert run is not None
        if error is None and (journal.saves_state or journal.broken):
            error = run.error  # The call failed before its last items or its state were stored.
        if journal.ordinal == 0 and record.streaming:
            run.outcome = error
        ending = EndStream(record.key, journal.ordinal, journal.stable, None if error is None else to_failure(error))
        run.conclude(
            ending,
            lambda stored: then(error if stored else run.error or error),
            saves=journal.saves_state,
            last=len(self.outputs) == 1,
        )

    # ---- The journal's bound

    def has_room(self) -> bool:
        return self.size < self.limits.max_journal_bytes

    def sent(self, size: int) -> None:
        self._to_send_before_trim -= size

    def was_read(self, ordinal: int, position: int) -> None:
        if self.run is not None and position > self._read.get(ordinal, 0):
            self._read[ordinal] = position
            self.trim()

    def trim(self) -> None:
        if self._read and not (self.has_room() or self._trimming or self._to_send_before_trim > 0):
            self._trimming = True
            self.host.durable.spawn(self._trim)

    async def _trim(self) -> None:
        bound, read = self.limits.max_journal_bytes, dict(self._read)
        try:
            # Down to half, so that trims are rare, and a reader that must step back a little still can.
            freed, gone = await self.host.store.trim(self.stored.key, read, bound // 2, self.stored.outputs)
        except InvocationFailed as error:
            self.fail(error)
            return
        finally:
            self._trimming = False
        self.size -= freed
        if self.size > bound * 3 // 4:  # All that was read is gone, so there is no use in trying again soon.
            self._to_send_before_trim = bound // 8
        for ordinal in gone:
            if ordinal not in self.logs:
                self._read.pop(ordinal, None)
        self.review()
