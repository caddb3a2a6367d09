import itertools
from collections.abc import AsyncIterator
from contextvars import ContextVar

import anyio

from agentstream import AgentStream, CommandError, ErrorCode, Principal, agent, context, stream

TENANT = ContextVar("tenant", default="none")


async def auth(headers):
    """The token is the principal's name."""
    name = headers.get("authorization", "").removeprefix("Bearer ")
    return Principal(name) if name else None


@agent
class Lab:
    def __init__(self, name: str = "main") -> None: ...

    async def metadata(self) -> dict[str, str]:
        return dict(context().metadata)

    async def relay(self) -> dict[str, str]:
        return await context().client.get(Lab, "other").metadata()

    async def refuse(self) -> None:
        raise CommandError("not today", ErrorCode.FORBIDDEN)

    async def crash(self) -> None:
        raise ValueError("a secret")

    async def hang(self) -> None:
        await anyio.sleep_forever()

    async def doubled(self, values: AgentStream[int]) -> AgentStream[int]:
        return values.map(lambda value: value * 2)

    @stream
    async def count(self) -> AsyncIterator[int]:
        for number in itertools.count():
            yield number

    @stream
    async def tenant(self) -> AsyncIterator[str]:
        yield TENANT.get()

    @stream
    async def breaks(self) -> AsyncIterator[int]:
        yield 1
        raise ValueError("a secret")

    @stream
    async def nested(self) -> AsyncIterator[AgentStream[str]]:
        yield context().client.get(Lab, "other").tenant()
