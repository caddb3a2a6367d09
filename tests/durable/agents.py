import itertools
from collections.abc import AsyncIterator

import anyio

from agentstream import AgentStream, CommandError, agent, context, entity, stream, workflow


class World:
    def __init__(self):
        self.ran, self.made = [], 0

    def reset(self):
        self.ran, self.made, self.gate = [], 0, anyio.Event()


world = World()


@agent
class Teller:
    @stream
    async def count(self, n: int) -> AsyncIterator[int]:
        """Without end, if n is -1."""
        world.ran.append("count")
        try:
            for i in itertools.count() if n < 0 else range(n):
                world.made += 1
                yield i
        finally:
            world.ran.append("over")

    @stream
    async def doubled(self, rows: AgentStream[AgentStream[int]]) -> AsyncIterator[AgentStream[int]]:
        world.ran.append("doubled")
        async for row in rows:
            yield row.map(lambda value: value * 2)

    @stream
    async def rows(self, n: int) -> AsyncIterator[AgentStream[int]]:
        for i in range(n):
            yield AgentStream.of([i] * 3)

    @stream
    def eager(self) -> AgentStream[int]:
        world.ran.append("eager")
        return AgentStream.of([1])

    async def wait(self) -> int:
        world.ran.append("wait")
        await world.gate.wait()
        return 7


@entity
class Ledger:
    state: list[int]

    def __init__(self, name: str = "") -> None:
        self.state = []

    async def add(self, value: int) -> None:
        self.state.append(value)

    async def spoil(self) -> None:
        self.state.append(1)
        await context().save()
        self.state.append(2)
        raise CommandError("no")

    async def read(self) -> list[int]:
        return self.state


@workflow
class Retrier:
    async def run(self) -> list[str]:
        async def pay(attempt) -> str:
            world.ran.append(f"pay {attempt}")
            if not attempt:
                raise TimeoutError("slow")
            return "paid"

        async def note(what) -> None:
            world.ran.append(what)
            if what == "wait":
                await world.gate.wait()

        story = []
        for attempt in range(2):
            try:
                story.append(await context().step("pay", pay, attempt))
            except TimeoutError as error:
                story.append(str(error))
        try:
            await context().step("wait", note, "wait")
        finally:
            await context().step("tidy", note, "tidy")
        return story


@workflow
class Marker:
    def __init__(self, path: str) -> None:
        self.path = path

    async def run(self, steps: int) -> int:
        return sum([await context().step("mark", self._mark, i) for i in range(steps)])

    async def _mark(self, i: int) -> int:
        await anyio.to_thread.run_sync(_append, self.path, i)
        await anyio.sleep(0.005)
        return i


def _append(path, i):
    with open(path, "a") as file:
        print(i, file=file)


ALL = [Teller, Ledger, Retrier]
