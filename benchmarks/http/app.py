"""The core benchmarks' agent, with endpoints, so that it is served over ASGI."""

import asyncio
from collections.abc import AsyncIterator

from agentstream import App
from agentstream.http import Acl, Endpoint, endpoint, sse
from benchmarks.core.agents import Source
from benchmarks.core.shapes import WORD


@endpoint(acl=Acl.ANYONE)
class Events(Endpoint):
    @sse("/own/{count}")
    async def own(self, count: int) -> AsyncIterator[str]:
        for _ in range(count):
            yield WORD

    @sse("/yielding/{count}")
    async def yielding(self, count: int) -> AsyncIterator[str]:
        for _ in range(count):
            await asyncio.sleep(0)
            yield WORD

    @sse("/relayed/{count}")
    @sse("/durable/{count}", durable=True)
    async def relayed(self, count: int) -> AsyncIterator[str]:
        async for word in self.client.get(Source).strings(count):
            yield word


app = App([Source, Events])
