"""Invocations that have middleware around them. They are classes of their own, so that other calls pay nothing."""

from collections.abc import Sequence
from time import monotonic

from agentstream.client import CallInfo, Watch
from agentstream.errors import AgentStreamError
from agentstream.host._durable_run import DurableRun
from agentstream.host._invocation import Invocation
from agentstream.host._wire_call import WireCall
from agentstream.transport import Exchange, Output


class _Watched(Invocation):
    _watch: Watch | None = None
    _queued_since: float | None = None

    def _owner_of_streams(self) -> Exchange:
        return self

    def submit(self, made_from: Sequence[str], timeout: float | None) -> None:
        if self.session.definition.name.startswith("$") or self.error is not None:
            super().submit(made_from, timeout)
            return
        info = CallInfo(
            side="server",
            agent=self.session.definition.name,
            method=self.method.name,
            metadata=dict(self.metadata),
            session=self.session.name,
            principal=self.principal,
            call_id=self.call_id,
        )
        self.context = self.context.copy()
        self._watch = watch = Watch(info, self, self.context)
        self._owner_of_streams().on_resume = watch.resuming
        try:
            self.metadata = watch.enter(self.host.middleware, debug=self.debug)
        except AgentStreamError as error:
            self.fail(error)
            return
        super().submit(made_from, timeout)
        if not self._began:
            self._queued_since = monotonic()

    def begin(self) -> None:
        self._left_queue()
        super().begin()

    def _left_queue(self) -> None:
        if self._watch is not None and self._queued_since is not None:
            self._watch.info.queued, self._queued_since = monotonic() - self._queued_since, None

    def output_ending(self, stream: Output, error: AgentStreamError | None) -> None:
        if self._watch is not None:
            self._watch.stream_ended(error)
        super().output_ending(stream, error)

    def output_over(self, stream: Output) -> None:
        if self._watch is not None:
            self._watch.output_over(stream)
            if not stream.completed:
                self._watch.stream_ended(stream.source.error)
        super().output_over(stream)

    def _leave(self) -> None:
        self._left_queue()
        if (watch := self._watch) is not None:
            self._watch = self._owner_of_streams().on_resume = None
            watch.leave(self.error)
        super()._leave()


class WatchedWireCall(_Watched, WireCall):
    pass


class WatchedRun(_Watched, DurableRun):
    def _owner_of_streams(self) -> Exchange:
        return self._call
