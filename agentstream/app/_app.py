"""`App`: agents, and the settings that they are served with."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import anyio

from agentstream.client import Client, connected
from agentstream.errors import SchemaError
from agentstream.host import Auth, Host
from agentstream.limits import DEFAULT_LIMITS, Limits
from agentstream.schema import AgentDef, definition_of
from agentstream.store import store_at

Lifespan = Callable[[], AbstractAsyncContextManager[Mapping[Any, object]]]


class App:
    """What a server serves.

    `store` is a URL such as `sqlite:///agents.db`; with None, all is kept in memory. `auth` makes a `Principal` of a
    caller's headers, or refuses with None. `lifespan` yields the resources for `context().resource`, by type. `remotes`
    has the URL of each agent that another service hosts, by name. `origins` lists the web origins, beyond those on
    loopback, whose pages may connect. With `debug`, callers see the text of unexpected exceptions.
    """

    def __init__(
        self,
        components: Sequence[type],
        *,
        store: str | None = None,
        auth: Auth | None = None,
        lifespan: Lifespan | None = None,
        limits: Limits = DEFAULT_LIMITS,
        remotes: Mapping[str, str] | None = None,
        origins: Sequence[str] = (),
        debug: bool = False,
    ) -> None:
        if isinstance(components, type):
            raise SchemaError(f"an app takes a list of agents: write [{components.__name__}]")
        if isinstance(origins, str):
            raise TypeError(f"origins is a list: write [{origins!r}]")
        self._definitions = _definitions_of(components)
        self._store, self._auth, self._lifespan, self._limits = store, auth, lifespan, limits
        self._remotes = dict(remotes or {})
        self._origins = frozenset(origin.strip().lower().rstrip("/") for origin in origins)
        self._debug = debug
        self._default_store: Path | None = None
        self._host: Host | None = None
        store_at(store)

    def running(self) -> AbstractAsyncContextManager[Client]:
        """Runs the app with no socket, and gives a client of it. Calls are encoded and checked as remote ones are."""
        return self._running()

    @asynccontextmanager
    async def _running(self) -> AsyncIterator[Client]:
        async with self._hosted() as host, connected(host.dialer(), host.routes) as client:
            yield client

    @asynccontextmanager
    async def _hosted(self) -> AsyncIterator[Host]:
        if self._host is not None:
            yield self._host
            return
        raised: BaseException | None = None
        async with AsyncExitStack() as stack:
            resources = await stack.enter_async_context(self._lifespan()) if self._lifespan else None
            store = store_at(self._store, self._default_store)
            host = Host(
                self._definitions,
                store=store,
                limits=self._limits,
                auth=self._auth,
                resources=resources or {},
                remotes=self._remotes,
                debug=self._debug,
            )
            try:
                await host.start()
                self._host = host
                yield host
            except Exception as error:
                raised = error  # Kept from the lifespan, whose task group would wrap it.
            finally:
                self._host = None
                with anyio.CancelScope(shield=True):
                    try:
                        await host.stop()
                    finally:
                        await store.close()
        if raised is not None:
            raise raised


def _definitions_of(components: Sequence[type]) -> list[AgentDef]:
    by_name: dict[str, AgentDef] = {}
    for component in dict.fromkeys(components):
        definition = definition_of(component)
        if (other := by_name.setdefault(definition.name, definition)) is not definition:
            assert other.cls is not None
            raise SchemaError(
                f"{other.cls.__name__} and {component.__name__} are both the agent {definition.name!r}. "
                'Serve one of them, or rename one with @agent("name")'
            )
    return list(by_name.values())
