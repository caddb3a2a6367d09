"""`Client` and `connect`."""

from __future__ import annotations

import json
import math
import ssl as _ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from copy import copy
from datetime import datetime, timedelta
from typing import Any, ParamSpec, TypeVar, cast

import anyio

from agentstream.client._by_name import AgentByName, find
from agentstream.client._call import Options, Plan
from agentstream.client._control import CallStatus, control_definition
from agentstream.client._dialer import Dialer, url_dialer
from agentstream.client._durable import Attachment
from agentstream.client._metadata import checked_metadata, is_text
from agentstream.client._middleware import Middleware, checked_middleware
from agentstream.client._session import SessionRef, proxy_for, remote_method
from agentstream.errors import InvalidValue
from agentstream.limits import DEFAULT_LIMITS, Limits
from agentstream.schema import AgentDef, Manifest, definition_of

A = TypeVar("A")
P = ParamSpec("P")

MOST_CALL_ID = 256
CALLS_PAGE = 500
LATEST_DUE = 253_402_214_400_000  # The last day that a datetime can hold, in milliseconds since 1970.

_PLAIN = Options()


class Client:
    """Calls agents. Get one from `connect`, `app.running()` or `context().client`."""

    def __init__(
        self,
        dialer: Dialer,
        routes: Mapping[str, Dialer] | None = None,
        options: Options = _PLAIN,
        known: dict[str, AgentDef] | None = None,
    ) -> None:
        self._dialer = dialer
        self._routes = routes or {}
        self._options = options
        self._known = {} if known is None else known

    def get(self, definition: Callable[P, A], /, *args: P.args, **kwargs: P.kwargs) -> A:
        """The session that these arguments of the agent's constructor identify. Nothing is sent until a call."""
        found = definition_of(definition)
        self._known[found.name] = found
        return cast(A, proxy_for(self._session(found, found.identity.bind(args, kwargs))))

    def for_agent(self, name: str, /, *identity: object) -> AgentByName:
        """The same by name, for callers that do not have the agent's class."""
        return AgentByName(self, name, identity)

    def with_metadata(self, metadata: Mapping[str, str]) -> Client:
        """A view whose calls carry this too, as `context().metadata`."""
        merged = checked_metadata({**(self._options.metadata or {}), **metadata})
        return self._view(self._options._replace(metadata=merged))

    def with_middleware(self, *middleware: Middleware) -> Client:
        """A view whose calls run inside these context managers too. The first is the outermost."""
        return self._view(self._options._replace(middleware=self._options.middleware + checked_middleware(middleware)))

    def with_timeout(self, seconds: float | None) -> Client:
        """A view whose calls fail with `TIMEOUT` after this long, their streams included."""
        if seconds is not None and not (isinstance(seconds, int | float) and 0 <= seconds < 1e12):
            raise ValueError(f"a timeout is a number of seconds from 0 on, or None for no limit, not {seconds!r}")
        return self._view(self._options._replace(timeout=seconds))

    def durable(self, call_id: str | None = None) -> Client:
        """A view whose calls belong to the server, and outlive the connection. With an id, it serves one call."""
        return self._view(self._options._replace(durable=True, call_id=call_id if call_id is None else _id(call_id)))

    async def trigger(self, method: Callable[P, Awaitable[object]], /, *args: P.args, **kwargs: P.kwargs) -> str:
        """Has the server store a call and run it. Returns the call's id once it is stored."""
        return await self._run_later(0, method, args, kwargs)

    async def schedule(
        self, when: datetime | timedelta, method: Callable[P, Awaitable[object]], /, *args: P.args, **kwargs: P.kwargs
    ) -> str:
        """Like `trigger`, for a call that runs at or after a time."""
        return await self._run_later(milliseconds_at(when), method, args, kwargs)

    async def attach(self, call_id: str) -> Any:
        """Takes over a durable call, and gives its result; for a `@stream` method, its stream, from the start.

        Records come as their classes if this client has been given the agent's class, and otherwise as dicts.
        """
        manifest, limits = await self._manifest_at(self._dialer), self._dialer.limits

        def plan_of(agent: str, name: str) -> Plan:
            definition = self._known.get(agent)
            if definition is None or name not in definition.methods:
                definition = find(manifest.agents, agent, "agent")
            method = find(definition.methods, name, f"method of {agent}")
            return Plan(agent, b"", method, method.kind == "stream", b"", (), method.result_codec(limits))

        control = self._control(self._dialer)
        unknown = control.plan(control.definition.methods["status"], {"call_id": _id(call_id)}, False)
        return await Attachment(self._dialer, self._options._replace(call_id=call_id), unknown, plan_of).result()

    async def cancel(self, call_id: str) -> None:
        """Stops a durable call, a trigger or a scheduled call. It does nothing to one that has finished."""
        await self._ask(self._dialer, "cancel", call_id=_id(call_id))

    async def status(self, call_id: str) -> CallStatus:
        """Where a durable call stands."""
        return cast(CallStatus, await self._ask(self._dialer, "status", call_id=_id(call_id)))

    async def calls(self) -> list[CallStatus]:
        """This principal's durable calls that the server still keeps, oldest first."""
        found: list[CallStatus] = []
        while page := await self._ask(
            self._dialer, "calls", after=found[-1].call_id if found else "", limit=CALLS_PAGE
        ):
            found += page
        return sorted(found, key=lambda status: status.created)

    async def delete(self, definition: Callable[P, object], /, *args: P.args, **kwargs: P.kwargs) -> None:
        """Forgets a session, with its state and its memory. It waits for its turn."""
        found = definition_of(definition)
        session = self._session(found, found.identity.bind(args, kwargs))
        await self._ask(session.dialer, "delete", agent=found.name, identity=session.identity)

    async def manifest(self) -> dict[str, Any]:
        """The server's manifest, as parsed JSON."""
        return cast(dict[str, Any], json.loads(await self._ask(self._dialer, "manifest")))

    def _view(self, options: Options) -> Client:
        return Client(self._dialer, self._routes, options, self._known)

    def _route(self, agent: str) -> Dialer:
        return self._routes.get(agent, self._dialer)

    def _options_for(self, dialer: Dialer, options: Options) -> Options:
        return options if dialer is self._dialer else options._replace(principal=None)

    def _session(self, definition: AgentDef, identity: Mapping[str, object]) -> SessionRef:
        dialer = self._route(definition.name)
        return SessionRef(dialer, self._options_for(dialer, self._options), definition, identity)

    def _control(self, dialer: Dialer) -> SessionRef:
        options = Options(timeout=self._options.timeout, principal=self._options.principal)
        return SessionRef(dialer, self._options_for(dialer, options), control_definition(), {})

    async def _ask(self, dialer: Dialer, method: str, **arguments: object) -> Any:
        control = self._control(dialer)
        return await control.invoke(control.definition.methods[method], arguments)

    async def _manifest_at(self, dialer: Dialer) -> Manifest:
        connection = dialer.connection or await dialer.connected()
        if connection.manifest is None:
            connection.manifest = Manifest.parse(json.loads(await self._ask(dialer, "manifest")))
        return connection.manifest

    async def _run_later(self, at: int, bound: object, args: tuple[object, ...], kwargs: Mapping[str, object]) -> str:
        session, method = remote_method(bound)
        theirs, ours = session.options, self._options
        session = copy(session)
        session.options = theirs._replace(
            call_id=ours.call_id or theirs.call_id,
            metadata={**(theirs.metadata or {}), **(ours.metadata or {})},
            middleware=ours.middleware or theirs.middleware,
        )
        return await session.run_later(at, method, method.params.bind(args, kwargs))


