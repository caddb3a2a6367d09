from collections.abc import AsyncIterator
from typing import NamedTuple

import anyio
import attrs
import pydantic

from agentstream import AgentStream, CommandError, ErrorCode, Result, agent, command, stream


@attrs.frozen
class Section:
    title: str
    body: AgentStream[str]


class Pair(NamedTuple):
    left: AgentStream[int]
    right: Result[AgentStream[int], str]


class Model(pydantic.BaseModel, arbitrary_types_allowed=True, frozen=True):
    lines: AgentStream[str]


@agent
class Shelf:
    def __init__(self, name: str) -> None:
        self._total = 0
        self._waiting, self._stopped = anyio.Event(), anyio.Event()
        self._gate = anyio.Event()

    async def add(self, amount: int = 1) -> int:
        self._total += amount
        return self._total

    async def sum(self, values: AgentStream[int]) -> int:
        return sum(await values.collect())

    async def first(self, values: AgentStream[int]) -> int:
        return await anext(values)

    async def doubled(self, values: AgentStream[int]) -> AgentStream[int]:
        return values.map(lambda value: value * 2)

    async def echo(self, value: dict[str, list[Pair | None]]) -> dict[str, list[Pair | None]]:
        return value

    async def lengths(self, lists: AgentStream[list[int]]) -> list[int]:
        return [len(each) async for each in lists]

    async def either(self, value: list[int] | AgentStream[int]) -> str:
        return "list" if isinstance(value, list) else "stream"

    async def model(self) -> Model:
        return Model(lines=AgentStream.of(["a"]))

    @stream
    async def shout(self, sections: AgentStream[Section]) -> AsyncIterator[Section]:
        async for section in sections:
            yield Section(section.title.upper(), AgentStream.of([word.upper() async for word in section.body]))

    @stream
    async def count(self, n: int, refuse: bool = False) -> AsyncIterator[int]:
        for number in range(n):
            yield number
        if refuse:
            raise CommandError("no more", ErrorCode.FORBIDDEN)

    @stream
    async def gated(self) -> AsyncIterator[str]:
        self._waiting.set()
        await self._gate.wait()
        yield "through"

    async def hang(self) -> None:
        self._waiting.set()
        try:
            await anyio.sleep_forever()
        finally:
            self._stopped.set()

    @command(concurrent=True)
    async def open_gate(self) -> None:
        self._gate.set()

    @command(concurrent=True)
    async def until_waiting(self) -> None:
        await self._waiting.wait()

    @command(concurrent=True)
    async def until_stopped(self) -> None:
        await self._stopped.wait()
