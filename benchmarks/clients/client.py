"""One process with all three kinds of client, so that they differ in nothing else."""

import asyncio
import importlib
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from agentstream import AgentStream, connect, sync
from benchmarks.core.agents import Source
from benchmarks.core.shapes import IN_FLIGHT, check
from benchmarks.harness import Workload, python, rate, run_client


def _generated_from(url: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        command = python("agentstream", "codegen", url, "--out", f"{folder}/generated")
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        sys.path.append(folder)
        return importlib.import_module("generated")


def _workloads(kind: str, source: Any) -> dict[str, Workload]:
    async def calls(count: int) -> None:
        remaining = iter(range(count))

        async def caller() -> None:
            for number in remaining:
                check(await source.add(number, 1), number + 1)

        await asyncio.gather(*(caller() for _ in range(IN_FLIGHT)))

    async def strings(count: int) -> None:
        check(len(await source.strings(count).collect()), count)

    async def two_way(count: int) -> None:
        doubled = await source.doubled(AgentStream.of(number for number in range(count)))
        check(len(await doubled.collect()), count)

    return {f"{kind}-calls": rate(calls), f"{kind}-strings": rate(strings), f"{kind}-two-way": rate(two_way)}


@asynccontextmanager
async def workloads(url: str) -> AsyncIterator[dict[str, Workload]]:
    generated = _generated_from(url)

    async def blocking_strings(count: int) -> None:
        check(len(list(blocking.get(Source).strings(count))), count)

    async def blocking_two_way(count: int) -> None:
        check(len(list(blocking.get(Source).doubled(number for number in range(count)))), count)

    with sync.connect(url) as blocking:
        async with connect(url) as client:
            yield {
                **_workloads("plain", client.get(Source)),
                **_workloads("generated", generated.SourceClient(client).get()),
                "blocking-strings": rate(blocking_strings),
                "blocking-two-way": rate(blocking_two_way),
            }


if __name__ == "__main__":
    run_client(workloads)
