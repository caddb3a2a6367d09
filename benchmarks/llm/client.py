"""Each conversation has its own connection and session, and three replies. Both processes read one clock."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from itertools import count
from statistics import quantiles
from time import monotonic

from agentstream import connect
from benchmarks.harness import Workload, run_client

CONVERSATIONS = 200
REPLIES = 3


@asynccontextmanager
async def workloads(url: str) -> AsyncIterator[Mapping[str, Workload]]:
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(connect(url)) for _ in range(CONVERSATIONS)]
        sessions = count()  # New ones for each round, so that all rounds have the same history to read.

        async def measure(method: str, seconds: float) -> float:
            delays: list[float] = []

            async def converse(number: int) -> None:
                await asyncio.sleep(seconds * number / CONVERSATIONS)
                talk = clients[number].for_agent("Talker", next(sessions)).call(method)
                for _ in range(REPLIES):
                    async for token in talk.stream(str(seconds), item=str):
                        delays.append(monotonic() - float(token))

            await asyncio.gather(*map(converse, range(CONVERSATIONS)))
            return quantiles(delays, n=100)[98] * 1000

        yield {method: partial(measure, method) for method in ("replies", "bare")}


run_client(workloads)
