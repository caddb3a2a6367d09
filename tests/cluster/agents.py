"""What the cluster's tests serve, in this process and in others."""

import os
from collections.abc import AsyncIterator

import anyio
import attrs

from agentstream import AgentStream, App, CommandError, Limits, agent, command, context, stream, workflow
from agentstream.http import Acl, Endpoint, endpoint, sse

LEASE = float(os.environ.get("TEST_LEASE", "2"))


@attrs.frozen
class Part:
    number: int
    body: AgentStream[int]


@agent
class Ledger:
    state: list[str]

    def __init__(self, name: str) -> None:
        self.state = []
        self.made = self.open = 0

    async def append(self, entry: str) -> int:
        """Gives the entry's place, and so says from which state the turn began."""
        self.state.append(entry)
        return len(self.state) - 1

    async def pass_on(self, to: str, entry: str) -> int:
        return await context().client.get(Ledger, to).append(entry)

    @stream
    async def append_after(self, entry: str, count: int, pause: float) -> AsyncIterator[int]:
        """Gives the entry's place, and then that many numbers."""
        yield len(self.state)
        self.state.append(entry)
        for number in range(count):
            await anyio.sleep(pause)
            yield number

    async def entries(self) -> list[str]:
        return self.state

    async def process(self) -> int:
        return os.getpid()

    async def caller(self) -> str:
        principal = context().principal
        return "" if principal is None else f"{principal.name} {dict(principal.claims)} {dict(context().metadata)}"

    async def echo(self, data: bytes) -> bytes:
        return data

    async def refuse(self) -> None:
        raise CommandError("not today")

    @command(concurrent=True)
    async def sleep(self) -> None:
        self.open += 1
        try:
            await anyio.sleep_forever()
        finally:
            self.open -= 1

    async def doubled(self, values: AgentStream[int]) -> AgentStream[int]:
        return values.map(lambda value: value * 2)

    @stream(concurrent=True)
    async def numbers(self, count: int, fail: bool = False) -> AsyncIterator[int]:
        self.open += 1
        try:
            for number in range(count):
                self.made += 1
                yield number
            if fail:
                raise ValueError
        finally:
            self.open -= 1

    @stream
    async def chunks(self, size: int, count: int) -> AsyncIterator[bytes]:
        for _ in range(count):
            yield bytes(size)

    @stream
    async def parts(self, count: int) -> AsyncIterator[Part]:
        for number in range(count):
            yield Part(number, AgentStream.of(range(number)))

    async def counts(self) -> tuple[int, int]:
        """How many numbers were made, and how many producers are open."""
        return self.made, self.open


@workflow
class Order:
    def __init__(self, name: str) -> None:
        self.name = name

    async def place(self) -> list[int]:
        """Waits until the ledger of its name has the entry "go". Gives the process of its first step and its last."""
        ledger = context().client.get(Ledger, self.name)

        async def begin() -> int:
            return os.getpid()

        first = await context().step("begin", begin)
        await ledger.append("begun")
        while "go" not in await ledger.entries():
            await anyio.sleep(0.02)
        return [first, os.getpid()]


@endpoint("/events", acl=Acl.ANYONE)
class Events(Endpoint):
    @sse("/{name}", durable=True)
    async def follow(self, name: str) -> AsyncIterator[str]:
        """Gives the entries of a ledger as they come, up to "end"."""
        ledger, seen = self.client.get(Ledger, name), 0
        while True:
            for entry in (await ledger.entries())[seen:]:
                seen += 1
                yield entry
                if entry == "end":
                    return
            await anyio.sleep(0.02)


app = App([Ledger, Order, Events], limits=Limits(lease=LEASE, shutdown_grace=float(os.environ.get("TEST_GRACE", "1"))))
