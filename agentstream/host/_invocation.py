"""One run of a method: its turn, its task, its streams and its state. Subclasses say where the answer goes."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import copy_context
from time import monotonic
from typing import TYPE_CHECKING, Any

from agentstream.client import MOST_TURNS, ORIGIN, Origin
from agentstream.errors import (
    AgentStreamError,
    CommandError,
    Disconnected,
    ErrorCode,
    InvalidValue,
    InvocationFailed,
    ProducerFailed,
    StreamClosed,
)
from agentstream.host._principal import Principal
from agentstream.host._sessions import Session
from agentstream.host._state import State, StateCopy
from agentstream.schema import MethodDef
from agentstream.store import Change, SaveState
from agentstream.streams import Job, Timer, discard, is_interruption, move, relayed, release_frames, sole_cause
from agentstream.transport import Exchange, Output, Taken, pack, report

if TYPE_CHECKING:
    from agentstream.host._host import Host
    from agentstream.host._quotas import Account

log = logging.getLogger("agentstream")


class Invocation(Exchange, Origin):
    call_id: str
    error: AgentStreamError | None = None
    root: Output | None = None
    """A streaming call's stream. It exists from the start, with a source that stands in."""
    patient = False
    account: Account | None = None
    _job: Job | None = None
    _timer: Timer | None = None
    _copy: StateCopy | None = None
    _spawned: set[Job] | None = None
    _commits = 0
    _has_turn = _began = _in_method = _answered = _spoiled = _final = False

    def __init__(
        self,
        host: Host,
        session: Session,
        method: MethodDef,
        call_id: str,
        principal: Principal | None,
        metadata: Mapping[str, str],
    ) -> None:
        """Takes a session that has been entered, and leaves it when the call is over."""
        super().__init__()
        self.host, self.session, self.method = host, session, method
        self.call_id, self.principal, self.metadata = call_id, principal, metadata
        self.limits, self.debug = host.limits, host.debug
        self.context = host.context
        """The method runs in a copy of this."""
        self.children = {}
        host.running[self] = None

    @property
    def label(self) -> str:  # type: ignore[override]
        return f"{self.session.definition.name}.{self.method.name}"

    # ---- For subclasses

    def _arguments(self) -> dict[str, object]:
        """Called once, as the method is about to start. Raises `InvalidValue`."""
        raise NotImplementedError

    _starts_at_once = True

    async def _prepare(self) -> None:
        """What must happen before the method runs, unless it `_starts_at_once`."""

    def _answer(self, payload: bytes, taken: Sequence[Taken], saves: bool) -> None:
        """Sends the result, after the state if `saves`, and then sets `_answered`."""
        raise NotImplementedError

    def _conclude(self, stream: Output, error: AgentStreamError | None, saves: bool) -> None:
        self.commit([], lambda _: None if self.error else stream.conclude(error), saves=saves)

    def _failed(self, error: AgentStreamError) -> None:
        """Tells the caller."""

    def _finished(self) -> None:
        """The call is over, and all its tasks are."""

    # ---- Its life

    def submit(self, made_from: Sequence[str], timeout: float | None) -> None:
        self.turns = (*made_from[1 - MOST_TURNS :], self.call_id)
        if timeout is not None:
            self.expires = monotonic() + timeout
            self._timer = self.host.loop.later(max(0.0, timeout), self.time_out)
        if self.host.quotas is not None and not self.host.quotas.admit(self):
            return
        if self.method.concurrent:
            self.begin()
        else:
            self.session.turns.take(self, made_from)

    def begin(self) -> None:
        if self.host.may_begin is not None and not self.host.may_begin(self):
            return
        self._began, self._has_turn = True, not self.method.concurrent
        if self.account is not None:
            self.account.queued.discard(self)
        try:
            self._kwargs = self._arguments()
        except InvalidValue as error:
            self.fail(CommandError(error.message, error.code))
            return
        context, session = self.context.copy(), self.session
        context.run(ORIGIN.set, self)
        if self.root is not None and self._starts_at_once and (session.instance is not None or session.loads_at_once):
            context.run(self._open_stream)  # Its producer will have a task, so the call needs none.
        else:
            self._in_method = True
            self._job = Job(self.host.loop, self._run, self._job_done, context)

    async def _run(self) -> None:
        try:
            if self.error is None and not self._starts_at_once:
                await self._prepare()
            if self.error is None and self.session.instance is None:
                await self.session.load()
            if self.error is not None:
                return
            if self.root is not None:
                self._in_method = False
                self._open_stream()
                return
            pending = getattr(self.session.instance, self.method.attr)(**self._kwargs)
            del self._kwargs
            value = await pending
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as raised:
            self._in_method = False
            self._raised(self.label, raised)
        else:
            self._in_method = False
            self._returned(value)

    def _job_done(self) -> None:
        self._job = None
        self._advance()

    def _open_stream(self) -> None:
        assert self.root is not None
        try:
            if self.session.instance is None:
                self.session.make()
            kwargs = self._kwargs
            del self._kwargs
            source = move(getattr(self.session.instance, self.method.attr)(**kwargs), "its caller")
        except Exception as raised:
            self._raised(self.label, raised)
            return
        self._answered = True
        source.feeds(self.turns)
        self.root.fill(source)

    def _returned(self, value: object) -> None:
        if self.error is not None:
            discard((value,))
            return
        try:
            payload, taken = pack(self.method.result_codec(self.limits), value, "the method's caller")
        except AgentStreamError as error:
            discard((value,))
            self._unfit(error)
            return
        self._answer(payload, taken, self._has_turn and not (taken and self.method.hold))

    def _unfit(self, error: AgentStreamError) -> None:
        log.error("the result of %s cannot be sent: %s", self.label, error.message)
        code = error.code if error.code is ErrorCode.LIMIT_EXCEEDED else ErrorCode.INTERNAL
        self._final = False
        self.fail(InvocationFailed(f"the result of {self.label} cannot be sent: {error.message}", code))

    def _raised(self, what: str, raised: BaseException) -> None:
        cause = sole_cause(raised)
        if self.error is not None or self.over:
            if not is_interruption(raised) and not isinstance(cause, AgentStreamError):
                log.error("%s failed while it was being stopped", what, exc_info=raised)
        elif isinstance(cause, InvocationFailed):
            self.fail(cause)
        elif isinstance(cause, Disconnected):
            self.fail(relayed(cause))
        elif isinstance(cause, ProducerFailed) and cause._unexpected is None:  # From a peer, so its text is no secret.
            self.fail(InvocationFailed(f"a stream that {what} read failed: {cause.message}", cause.code))
        else:
            self.fail(InvocationFailed(report(what, cause, self.debug)))
        release_frames(self.error)

    def fail(self, error: AgentStreamError) -> None:
        if self.error is not None or self.over or self._final:
            return
        self.error = error
        self._commits += 1  # The call must not count as over while it is being taken apart.
        self._failed(error)
        # Inputs first: a method that waits on one gets the error from its pull, in place of a cancellation.
        for stream in list(self.inputs):
            if stream.moved:
                stream.fail(error)
            else:
                stream.close(error)
        if self._job is not None and self._in_method:
            self._job.stop(self.label)
        for output in list(self.outputs):
            output.fail(error)
        self._stop_spawned()
        for child in list(self.children):
            child.abort(relayed(error) if isinstance(error, Disconnected) else error)
        self._commits -= 1
        self._advance()

    def time_out(self) -> None:
        self.fail(InvocationFailed(f"the call to {self.label} passed its deadline", ErrorCode.TIMEOUT))

    def _advance(self) -> None:
        """Gives up the turn, and then ends the call, as each becomes possible."""
        if self.over or self._job is not None or self._commits or not (self._answered or self.error):
            return
        holds = self.root in self.outputs if self.root is not None else self.method.hold and bool(self.outputs)
        if self._has_turn and not holds:
            self._has_turn = False
            if self._spoiled or self.error is not None:
                self._copy = None
            self.session.turns.leave(self)
        elif not self._began:
            self.session.turns.leave(self)
        if self.outputs or self.over:
            return
        self.over = True
        vars(self).pop("_kwargs", None)
        if self._timer is not None:
            self._timer.cancel()
        for stream in list(self.inputs):
            if not stream.moved:
                stream.close()
        if self._spawned:
            self._stop_spawned()
        else:
            self._leave()

    def _leave(self) -> None:
        self._finished()
        if self.account is not None:
            self.account.leave(self)
        self.host.sessions.leave(self.session)
        self.host.call_over(self)
        self.root = None  # It refers back to this call, and a cycle would wait for the collector.

    def idle_since(self) -> float | None:
        if not self._answered or self.error is not None:
            return None
        since = [output.idle_since for output in ([self.root] if self.root is not None else self.outputs)]
        return None if None in since or not since else max(filter(None, since))

    # ---- Its streams

    def adopt(self, taken: Sequence[Taken]) -> None:
        for source, _ in taken:
            source.feeds(self.turns)

    def output_ending(self, stream: Output, error: AgentStreamError | None) -> None:
        if error is not None:
            release_frames(error)
        if self.session.state is None:
            stream.conclude(error)
            return
        ends_turn = stream is self.root or (self.root is None and self.method.hold)
        if ends_turn and error is not None:
            self._spoiled = True
        last = stream is self.root or all(output.ending for output in self.outputs)
        self._conclude(stream, error, self._has_turn and ends_turn and last and not self._spoiled)

    def output_over(self, stream: Output) -> None:
        super().output_over(stream)
        if not stream.completed and (stream is self.root or self.root is None) and self._has_turn:
            self._spoiled = self.root is not None or self.method.hold
        if stream is self.root and not self._answered:
            self.fail(InvocationFailed(f"the call to {self.label} was withdrawn", ErrorCode.CANCELLED))
        self._advance()

    # ---- Its state

    def copy_of(self, state: State) -> StateCopy | None:
        if state is not self.session.state or self.over:
            return None
        copy = self._copy
        if copy is None or (not self._has_turn and copy.base is not state.saved and not copy.changed()):
            copy = self._copy = StateCopy(state)
        return copy

    def commit(self, changes: list[Change], then: Callable[[bool], object], *, saves: bool) -> None:
        """Writes the changes, with the state if `saves`, and tells `then` whether it did. If not, the call fails."""
        state, copy, data = self.session.state, self._copy, None
        if state is not None and self.error is None:
            try:
                if saves:
                    data = state.saved if copy is None else state.encode(copy.value)
                elif not self._has_turn and copy is not None and copy.changed():
                    raise state.outside_turn()
            except InvocationFailed as error:
                log.error("%s failed: %s", self.label, error.message)
                self._final = False
                self.fail(error)
                then(False)
                return
            if data is not None and (data != state.saved or not state.stored):
                changes = [*changes, SaveState(state.session, data)]
        if not changes:
            then(True)
            return

        def done(error: InvocationFailed | None) -> None:
            if error is not None:
                self._final = False
                self.fail(error)
            elif state is not None and data is not None:
                state.saved, state.stored = data, True
                if copy is not None:
                    copy.base = data
            try:
                then(error is None)
            finally:
                self._commits -= 1
                self._advance()

        self._commits += 1
        self.host.store.write(changes, done)

    async def save(self) -> None:
        if self.session.state is None:
            raise AgentStreamError(f"{self.session.definition.name} has no stored state. Annotate `state` in its class")
        if not self._has_turn:
            raise self.session.state.outside_turn()
        if self.error is None:
            await self.host.loop.until(lambda done: self.commit([], lambda _: done(), saves=True))
        if self.error is not None:
            raise self.error

    async def step(self, name: str, run: Callable[[], Awaitable[Any]], function: object) -> Any:
        raise AgentStreamError(
            f"context().step() works only in a @workflow, and {self.session.definition.name} is none"
        )

    # ---- Its other tasks

    def spawn(self, function: Callable[..., Awaitable[object]], args: tuple[object, ...]) -> None:
        if self.over or self.error is not None:
            raise AgentStreamError(f"cannot spawn a task: the call to {self.label} is over", ErrorCode.CANCELLED)
        if self._spawned is None:
            self._spawned = set()
        spawned = self._spawned

        async def body() -> None:
            try:
                if not job.stopping:
                    await function(*args)
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException as raised:
                if not isinstance(sole_cause(raised), StreamClosed):  # It wrote to a reader that has gone.
                    self._raised(f"a task of {self.label}", raised)

        def done() -> None:
            spawned.discard(job)
            if self.over and not spawned:
                self._leave()

        job = Job(self.host.loop, body, done, copy_context())
        spawned.add(job)

    def _stop_spawned(self) -> None:
        for job in list(self._spawned or ()):
            job.stop(f"a task of {self.label}")
