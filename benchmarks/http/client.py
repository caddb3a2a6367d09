"""The one client of both servers: httpx, which splits lines, and then decodes each event's JSON."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import httpx

from benchmarks.core.shapes import WORD, check
from benchmarks.harness import Workload, rate, run_client


@asynccontextmanager
async def workloads(url: str) -> AsyncIterator[dict[str, Workload]]:
    async with httpx.AsyncClient(base_url=url.replace("ws:", "http:"), trust_env=False) as http:

        async def read(kind: str, count: int) -> None:
            got = 0
            async with http.stream("GET", f"/{kind}/{count}") as response:
                async for line in response.aiter_lines():
                    if line.startswith("data:") and json.loads(line[5:]) == WORD:
                        got += 1
            check(got, count)

        yield {kind: rate(partial(read, kind)) for kind in ("own", "yielding", "relayed", "durable")}


if __name__ == "__main__":
    run_client(workloads)
