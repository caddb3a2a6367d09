"""`context()`: what a method can know of its call."""

from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from time import monotonic
from types import MappingProxyType
from typing import ParamSpec, TypeVar, cast

from agentstream.client import ORIGIN, TRACE_KEYS, Client
from agentstream.errors import AgentStreamError
from agentstream.host._invocation import Invocation
from agentstream.host._principal import Principal

T = TypeVar("T")
P = ParamSpec("P")


class Context:
    """The running call. It is valid in the method, in the streams that it makes and in the tasks that it spawns."""

    def __init__(self, call: Invocation) -> None:
        self._call = call

    @property
    def client(self) -> Client:
        """Calls other agents, for the same principal, within this call's deadline and in its trace."""
        client, metadata = self._call.host.client_for(self._call.principal, from_agent=True), self._call.metadata
        if "traceparent" in metadata:
            return client.with_metadata({key: metadata[key] for key in TRACE_KEYS if key in metadata})
        return client

    @property
    def metadata(self) -> Mapping[str, str]:
        return MappingProxyType(self._call.metadata)

    @property
    def principal(self) -> Principal | None:
        """What the app's `auth` returned."""
        return self._call.principal

    @property
    def call_id(self) -> str:
        return self._call.call_id

    @property
    def session(self) -> str:
        """The agent's name and identity, as in `Writer(name="main")`."""
        return self._call.session.name

    @property
    def deadline(self) -> datetime | None:
        expires = self._call.expires
        return None if expires is None else datetime.now(UTC) + timedelta(seconds=min(expires - monotonic(), 1e11))

    def resource(self, key: Callable[..., T]) -> T:
        """What the app's `lifespan` offered under this type."""
        resources = self._call.host.resources
        if key not in resources:
            offered = ", ".join(getattr(each, "__name__", repr(each)) for each in resources) or "nothing"
            name = getattr(key, "__name__", repr(key))
            raise AgentStreamError(f"there is no resource {name}: App(lifespan=...) offered {offered}")
        return cast(T, resources[key])

    def spawn(self, fn: Callable[..., Awaitable[object]], *args: object) -> None:
        """Runs `fn(*args)` in a task that is cancelled when the call is over. If it raises, the call fails."""
        self._call.spawn(fn, args)

    async def save(self) -> None:
        """Stores `state` now, so that it stays even if the rest of the turn fails."""
        await self._call.save()

    async def step(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """In a workflow: runs `fn` and stores its result. When the workflow runs again, that result is the answer."""
        return cast(T, await self._call.step(name, lambda: fn(*args, **kwargs), fn))


def current_call() -> Invocation | None:
    call = ORIGIN.get()
    return call if isinstance(call, Invocation) else None


def context() -> Context:
    """The call that this code runs in."""
    if (call := current_call()) is None:
        raise AgentStreamError(
            "context() works only inside a call that an app is serving. In a test, call the agent through app.running()"
        )
    return Context(call)
