"""The agents that these tests guard, and two users."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from agentstream import AgentStream, Limits, agent, connect, context, stream
from agentstream.http import Acl, Endpoint, endpoint, get, sse
from tests.http.support import bearer, site

made = []


@agent
class Inbox:
    def __init__(self, user: str = "nobody") -> None:
        made.append(user)
        self.notes = []

    async def whoami(self) -> str:
        principal = context().principal
        return f"{principal and principal.name}"

    async def note(self, text: str) -> list[str]:
        self.notes.append(text)
        return self.notes

    async def total(self, values: AgentStream[int]) -> int:
        return sum(await values.collect())

    async def peek(self, user: str) -> str:
        return await context().client.get(Inbox, user).whoami()

    async def hang(self) -> None:
        await anyio.sleep_forever()

    @stream(concurrent=True)
    async def count(self) -> AsyncIterator[int]:
        for number in itertools.count():
            yield number
            await anyio.sleep(0.005)

    @stream(concurrent=True)
    async def blocks(self, size: int) -> AsyncIterator[bytes]:
        while True:
            yield bytes(size)


@endpoint(acl=Acl.AUTHENTICATED)
class Mail(Endpoint):
    @get("/inbox/{user}")
    async def whoami(self, user: str) -> str:
        return await self.client.get(Inbox, user).whoami()

    @sse("/count/{user}")
    async def count(self, user: str) -> AgentStream[int]:
        return self.client.get(Inbox, user).count()

    @sse("/durable/{user}", durable=True)
    async def durable(self, user: str) -> AgentStream[int]:
        return self.client.get(Inbox, user).count()


@asynccontextmanager
async def two_users(*, authorize=None, mcp=False, **limits):
    """Gives an HTTP client of the app, and the RPC clients of ada and bob."""
    made.clear()
    async with (
        site([Inbox, Mail], auth=bearer, authorize=authorize, mcp=mcp, limits=Limits(**limits)) as http,
        connect(http.server.url, token="secret-of-ada") as ada,
        connect(http.server.url, token="secret-of-bob") as bob,
    ):
        yield http, ada, bob
