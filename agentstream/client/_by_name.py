"""Calls by name. Their types come from the server's manifest."""

from __future__ import annotations

import uuid
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar, overload

from agentstream.client._session import SessionRef
from agentstream.errors import AgentStreamError, CommandError, ErrorCode, InvalidValue
from agentstream.schema import MISSING, Codec, MethodDef, codec_for, nearest
from agentstream.streams import AgentStream, Deferred, Reservation, Source, discard, move

if TYPE_CHECKING:
    from agentstream.client._client import Client

T = TypeVar("T")

_MOST_LISTED = 20


def find(known: Mapping[str, T], name: str, what: str) -> T:
    """Looks a name up, or refuses with the names that exist. `what` is as in "agent" or "method of Writer"."""
    if name in known:
        return known[name]
    names = sorted(each for each in known if not each.startswith("$"))
    close = nearest(name, names)
    listed = ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "")
    hint = f" Did you mean {close!r}?" if close else ""
    raise CommandError(
        f"there is no {what} named {name[:100]!r}.{hint} There are: {listed or 'none'}", ErrorCode.NOT_FOUND
    )


class AgentByName:
    """A session, known by its agent's name."""

    def __init__(self, client: Client, name: str, identity: tuple[object, ...]) -> None:
        self._client, self._name, self._identity = client, name, identity

    def call(self, method: str) -> CallByName:
        return CallByName(self, method)


class CallByName:
    """A method, known by its name. Without a type to read them as, records come as dicts and enums as their values."""

    def __init__(self, agent: AgentByName, method: str) -> None:
        self._agent, self._method = agent, method

    @overload
    async def invoke(self, *args: object, reply: type[T]) -> T: ...
    @overload
    async def invoke(self, *args: object, reply: object = ...) -> Any: ...
    async def invoke(self, *args: object, reply: object = MISSING) -> Any:
        """Calls a method that answers once."""
        try:
            session, method = await self._resolve(self._agent._client)
        except InvalidValue:
            raise
        except BaseException:  # A call that is refused or cancelled closes its inputs.
            discard(args)
            raise
        return await session.invoke(method, method.params.bind(args, {}), self._codec(reply, session))

    @overload
    def stream(self, *args: object, item: type[T]) -> AgentStream[T]: ...
    @overload
    def stream(self, *args: object, item: object = ...) -> AgentStream[Any]: ...
    def stream(self, *args: object, item: object = MISSING) -> AgentStream[Any]:
        """Calls a `@stream` method. Nothing is sent until the first pull."""
        return AgentStream(_NamedStream(self, args, item))

    async def _resolve(self, client: Client) -> tuple[SessionRef, MethodDef]:
        agent = self._agent
        dialer = client._route(agent._name)
        definition = find((await client._manifest_at(dialer)).agents, agent._name, "agent")
        method = find(definition.methods, self._method, f"method of {definition.name}")
        return client._session(definition, definition.identity.bind(agent._identity, {})), method

    def _codec(self, hint: object, session: SessionRef) -> Codec | None:
        return None if hint is MISSING else codec_for(hint, f"{self._method}()", session.dialer.limits)


class _NamedStream(Deferred):
    """A lazy call that must fetch the manifest before it can encode its arguments."""

    def __init__(self, call: CallByName, args: tuple[object, ...], item: object) -> None:
        super().__init__(self._open)
        client = call._agent._client
        if client._options.durable and client._options.call_id is None:
            client = client.durable(str(uuid.uuid4()))
        self._client, self._call, self._args, self._item = client, call, args, item
        self._reserved = Reservation(args, f"the call to {call._agent._name}.{call._method}")
        self._skipped = 0
        self._opened = False

    @property
    def call_id(self) -> str | None:
        return self._client._options.call_id or super().call_id

    def skip(self, count: int) -> bool:
        if self._start is None or not self._client._options.durable:
            return False
        self._skipped += count
        return True

    async def prepare_detach(self) -> None:
        if self._client._options.durable and not self._opened:
            self._start = None
            self._adopt(await self._open())
        await super().prepare_detach()

    async def _open(self) -> Source:
        try:
            session, method = await self._call._resolve(self._client)
        except AgentStreamError as error:
            discard(self._reserved.release())
            return _Failed(error)
        streams, args, self._args, self._opened = self._reserved.release(), self._args, (), True
        try:
            source = move(
                session.stream(method, method.params.bind(args, {}), self._call._codec(self._item, session)), "a call"
            )
        except AgentStreamError as error:
            discard(streams)
            return _Failed(CommandError(error.message, error.code))
        source.skip(self._skipped)
        return source

    def _stop(self, error: AgentStreamError | None, abandon: bool) -> None:
        for stream in dict.fromkeys(self._reserved.release()):
            source = move(stream, "a call that was closed")
            source.close(error)
            self._clean_after(source)
        super()._stop(error, abandon)


class _Failed(Source):
    def __init__(self, error: AgentStreamError) -> None:
        super().__init__()
        self._finish(error)

    async def prepare_detach(self) -> None:
        assert self.error is not None
        raise self.error
