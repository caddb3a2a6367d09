"""What the tests of the command line call."""

import asyncio
import enum
import itertools
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from agentstream import (
    U64,
    AgentStream,
    AgentStreamError,
    App,
    CommandError,
    ErrorCode,
    JsonValue,
    Limits,
    Principal,
    agent,
    command,
    context,
    stream,
)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"


@dataclass
class Point:
    x: int
    y: float = 0.0


@dataclass
class Section:
    title: str
    body: AgentStream[int]


@dataclass
class Pair:
    left: AgentStream[int]
    right: AgentStream[str]


async def failing():
    yield 1
    raise RuntimeError("broken")


@agent
class Numbers:
    def __init__(self, name: str) -> None:
        self._total = 0
        self._seen = []
        self._input_over = asyncio.Event()
        self._gate = asyncio.Event()

    async def add(self, amount: int) -> int:
        self._total += amount
        return self._total

    async def nothing(self) -> None:
        print("a line that the agent prints")

    async def greet(self, text: str, times: int = 1) -> str:
        return text * times

    async def mixed(
        self, point: Point, colour: Colour, day: date, price: Decimal, big: U64, note: str | None, extra: JsonValue
    ) -> tuple[Point, Colour, date, Decimal, U64, str | None, JsonValue]:
        return point, colour, day, price, big, note, extra

    async def metadata(self) -> dict[str, str]:
        return dict(context().metadata)

    async def refuse(self) -> int:
        raise CommandError("not today\x1b[2J", ErrorCode.FORBIDDEN)

    async def crash(self) -> int:
        raise RuntimeError("broken")

    async def doubled(self, values: AgentStream[int]) -> AgentStream[int]:
        return values.map(lambda value: value * 2)

    async def lines(self, lines: AgentStream[str]) -> AgentStream[str]:
        return lines

    async def chunks(self, chunks: AgentStream[bytes]) -> AgentStream[bytes]:
        return chunks

    async def points(self, points: AgentStream[Point]) -> AgentStream[Point]:
        return points

    async def first(self, values: AgentStream[int]) -> list[int]:
        return await values.take(1).collect()

    async def both(self, left: AgentStream[int], right: AgentStream[int]) -> None: ...

    async def nested(self, section: Section) -> None: ...

    async def deep(self, streams: AgentStream[AgentStream[int]]) -> None: ...

    @stream
    async def watch(self, values: AgentStream[int]) -> AsyncIterator[int]:
        """Passes its input on, and remembers how that ended."""
        try:
            async for value in values:
                yield value
            self._seen.append("ended")
        except AgentStreamError as error:
            self._seen.append(type(error).__name__)
            raise
        finally:
            self._input_over.set()

    @command(concurrent=True)
    async def seen(self) -> list[str]:
        await self._input_over.wait()
        return self._seen

    @stream
    async def count(self, count: int, width: int = 0) -> AsyncIterator[str]:
        for number in range(count):
            yield str(number).zfill(width)

    @stream
    async def forever(self) -> AsyncIterator[int]:
        for number in itertools.count():
            yield number

    @stream
    async def gated(self) -> AsyncIterator[str]:
        yield "before"
        await self._gate.wait()
        yield "after"

    async def wait(self) -> str:
        await self._gate.wait()
        return "opened"

    async def hoard(self, values: AgentStream[str]) -> int:
        await values.pull()
        await self._gate.wait()
        return 1 + len(await values.collect())

    @command(concurrent=True)
    async def open(self) -> None:
        self._gate.set()

    @stream
    async def report(self, sections: int, length: int) -> AsyncIterator[Section]:
        for number in range(sections):
            yield Section(f"part {number}", AgentStream.of(range(length)))

    async def pair(self) -> Pair:
        """Its left stream can end only after its right one has been read."""
        read = asyncio.Event()

        async def left():
            await read.wait()
            yield 1

        return Pair(AgentStream.of(left()), AgentStream.of(["a", "b"], on_close=lambda outcome: read.set()))

    async def half_broken(self) -> Pair:
        return Pair(AgentStream.of(failing()), AgentStream.of(["a", "b"]))


@agent("shape-store")
class Shapes:
    def __init__(self, tag: str = "", corner: Point | None = None, size: int = 1) -> None: ...

    async def session(self) -> str:
        return context().session


async def auth(headers):
    return Principal("ann") if headers.get("authorization") == "Bearer s3cret" else None


app = App([Numbers, Shapes])
guarded = App([Numbers], auth=auth)
small_journal = App([Numbers], limits=Limits(max_journal_bytes=64 << 10))
