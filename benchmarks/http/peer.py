"""The same events from sse-starlette, on uvicorn with uvloop and httptools."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator

import uvicorn
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Route

from benchmarks.core.shapes import WORD


async def events(request: Request) -> EventSourceResponse:
    count, yielding = request.path_params["count"], request.path_params["kind"] == "yielding"

    async def items() -> AsyncIterator[dict[str, str]]:
        for number in range(count):
            if yielding:
                await asyncio.sleep(0)
            yield {"id": str(number + 1), "data": json.dumps(WORD)}
        yield {"id": "end", "event": "end", "data": '""'}

    return EventSourceResponse(items(), sep="\n")


if __name__ == "__main__":
    app = Starlette(routes=[Route("/{kind}/{count:int}", events)])
    with socket.create_server(("127.0.0.1", 0)) as bound:
        print(f"http://127.0.0.1:{bound.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, loop="uvloop", http="httptools", log_level="warning")).run([bound])
