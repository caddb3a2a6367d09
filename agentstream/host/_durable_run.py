"""The run of a durable call: an invocation whose answers go to the store, and from there to whoever reads."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agentstream.errors import AgentStreamError, Disconnected, InvocationFailed
from agentstream.host._invocation import Invocation
from agentstream.host._journal import Journal
from agentstream.host._principal import principal_from_plain
from agentstream.host._sessions import Session
from agentstream.host._steps import Steps
from agentstream.host._stored_call import StoredCall, finishing, note_finished, now
from agentstream.schema import MethodDef
from agentstream.store import Change, EndStream, SaveResult, StartCall
from agentstream.streams import Source
from agentstream.transport import Output, Recorder, Taken, close_all, to_failure


class DurableRun(Invocation):
    _starts_at_once = False

    def __init__(self, call: StoredCall, session: Session, method: MethodDef, arguments: dict[str, object]) -> None:
        record, context = call.stored, json.loads(call.stored.context)
        principal = principal_from_plain(context["principal"])
        super().__init__(call.host, session, method, record.key.id, principal, context["metadata"])
        self.inputs, self.outputs = call.inputs, call.outputs
        self.patient = record.due is not None or session.definition.kind == "workflow"
        self.outcome: AgentStreamError | None = None
        """How a streaming call's own stream ended."""
        self.suspended = False
        """It is being stopped only for a shutdown, and will run after the restart."""
        self._call, self._decoded = call, [arguments]
        self._running = False
        self._steps = Steps(self, record.key) if session.definition.kind == "workflow" else None
        self._last_ending: Callable[[], None] | None = None
        call.run = self
        if record.streaming:
            self.root = call.record([Taken(Source(), method.result_codec(self.limits))])[0].recorder

    def start(self, made_from: Sequence[str]) -> None:
        deadline = self._call.stored.deadline
        self.submit(made_from, None if deadline is None else (deadline - now()) / 1000)

    def suspend(self, error: AgentStreamError) -> None:
        """Stops it without a trace in the store, if it can run after a restart."""
        if (self.patient or not self._running) and self.error is None and not self._final and not self.over:
            self.suspended = True
            if (attachment := self._call.attachment) is not None:
                self._call.release()
                attachment.end(error if attachment.plain else None)
            for child in list(self.children):  # The durable ones go on, for its next run to join.
                child.leave(Disconnected(error.message))
            self.fail(error)

    def end_stream(
        self, journal: Journal, error: AgentStreamError | None, then: Callable[[AgentStreamError | None], None]
    ) -> None:
        """Stores a stream's ending, with the state and the call's own ending if they come with it."""
        record = self._call.stored
        if journal.saves_state and self.root is None and len(self.outputs) > 1:
            # It ends a turn that its siblings held too. Their last items go first, for the state must not pass them.
            self._last_ending = lambda: self.end_stream(journal, error, then)
            return
        if error is None and (journal.saves_state or journal.broken):
            error = self.error  # The call failed before its last items or its state were stored.
        if journal.recorder is self.root:
            self.outcome = error
            if error is not None and not self._answered:
                self.fail(error)  # It was closed while it queued, so the method must not run.
        self._store(
            EndStream(record.key, journal.ordinal, journal.stable, None if error is None else to_failure(error)),
            lambda stored: then(error if stored else self.error or error),
            saves=journal.saves_state and not self._spoiled,
            last=len(self.outputs) == 1,
        )

    def output_over(self, stream: Output) -> None:
        super().output_over(stream)
        if (ending := self._last_ending) is not None:
            self._last_ending = None
            ending()

    def _store(self, change: Change, then: Callable[[bool], None], *, saves: bool, last: bool) -> None:
        """Stores a result or an ending. The `last` of them shares its transaction with the ending of the call."""
        if self.suspended:
            then(False)
            return
        record = self._call.stored
        finish = finishing(record, self.error or self.outcome) if last else None
        self._final = self._final or last

        def done(stored: bool) -> None:
            if stored and finish is not None:
                note_finished(record, finish)
            then(stored)

        self.commit([change] if finish is None else [change, finish], done, saves=saves)

    def _arguments(self) -> dict[str, object]:
        return self._decoded.pop()

    async def _prepare(self) -> None:
        record, store = self._call.stored, self.host.store
        self._running = True
        if record.state != "running":
            await store.commit(StartCall(record.key))
            if record.finished is None:
                record.state = "running"
        elif self._steps is not None:
            await self._steps.load()

    def _answer(self, payload: bytes, taken: Sequence[Taken], saves: bool) -> None:
        call = self._call

        def stored(done: bool) -> None:
            if done:
                call.stored.result, call.stored.outputs = payload, len(taken)
            if self.error is not None:
                close_all(taken, self.error)
                return
            self._answered = True
            call.record(taken)
            call.answer()
            call.review()

        self._store(SaveResult(call.stored.key, payload, len(taken)), stored, saves=saves, last=not taken)

    def _conclude(self, stream: Output, error: AgentStreamError | None, saves: bool) -> None:
        assert isinstance(stream, Recorder) and isinstance(stream.log, Journal)
        stream.log.saves_state = saves
        stream.conclude(error)

    def _failed(self, error: AgentStreamError) -> None:
        self._decoded.clear()

    def _finished(self) -> None:
        call, record = self._call, self._call.stored
        if self.suspended or record.finished is not None:
            call.run_over()
            return
        self.host.durable.spawn(self._record_ending)

    async def _record_ending(self) -> None:
        record = self._call.stored
        finish = finishing(record, self.error or self.outcome)
        try:
            await self.host.store.commit(finish)
        except InvocationFailed:
            self.host.durable.unrecorded(finish)
        note_finished(record, finish)  # The ending is true whether or not the store could take it.
        self._call.run_over()

    async def step(self, name: str, run: Callable[[], Awaitable[Any]], function: object) -> Any:
        return await (super().step if self._steps is None else self._steps.take)(name, run, function)
