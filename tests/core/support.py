"""A producer that says what happened to it, a network that can fail, and marks that run a test less often."""

import itertools
import socket
from contextlib import asynccontextmanager, contextmanager, suppress

import anyio
import anyio.abc
import pytest

from agentstream import AgentStream, AgentStreamError, ErrorCode
from tests.support import PATIENCE, eventually

on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])
on_asyncio_and_trio = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
over_a_socket = pytest.mark.parametrize("serving", ["socket", "asgi"], indirect=True)


def once(test):
    """For a slow test that does not depend on the event loop or the transport."""
    return on_asyncio(pytest.mark.parametrize("serving", ["socket"], indirect=True)(test))


@contextmanager
def fails(kind, code=None, match=None):
    """Like `pytest.raises`, for exactly this class and this code."""
    with pytest.raises(AgentStreamError, match=match) as caught:
        yield caught
    assert type(caught.value) is kind, repr(caught.value)
    assert code is None or caught.value.code is ErrorCode(code), f"{caught.value.code}: {caught.value}"


class Probe:
    """Makes a stream of the items, by default 0, 1, 2 and so on."""

    def __init__(self, items=None, *, then=None):
        self.items, self.then = itertools.count() if items is None else items, then
        self.made = 0
        self.outcomes = []

    def stream(self):
        return AgentStream.of(self._produce(), on_close=self.outcomes.append)

    async def _produce(self):
        for item in self.items:
            self.made += 1
            yield item
        if isinstance(self.then, Exception):
            raise self.then
        if self.then == "hang":
            await anyio.sleep_forever()

    async def closed_with(self, outcome):
        await eventually(lambda: self.outcomes, "on_close")
        assert self.outcomes == [outcome]


async def settle():
    """Gives the event loop enough turns for every task to reach a wait."""
    for _ in range(30):
        await anyio.lowlevel.checkpoint()


async def steady(read, client):
    """The value of `read()` once several round trips in a row have not changed it."""
    with anyio.fail_after(PATIENCE):
        same, value = 0, read()
        while same < 5:
            await client.manifest()
            same, value = (same + 1, value) if read() == value else (0, read())
    return value


class Started:
    """A coroutine that runs in the background."""

    def __init__(self, group, coroutine):
        self._scope, self._done = anyio.CancelScope(), anyio.Event()
        self._value = self._error = None
        group.start_soon(self._run, coroutine)

    async def _run(self, coroutine):
        with self._scope:
            try:
                self._value = await coroutine
            except AgentStreamError as error:
                self._error = error
        self._done.set()

    @property
    def done(self):
        return self._done.is_set()

    async def cancel(self):
        self._scope.cancel()
        await self._done.wait()

    async def result(self):
        with anyio.fail_after(PATIENCE):
            await self._done.wait()
        if self._error is not None:
            raise self._error
        return self._value


@asynccontextmanager
async def background():
    """Gives `start(coroutine)`, which returns once the coroutine waits."""
    async with anyio.create_task_group() as group:

        async def start(coroutine):
            started = Started(group, coroutine)
            await settle()
            return started

        yield start
        group.cancel_scope.cancel()


class Network:
    """Relays connections to a port on loopback."""

    def __init__(self, port):
        self.url = None
        self.silent = False
        """While true, bytes vanish, and no side hears that the other has closed."""
        self._port, self._scopes = port, set()

    def cut(self):
        for scope in self._scopes:
            scope.cancel()

    async def _relay(self, near):
        async with near, await anyio.connect_tcp("127.0.0.1", self._port) as far, anyio.create_task_group() as group:
            self._scopes.add(group.cancel_scope)
            group.start_soon(self._copy, near, far, group.cancel_scope)
            group.start_soon(self._copy, far, near, group.cancel_scope)

    async def _copy(self, source, target, scope):
        with suppress(anyio.BrokenResourceError):
            async for data in source:
                if not self.silent:
                    await target.send(data)
        if not self.silent:
            scope.cancel()


@asynccontextmanager
async def network(url):
    relay = Network(int(url.rpartition(":")[2].partition("/")[0]))
    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as group:
        relay.url = f"ws://127.0.0.1:{listener.extra(anyio.abc.SocketAttribute.local_port)}"
        group.start_soon(listener.serve, relay._relay)
        yield relay
        group.cancel_scope.cancel()


@contextmanager
def dead_port():
    """A port of this test's own that refuses connections."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]