def milliseconds_at(when: datetime | timedelta) -> int:
    if isinstance(when, datetime) and when.utcoffset() is None:
        raise InvalidValue("a scheduled time needs a time zone, as in datetime.now(UTC)")
    if not isinstance(when, datetime | timedelta):
        raise InvalidValue(f"a scheduled time is a datetime or a timedelta, not {type(when).__name__}")
    seconds = when.timestamp() if isinstance(when, datetime) else time.time() + when.total_seconds()
    if seconds * 1000 > LATEST_DUE:
        raise InvalidValue("a scheduled time must be before the last day of the year 9999")
    return max(0, math.ceil(seconds * 1000))


def _id(call_id: str) -> str:
    if not isinstance(call_id, str) or not 0 < len(call_id) <= MOST_CALL_ID or not is_text(call_id):
        raise InvalidValue(f"a call id is text of 1 to {MOST_CALL_ID} characters")
    return call_id


def connect(
    url: str,
    *,
    token: str | Callable[[], Awaitable[str]] | None = None,
    headers: Mapping[str, str] | None = None,
    ssl: _ssl.SSLContext | None = None,
    limits: Limits = DEFAULT_LIMITS,
) -> AbstractAsyncContextManager[Client]:
    """Dials on entry. After a lost connection, the next call dials again.

    `token` goes to the server's `auth` as the header `authorization: Bearer ...`. A function is asked at each dial.
    """
    return connected(url_dialer(url, limits, token, headers, ssl))


@asynccontextmanager
async def connected(dialer: Dialer, routes: Mapping[str, Dialer] | None = None) -> AsyncIterator[Client]:
    try:
        await dialer.connected()
        yield Client(dialer, routes)
    finally:
        with anyio.CancelScope(shield=True):
            await dialer.close()
