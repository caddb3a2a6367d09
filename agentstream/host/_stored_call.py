"""A durable call that is in use: its record, its journal, and the reader that is attached to it, if one is."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from agentstream.errors import AgentStreamError, CommandError, Disconnected, ErrorCode, InvocationFailed
from agentstream.host._attachment import Attachment
from agentstream.host._journal import Journal, JournalSpace
from agentstream.schema import Codec
from agentstream.store import CallRecord, FinishCall
from agentstream.streams import Timer
from agentstream.transport import (
    DurableExchange,
    Failure,
    Log,
    Output,
    Resumable,
    Taken,
    from_failure,
    to_failure,
    unpack,
)

if TYPE_CHECKING:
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


class StoredCall(DurableExchange):
    call_id: str

    def __init__(self, host: Host, record: CallRecord) -> None:
        super().__init__()
        self.host, self.stored = host, record
        self.call_id, self.limits, self.debug = record.key.id, host.limits, host.debug
        self.label = f"{record.agent}.{record.method}"
        self.run: DurableRun | None = None
        self.attachment: Attachment | None = None
        self.space = JournalSpace(self)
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
            attachment.catch_up(self.logs)
            self.alone(for_good=attachment.for_good)
            return
        self._cancel_timers()
        self.attachment, attachment.call = attachment, self
        connection, record = attachment.connection, self.stored
        self.rebind(connection, attachment.reading)
        if not attachment.plain:
            self.reopen(
                connection, lambda reading: connection.core.accept(attachment.id, record.agent, record.method, reading)
            )
        attachment.catch_up(self.logs)
        self.answer()
        self.review()

    def release(self) -> None:
        """The reader has gone, and the journal reads on."""
        attachment, self.attachment = self.attachment, None
        assert attachment is not None
        attachment.call = None
        self.unbind()
        if not attachment.plain:
            attachment.connection.core.writer.withdraw(attachment.id)
        self.alone(for_good=attachment.for_good)

    def alone(self, *, for_good: bool = False) -> None:
        """Acts on having no reader."""
        if for_good:
            self._fail_inputs("the caller left")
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
        self.space.reader_left()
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
            self.release()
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

    def cancel(self, error: AgentStreamError) -> None:
        """Fails it, even if it only waits for its time."""
        if self.run is None and self.stored.finished is None:
            self.host.durable.spawn(lambda: self.host.durable.cancel(self.stored.key))
        self.fail(error)

    def when_stopped(self, callback: Callable[[], None]) -> None:
        if self.run is None:
            callback()
        else:
            self._when_stopped.append(callback)

    def weigh(self) -> None:
        """Tells its principal's account what it takes of the store."""
        if (quotas := self.host.quotas) is not None and (refusal := quotas.note_stored(self.stored, self.space.used)):
            self.fail(refusal)

    def run_over(self) -> None:
        self.run = None
        self.weigh()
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
