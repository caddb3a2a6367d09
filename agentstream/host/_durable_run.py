"""The run of a durable call: an invocation whose answers go to the store, and from there to whoever reads."""

from __future__ import annotations

import json
import typing
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from agentstream.errors import AgentStreamError, ErrorCode, InvalidValue, InvocationFailed, SchemaError
from agentstream.host._invocation import Invocation
from agentstream.host._journal import Journal
from agentstream.host._principal import principal_from_plain
from agentstream.host._sessions import Session
from agentstream.host._stored_call import StoredCall, finishing, note_finished, now
from agentstream.limits import Limits
from agentstream.schema import Codec, JsonValue, MethodDef, codec_for
from agentstream.store import Change, SaveResult, SaveStep, StartCall
from agentstream.streams import Source
from agentstream.transport import Output, Recorder, Taken, close_all

MOST_STEPS = 100_000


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
        self._steps: dict[tuple[str, int], bytes] = {}
        self._occurrences: Counter[str] = Counter()
        self._step_count = 0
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
                self._call.release(for_good=False)
                attachment.end(error if attachment.plain else None)
            self.fail(error)

    def conclude(self, change: Change, then: Callable[[bool], None], *, saves: bool, last: bool) -> None:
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
        if record.state == "running":
            self._steps = await store.steps(record.key)
        else:
            await store.commit(StartCall(record.key))
            record.state = "running"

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

        self.conclude(SaveResult(call.stored.key, payload, len(taken)), stored, saves=saves, last=not taken)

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
        finish = finishing(record, self.error or self.outcome)

        def done(error: InvocationFailed | None) -> None:
            note_finished(record, finish)  # A failure is true whether or not the store could take it.
            if error is not None:
                self.host.durable.unrecorded(finish)
            call.run_over()

        self.host.store.write([finish], done)

    async def step(self, name: str, run: Callable[[], Awaitable[Any]], function: object) -> Any:
        if self.session.definition.kind != "workflow":
            return await super().step(name, run, function)
        codec = _step_codec(name, function, self.limits)
        self._step_count += 1
        if self._step_count > MOST_STEPS:
            raise InvocationFailed(f"a workflow's call may have at most {MOST_STEPS} steps", ErrorCode.LIMIT_EXCEEDED)
        key = name, self._occurrences[name]
        self._occurrences[name] += 1
        result = self._steps.pop(key, None)
        try:
            if result is None:
                result = codec.encode(await run(), None)
                await self.host.store.commit(SaveStep(self._call.stored.key, *key, result))
            return codec.decode(result, None)
        except InvalidValue as error:
            if not error.message.startswith(codec.label):
                raise
            raise InvocationFailed(f"{error.message}. A step's result must fit its function's return hint") from None


def _step_codec(name: str, function: object, limits: Limits) -> Codec:
    """By the function's return hint. A function with none must give JSON."""
    if (method := getattr(function, "__remote_method__", None)) is not None:
        hint = method.result_type
    else:
        try:
            hint = typing.get_type_hints(function, include_extras=True).get("return", JsonValue)
        except (NameError, TypeError):
            hint = JsonValue
    codec = codec_for(hint, f"step {name!r}", limits)
    if codec.has_streams:
        raise SchemaError(f"step {name!r}: its result is stored, so it cannot hold a stream")
    return codec
