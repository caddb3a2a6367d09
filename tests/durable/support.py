import asyncio
import contextlib
import math

import anyio
import pytest

from agentstream import AgentStreamError
from tests.support import PATIENCE


async def refused(code, awaitable, text=None):
    with pytest.raises(AgentStreamError, match=text) as caught:
        await awaitable
    assert caught.value.code == code


async def until_state(client, call_id, state):
    with anyio.fail_after(PATIENCE):
        while True:
            if (await client.status(call_id)).state == state:
                return
            await anyio.sleep(0.005)


class Link:
    """Each connection passes `budget()` bytes, counted over both directions, and is then cut."""

    def __init__(self, port):
        self.port, self.cuts, self.budget = port, 0, lambda: math.inf
        self.pairs, self.tasks = [], []

    def cut(self, *, tell_server=True):
        for near, far in self.pairs:
            near.silent = not tell_server
            near.transport.abort()
            if tell_server:
                far.transport.abort()

    async def serve(self, near_reader, near):
        self.tasks.append(asyncio.current_task())
        if self.port is None:
            near.close()
            return
        far_reader, far = await asyncio.open_connection("127.0.0.1", self.port)
        self.pairs.append((near, far))
        left, near.silent = self.budget(), False

        async def copy(reader, writer):
            nonlocal left
            with contextlib.suppress(OSError):
                while (data := await reader.read(65536)) and left >= 0:
                    if not writer.is_closing():
                        writer.write(data[: min(left, len(data))])
                    left -= len(data)
                    if left < 0:
                        self.cuts += 1
                        break
            near.close()
            if not near.silent:
                far.close()

        await asyncio.gather(copy(near_reader, far), copy(far_reader, near))


@contextlib.asynccontextmanager
async def proxy(url):
    link = Link(int(url.rpartition(":")[2]))
    server = await asyncio.start_server(link.serve, "127.0.0.1", 0)
    link.url = f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield link
    finally:
        server.close()
        while not all(task.done() for task in link.tasks):
            link.cut()
            await asyncio.wait(link.tasks, timeout=0.05)
