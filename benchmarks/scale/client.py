"""Workloads that take a count in place of a time, and answer with the seconds that they took."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from time import perf_counter

from agentstream import AgentStream, Client, InvocationFailed, connect
from benchmarks.core.agents import Counter, Source, Visitor
from benchmarks.core.client import reader
from benchmarks.core.shapes import ENDLESS
from benchmarks.harness import Workload, run_client


def timed(run: Callable[[int], Awaitable[None]]) -> Workload:
    async def measure(count: float) -> float:
        began = perf_counter()
        await run(int(count))
        return perf_counter() - began

    return measure


async def churn_once(url: str, number: int) -> None:
    """A connection that leaves a call of each kind in each way."""
    async with connect(url) as client:
        source = client.get(Source)
        await reader(source.strings)(100)
        await (await source.doubled(AgentStream.of(range(100)))).take(10).collect()
        await client.get(Visitor, number).visit()
        await client.get(Counter, number % 100).add(1)
        await reader(client.durable().get(Source).strings)(10)
        async for _ in source.strings(ENDLESS):
            break
        with suppress(InvocationFailed):
            await client.with_timeout(0.001).get(Source).strings(ENDLESS).collect()
        cut = source.strings(ENDLESS)
        await cut.pull()


@asynccontextmanager
async def workloads(url: str) -> AsyncIterator[dict[str, Workload]]:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(url))
        kept: list[AgentStream[str]] = []
        visitors = 0

        async def open_stream(on: Client) -> None:
            kept.append(on.get(Source).strings(ENDLESS).with_window(8))
            await kept[-1].pull()

        async def streams(count: int) -> None:
            for _ in range(count):
                await open_stream(client)

        async def connections(count: int) -> None:
            for _ in range(count):
                await open_stream(await stack.enter_async_context(connect(url)))

        async def sessions(count: int) -> None:
            nonlocal visitors
            for _ in range(count):
                visitors += 1
                await client.get(Visitor, -visitors).visit()

        async def churn(seconds: float) -> float:
            nonlocal visitors
            began, before = perf_counter(), visitors
            while perf_counter() - began < seconds:
                visitors += 8
                await asyncio.gather(*(churn_once(url, visitors + each) for each in range(8)))
            return visitors - before

        yield {
            "streams": timed(streams),
            "connections": timed(connections),
            "sessions": timed(sessions),
            "items": timed(reader(client.get(Source).strings)),
            "churn": churn,
        }


if __name__ == "__main__":
    run_client(workloads)
