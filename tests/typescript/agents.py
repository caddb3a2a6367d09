"""The agents of the TypeScript tests. A test implements what it needs; these bodies serve the durable calls."""

import datetime
import decimal
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from agentstream import AgentStream, JsonValue, Result, agent, command, stream


@dataclass
class Row:
    label: int
    cells: AgentStream[int]


@dataclass(frozen=True)
class Point:
    x: int
    y: int = 0


@dataclass
class Key:
    """Every kind that can identify a session."""

    text: str = "usual"
    numbers: list[float] = field(default_factory=list)
    tags: frozenset[str] = frozenset({"b", "a"})
    points: frozenset[Point] = frozenset()
    moment: datetime.datetime | None = None
    amounts: tuple[decimal.Decimal, ...] = (decimal.Decimal("1.50"),)
    span: datetime.timedelta = datetime.timedelta(seconds=-1.25)
    blob: bytes = b"\x00\xff"
    id: uuid.UUID | None = None
    either: int | str | Point = 7
    table: dict[int, Result[bool, str]] = field(default_factory=dict)
    extra: JsonValue = None


@agent
class Keyed:
    def __init__(self, key: Key, shard: int = 0) -> None: ...

    async def session(self) -> str:
        raise NotImplementedError


@agent
class Lab:
    def __init__(self, name: str) -> None:
        self._runs = 0
        self._stops = 0

    @stream
    async def numbers(self, n: int) -> AsyncIterator[int]:
        self._runs += 1
        try:
            for number in range(n):
                yield number
        finally:
            self._stops += 1

    @stream
    async def rows(self, rows: AgentStream[Row]) -> AsyncIterator[Row]:
        self._runs += 1
        async for row in rows:
            yield Row(row.label, row.cells.map(lambda cell: -cell))

    async def consume(self, values: AgentStream[int]) -> int:
        self._runs += 1
        return sum(await values.collect())

    async def ask(self, text: str) -> str:
        self._runs += 1
        return text.upper()

    @command(concurrent=True)
    async def counts(self) -> tuple[int, int]:
        return self._runs, self._stops

    @stream
    def pipe(self, values: AgentStream[int]) -> AsyncIterator[int]:
        raise NotImplementedError

    @stream(concurrent=True)
    def blobs(self, size: int) -> AsyncIterator[bytes]:
        raise NotImplementedError

    @stream(concurrent=True)
    def swap(self, blobs: AgentStream[bytes]) -> AsyncIterator[bytes]:
        raise NotImplementedError

    @stream(concurrent=True)
    def documents(self) -> AsyncIterator[JsonValue]:
        raise NotImplementedError

    @command(concurrent=True)
    async def echo(self, value: JsonValue) -> JsonValue:
        raise NotImplementedError
