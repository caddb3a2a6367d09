"""Calls that have middleware around them. They are classes of their own, so that other calls pay nothing."""

from contextvars import copy_context
from typing import Any

from agentstream.client._call import Call
from agentstream.client._durable import DurableCall, Trigger
from agentstream.client._middleware import CallInfo, Watch
from agentstream.errors import AgentStreamError
from agentstream.transport import Input, Output


class WatchedCall(Call):
    _watch: Watch | None = None

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._made_in = copy_context()  # A lazy call starts in whichever task first pulls it.

    def start(self) -> None:
        options, plan = self.options, self.plan
        info = CallInfo(side="client", agent=plan.agent, method=plan.method.name, metadata=dict(options.metadata or {}))
        self._watch = watch = Watch(info, self, self._made_in)
        self.on_resume = watch.resuming
        try:
            self.options = options._replace(metadata=watch.enter(options.middleware, debug=False))
        except AgentStreamError as error:
            self.started = True
            self._fail(error)
        else:
            super().start()

    def input_over(self, stream: Input) -> None:
        if self._watch is not None and stream in self.inputs:
            self._watch.stream_ended(stream.error)
        super().input_over(stream)

    def output_over(self, stream: Output) -> None:
        if self._watch is not None:
            self._watch.output_over(stream)
        super().output_over(stream)

    def _release(self) -> None:
        super()._release()
        watch, self._watch, self.on_resume = self._watch, None, None
        if watch is not None:
            watch.info.call_id = self.call_id
            watch.leave(self.error)


class WatchedDurableCall(WatchedCall, DurableCall):
    pass


class WatchedTrigger(WatchedCall, Trigger):
    pass
