"""A running app: its agents, their sessions, and the connections that call them."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import copy_context
from functools import cached_property
from typing import Any, Protocol

from agentstream.client import CONTROL, Client, Dialer, Middleware, Options, control_definition, find, url_dialer
from agentstream.errors import CommandError, ErrorCode, InvocationFailed
from agentstream.host._access import Authorize
from agentstream.host._connection import SHUTTING_DOWN, ServerConnection
from agentstream.host._control import ServedControl
from agentstream.host._durable_calls import DurableCalls
from agentstream.host._guard import Guard, report_auth
from agentstream.host._health import Health
from agentstream.host._invocation import Invocation
from agentstream.host._principal import Principal, is_expired, principal_to_plain
from agentstream.host._sessions import Sessions
from agentstream.limits import Limits
from agentstream.schema import AgentDef, MethodDef, manifest_of
from agentstream.store import Store
from agentstream.streams import Waiter, current_loop, wake
from agentstream.transport import GOING_AWAY, Link, MemoryLink, report

Auth = Callable[[Mapping[str, str]], Awaitable[Principal | None]]


class Guest(Protocol):
    """Work that is no call and may make some, such as an HTTP request. A shutdown treats it as it does a call."""

    def fail(self, error: InvocationFailed, /) -> None: ...


class Host:
    connection_type: type[ServerConnection] = ServerConnection
    may_begin: Callable[[Invocation], bool] | None = None
    """In a cluster: stops a call that is about to start, unless this server still owns its session."""

    def __init__(
        self,
        definitions: Sequence[AgentDef],
        *,
        store: Store,
        limits: Limits,
        auth: Auth | None,
        authorize: Authorize | None,
        exposed: bool,
        resources: Mapping[Any, object],
        remotes: Mapping[str, str | tuple[str, str]],
        debug: bool,
        models: object = None,
        middleware: tuple[Middleware, ...] = (),
        is_operator: Callable[[Principal], bool] | None = None,
    ) -> None:
        self.loop = current_loop()
        self.context = copy_context()
        """Each call runs in a copy of this."""
        self.agents = {definition.name: definition for definition in definitions}
        self.store, self.limits, self.auth, self.resources, self.debug = store, limits, auth, resources, debug
        self.models = models
        """What effects get their models from."""
        self.middleware, self.is_operator = middleware, is_operator
        self.health = Health(self)
        self.guard = Guard(self, authorize, exposed)
        self.quotas = self.guard.quotas
        self.sessions = Sessions(limits, store)
        self.durable = DurableCalls(self)
        self.running: dict[Invocation, None] = {}
        self.guests: dict[Guest, None] = {}
        self.connections: set[ServerConnection] = set()
        self.draining = False
        self.served = {**self.agents, CONTROL: control_definition(ServedControl)}
        self._inside = self.dialer(from_agent=True)
        self._front = self._inside if authorize is None else self.dialer(from_agent=False)
        dialers = {
            remote: url_dialer(remote, limits) if isinstance(remote, str) else url_dialer(remote[0], limits, remote[1])
            for remote in remotes.values()
        }
        self.routes = {agent: dialers[remote] for agent, remote in remotes.items() if agent not in self.agents}
        self._client = Client(self._inside, self.routes, Options(middleware=middleware))
        self._front_client = Client(self._front, self.routes, Options(middleware=middleware))
        self._quiet: Waiter | None = None

    async def start(self) -> None:
        await self.store.open(
            needed=any(each.state is not None or each.kind != "agent" for each in self.agents.values())
        )
        await self.durable.recover()

    @cached_property
    def manifest_text(self) -> str:
        return json.dumps(manifest_of(list(self.agents.values())))

    # ---- Ways in

    def accept(self, link: Link, headers: Mapping[str, str], *, inside: bool = False) -> ServerConnection:
        """Serves a link. `headers` are those of its HTTP request, with names in lower case."""
        connection = self.connection_type(self, link, headers, inside=inside)
        self.connections.add(connection)
        connection.when_over(lambda: self.connections.discard(connection))
        if not inside:
            self.guard.arrived(connection)
        if self.draining and not inside:
            connection.say_goodbye(InvocationFailed(SHUTTING_DOWN, ErrorCode.UNAVAILABLE))
        return connection

    def dialer(self, *, from_agent: bool | None = None) -> Dialer:
        """A way in with no socket. Its calls are encoded, checked and given credit as any others are.

        `from_agent` is what `authorize` is told of them. With None they are the owner's, and it is not asked.
        """

        async def opener(opened: Callable[[Link], None], failed: Callable[[str], None]) -> None:
            near, far = MemoryLink.pair()
            connection = self.accept(far, {}, inside=True)
            if from_agent is not None:
                self.guard.watch(connection, from_agent=from_agent)
            opened(near)

        return Dialer("this process", opener, self.limits, heartbeats=False)

    def client_for(self, principal: Principal | None, *, from_agent: bool = False) -> Client:
        """A client inside this process, whose calls are made for that principal."""
        client = self._client if from_agent else self._front_client
        if principal is None:
            return client
        return client._view(Options(principal=principal_to_plain(principal), middleware=self.middleware))

    async def authenticate(self, headers: Mapping[str, str]) -> Principal | None:
        """None if the app has no `auth`. Raises `InvocationFailed` for a caller that may not come in."""
        if self.auth is None:
            return None
        try:
            principal = await self.auth(headers)
        except InvocationFailed:
            raise
        except Exception as raised:
            raise InvocationFailed(report_auth(raised, headers)) from None
        if not isinstance(principal, Principal | None):
            wrong = TypeError(f"auth must return a Principal or None, not {type(principal).__name__}")
            raise InvocationFailed(report("auth", wrong, False))
        if principal is None or is_expired(principal):
            raise CommandError("the credentials are missing, wrong or expired", ErrorCode.UNAUTHORIZED)
        return principal

    def serve_built_in(self, definition: AgentDef) -> None:
        """Serves an agent that is not in the manifest. Its name starts with `$`."""
        self.served[definition.name] = definition

    def find(self, agent: str, name: str, streaming: bool) -> tuple[AgentDef, MethodDef]:
        definition = self.served.get(agent) or find(self.served, agent, "agent")
        if streaming and definition.kind != "agent":
            raise CommandError(f"only agents stream, and {agent} has @{definition.kind}. Await its methods")
        method = definition.methods.get(name) or find(definition.methods, name, f"method of {agent}")
        if streaming != (method.kind == "stream"):
            fix = (
                "answers once, so await it" if streaming else "is a @stream method, so iterate it, and do not await it"
            )
            raise CommandError(f"{agent}.{name} {fix}")
        return definition, method

    # ---- Stopping

    def call_over(self, call: Invocation) -> None:
        del self.running[call]
        if self._quiet is not None and not (self.running or self.guests):
            wake(self._quiet)

    def guest_over(self, guest: Guest) -> None:
        del self.guests[guest]
        if not (self.running or self.guests):
            wake(self._quiet)

    async def stop(self) -> None:
        """Takes no new call from outside, gives running ones their grace period, and then fails them."""
        self.draining = True
        self.durable.stop_scheduling()
        error = InvocationFailed(SHUTTING_DOWN, ErrorCode.UNAVAILABLE)
        for connection in list(self.connections):
            if not connection.inside:
                connection.say_goodbye(error)
        await self._calls_over(self.limits.shutdown_grace)
        for connection in list(self.connections):
            connection.say_goodbye(error)
        await self.durable.suspend()
        while self.running or self.guests:
            for call in list(self.running)[::-1]:  # The queued ones first, or each would start as another fails.
                call.fail(error)
            for guest in list(self.guests):
                guest.fail(error)
            await self._calls_over(None)
        await self.durable.close()
        await self.sessions.close()
        await self._close_connections()
        for dialer in {self._inside, self._front, *self.routes.values()}:
            await dialer.close()
        for connection in list(self.connections):
            await self.loop.until(connection.when_over)
        await self.durable.close()

    async def _close_connections(self) -> None:
        for connection in list(self.connections):
            connection.close(SHUTTING_DOWN, GOING_AWAY)

    async def _calls_over(self, seconds: float | None) -> None:
        if not (self.running or self.guests):
            return
        self._quiet = quiet = self.loop.waiter()
        timer = None if seconds is None else self.loop.later(seconds, lambda: wake(quiet))
        try:
            await quiet
        finally:
            if timer is not None:
                timer.cancel()
