"""A host that shares its store with others."""

from __future__ import annotations

import contextlib
import logging
import ssl
from collections.abc import Awaitable, Callable, Container, Sequence
from functools import cached_property
from time import monotonic
from typing import Any

from agentstream.errors import ErrorCode, InvocationFailed
from agentstream.host._durable_run import DurableRun
from agentstream.host._host import Host
from agentstream.host._invocation import Invocation
from agentstream.host.cluster._connection import ClusterConnection
from agentstream.host.cluster._leases import Leases
from agentstream.schema import AgentDef
from agentstream.store import SharedStore
from agentstream.streams import Job, Timer

log = logging.getLogger("agentstream")

_POLL = 0.02
_LONGEST_FAREWELL = 2.0
_LOST_LEASE = "the server has lost its lease on the session"


class ClusterHost(Host):
    store: SharedStore
    connection_type = ClusterConnection

    def __init__(self, advertise: str | None, definitions: Sequence[AgentDef], **settings: Any) -> None:
        super().__init__(definitions, **settings)
        self.leases = Leases(self, advertise)
        self.may_begin = self._may_begin
        self._jobs = 0
        self._handing_over: Timer | None = None
        self._unreachable = ""

    async def start(self) -> None:
        await self.store.open(needed=True)
        await self.leases.start()
        self.durable.look_for_triggers(None)

    async def stop(self) -> None:
        self._handing_over = self.loop.later(0, self._hand_over)
        try:
            await super().stop()
        finally:
            self._handing_over.cancel()
            self.leases.stop()
            while self._jobs:
                await self.loop.sleep(_POLL / 10)
            if self.store.in_use:
                with contextlib.suppress(InvocationFailed):  # The store has logged why, and the lease will run out.
                    await self.store.leave()

    async def _close_connections(self) -> None:
        connections = [each for each in self.connections if isinstance(each, ClusterConnection)]
        for connection in connections:
            connection.see_off()
        deadline = monotonic() + _LONGEST_FAREWELL
        while any(each.seeing_off for each in connections) and monotonic() < deadline:
            await self.loop.sleep(_POLL / 10)
        await super()._close_connections()

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        async def body() -> None:
            try:
                await work()
            except Exception:
                log.exception("the cluster's work failed")

        def done() -> None:
            self._jobs -= 1

        self._jobs += 1
        Job(self.loop, body, done, self.context.copy())

    # ---- Other servers

    @cached_property
    def tls(self) -> ssl.SSLContext:
        """For all connections to other servers, since it is slow to make."""
        return ssl.create_default_context()

    def keep_only(self, epochs: Container[int]) -> None:
        """Cuts the connections to servers that have no lease. A paused one would leave them open and silent."""
        for connection in list(self.connections):
            assert isinstance(connection, ClusterConnection)
            for epoch in [epoch for epoch in connection.peers if epoch not in epochs]:
                connection.part_from(epoch)

    def unreachable(self, reason: str) -> None:
        if reason != self._unreachable:
            self._unreachable = reason
            log.warning("a call waits for its session's owner: %s", reason)

    # ---- Without a lease

    def drop_everything(self) -> None:
        """Does what a crash would, so that nothing more is answered and durable calls resume at their next owner."""
        for connection in list(self.connections):
            connection.abort(_LOST_LEASE)
        for call in list(self.running)[::-1]:
            _stop(call)

    async def come_to_rest(self) -> None:
        """Waits until nothing is left of the lost lease, for what is in memory may be out of date under the next."""
        while self.durable.live or any(call.session.definition.name in self.agents for call in self.running):
            await self.loop.sleep(_POLL)
        await self.durable.forget_unrecorded()
        await self.sessions.close()

    def _may_begin(self, call: Invocation) -> bool:
        session = call.session
        if session.definition.name not in self.agents or (
            session.name in self.leases.held and not self.leases.lapsed()
        ):
            return True
        _stop(call)
        return False

    def _hand_over(self) -> None:
        self.leases.hand_over()
        self._handing_over = self.loop.later(_POLL, self._hand_over)


def _stop(call: Invocation) -> None:
    error = InvocationFailed(_LOST_LEASE, ErrorCode.UNAVAILABLE)
    if isinstance(call, DurableRun):
        call.suspend(error)
    call.fail(error)
