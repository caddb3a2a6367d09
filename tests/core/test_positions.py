"""Streams in every place where a type can have one, in both directions, and what becomes of those that nobody reads."""

import dataclasses
import math
from collections.abc import AsyncIterator
from typing import NamedTuple, TypedDict

import attrs
import pydantic
import pytest

from agentstream import (
    I64,
    U64,
    AgentStream,
    Err,
    InvalidValue,
    Ok,
    Outcome,
    Result,
    StreamClosed,
    StreamMoved,
    agent,
    context,
    stream,
)
from tests.core.support import Probe, fails, on_asyncio, steady

pytestmark = pytest.mark.anyio

Numbers = AgentStream[int]


@attrs.frozen
class Frozen:
    body: Numbers


@dataclasses.dataclass
class Data:
    body: Numbers


class Row(NamedTuple):
    body: Numbers


class Typed(TypedDict):
    body: Numbers


class Model(pydantic.BaseModel, arbitrary_types_allowed=True):
    body: Numbers


@attrs.frozen
class Tree:
    children: list["Tree"]
    body: Numbers | None = None


# name: (the type, how to put a stream in it, how to get it out)
POSITIONS = {
    "direct": (Numbers, lambda s: s, lambda v: v),
    "attrs": (Frozen, Frozen, lambda v: v.body),
    "dataclass": (Data, Data, lambda v: v.body),
    "named tuple": (Row, Row, lambda v: v.body),
    "typed dict": (Typed, lambda s: {"body": s}, lambda v: v["body"]),
    "pydantic": (Model, lambda s: Model(body=s), lambda v: v.body),
    "tuple": (tuple[str, Numbers], lambda s: ("a", s), lambda v: v[1]),
    "optional": (Numbers | None, lambda s: s, lambda v: v),
    "union": (str | Numbers, lambda s: s, lambda v: v),
    "ok": (Result[Numbers, str], Ok, lambda v: v.value),
    "err": (Result[str, Numbers], Err, lambda v: v.error),
    "list": (list[Numbers], lambda s: [AgentStream.of([9]), s], lambda v: v[1]),
    "dict": (dict[str, Numbers], lambda s: {"k": s}, lambda v: v["k"]),
    "recursive": (Tree, lambda s: Tree([Tree([], s)]), lambda v: v.children[0].body),
}


def carrier(hint, put, get):
    @agent
    class Carrier:
        async def double(self, value: hint) -> hint:
            return put(get(value).map(lambda number: number * 2))

        @stream
        async def forward(self, values: AgentStream[hint]) -> AsyncIterator[hint]:
            async for value in values:
                yield value

    return Carrier


@on_asyncio
@pytest.mark.parametrize("hint, put, get", POSITIONS.values(), ids=POSITIONS)
async def test_a_stream_goes_there_and_back(serving, hint, put, get):
    definition = carrier(hint, put, get)
    async with serving([definition]) as client:
        given = AgentStream.of([1, 2])
        assert await get(await client.get(definition).double(put(given))).collect() == [2, 4]
        with fails(StreamMoved, match="Carrier.double"):
            await given.pull()

        items = AgentStream.of(put(AgentStream.of([number])) for number in range(2))
        assert [await get(item).collect() async for item in client.get(definition).forward(items)] == [[0], [1]]

        unread = Probe()
        await client.get(definition).forward(AgentStream.of([put(unread.stream())])).close()
        await unread.closed_with(Outcome.CLOSED)


@agent
class Mirror:
    async def pair(self, first: Numbers, second: Numbers, note: str = "") -> tuple[Numbers, Numbers]:
        return first, second

    async def deep(self, value: AgentStream[AgentStream[Numbers]]) -> AgentStream[AgentStream[Numbers]]:
        return value

    @stream
    async def each(self, values: AgentStream[Numbers]) -> AgentStream[Numbers]:
        return values

    async def head(self, values: Numbers) -> int:
        self.kept = values
        return await values.pull()

    async def kept_outcome(self) -> str:
        return self.kept.outcome.value

    async def rest(self, values: Numbers) -> Numbers:
        await values.pull()
        return values

    async def keep_moved(self, values: Numbers) -> None:
        self.kept = AgentStream.of(values)

    async def read_kept(self) -> list[int]:
        return await self.kept.collect()


async def test_streams_nest_three_deep(serving):
    async with serving([Mirror]) as client:
        outer = await client.get(Mirror).deep(AgentStream.of([AgentStream.of([AgentStream.of([7])])]))
        assert [[await inner.collect() async for inner in middle] async for middle in outer] == [[[7]]]


async def test_an_unread_sibling_neither_starts_nor_blocks(serving):
    unread = Probe()
    async with serving([Mirror]) as client:
        first, second = await client.get(Mirror).pair(unread.stream(), AgentStream.of(range(3000)))
        async with first:
            assert await second.collect() == list(range(3000))
        await unread.closed_with(Outcome.CLOSED)
    assert unread.made == 0


async def test_a_partly_read_stream_moves_on_with_its_next_item(serving):
    async with serving([Mirror]) as client:
        mirror = client.get(Mirror)
        rest = await mirror.rest(AgentStream.of(range(5)))
        assert await rest.pull() == 1
        assert await (await mirror.rest(rest)).collect() == [3, 4]


async def test_an_input_that_has_not_moved_is_closed_with_the_call(serving):
    endless = Probe()
    async with serving([Mirror]) as client:
        assert await client.get(Mirror).head(endless.stream()) == 0
        await endless.closed_with(Outcome.CLOSED)
        assert await client.get(Mirror).kept_outcome() == "closed"


async def test_an_input_that_has_moved_outlives_the_call(serving):
    async with serving([Mirror]) as client:
        await client.get(Mirror).keep_moved(AgentStream.of([1, 2]))
        assert await client.get(Mirror).read_kept() == [1, 2]


async def test_a_bad_value_moves_nothing(serving):
    async with serving([Mirror]) as client:
        mirror, good, other, closed = client.get(Mirror), AgentStream.of([1]), AgentStream.of([2]), AgentStream.of([])
        await closed.close()
        with fails(InvalidValue, "BAD_REQUEST", r"pair\.note: expected str, got int"):
            await mirror.pair(good, other, 5)
        with fails(InvalidValue, match=r"pair\.second.*twice"):
            await mirror.pair(good, good)
        with fails(InvalidValue, match=r"pair\.second.*AgentStream"):
            await mirror.pair(good, [2])
        with fails(StreamClosed):
            await mirror.pair(good, closed)
        assert [await each.collect() for each in await mirror.pair(good, other)] == [[1], [2]]


async def test_a_lazy_call_takes_its_streams_at_once_and_closes_them_if_never_run(serving):
    closed, dropped, unawaited = Probe(), Probe(), Probe()
    async with serving([Mirror]) as client:
        given = closed.stream()
        lazy = client.get(Mirror).each(given)
        with fails(StreamMoved):
            await given.pull()
        assert lazy.call_id is None
        await lazy.close()
        assert closed.outcomes == [Outcome.CLOSED]
        client.get(Mirror).each(dropped.stream())
        await dropped.closed_with(Outcome.CLOSED)
        client.get(Mirror).head(unawaited.stream()).close()
        await unawaited.closed_with(Outcome.CLOSED)


@pytest.mark.parametrize("unread", ["arrived", "in flight"])
async def test_closing_a_parent_closes_the_streams_in_unread_items_alone(serving, unread):
    probes = [Probe(range(3)) for _ in range(4)]
    async with serving([Mirror]) as client:
        parent = client.get(Mirror).each(AgentStream.of([probe.stream() for probe in probes]))
        taken = await parent.pull()
        if unread == "arrived":
            await steady(lambda: None, client)
        await parent.close()
        for probe in probes[1:]:
            await probe.closed_with(Outcome.CLOSED)
        assert await taken.collect() == [0, 1, 2]


async def test_a_stream_in_a_field_that_the_receiver_does_not_know_is_closed(serving):
    ours, theirs = Probe(), Probe()

    @attrs.frozen
    class Old:
        name: str

    @attrs.frozen
    class New:
        name: str
        extra: Numbers | None = None

    def version(takes, gives, answer):
        @agent
        class Greeter:
            async def greet(self, who: takes) -> gives:
                return answer(who.name)

        return Greeter

    async with serving([version(Old, New, lambda name: New(name, theirs.stream()))]) as client:
        assert await client.get(version(New, Old, None)).greet(New("Ada", ours.stream())) == Old("Ada")
        await ours.closed_with(Outcome.CLOSED)
        await theirs.closed_with(Outcome.CLOSED)


def echo_of(hint):
    @agent
    class Echo:
        @stream
        async def echo(self, items: AgentStream[hint]) -> AgentStream[hint]:
            return items

    return Echo


@on_asyncio
@pytest.mark.parametrize(
    "hint, items",
    [
        (None | str | int | bytes, [None, "", 0, b""]),
        (None, [None, None]),
        (I64, [2**53 + 1, -(2**63), 2**63 - 1]),
        (U64, [2**64 - 1]),
        (float, [1.0, -0.0, math.nan, math.inf, -math.inf]),
        (str, ["\U0001f600", "a\0b", "\ufeffa", "\u2028"]),
    ],
)
async def test_awkward_items_arrive_unchanged(serving, hint, items):
    echo = echo_of(hint)
    async with serving([echo]) as client:
        assert repr(await client.get(echo).echo(AgentStream.of(items)).collect()) == repr(items)


async def test_fields_may_have_the_names_of_keywords(serving):
    names = ["class", "from", "default", "self", "constructor", "__proto__"]
    echo = echo_of(TypedDict("Odd", dict.fromkeys(names, int)))
    async with serving([echo]) as client:
        assert await client.get(echo).echo(AgentStream.of([dict.fromkeys(names, 1)])).collect() == [
            dict.fromkeys(names, 1)
        ]


@pytest.mark.parametrize("relayed", [False, True])
async def test_an_item_is_as_it_was_when_it_was_yielded(serving, relayed):
    @agent(concurrent=True)
    class Reuser:
        @stream
        async def items(self) -> AsyncIterator[tuple[list[int], bytes]]:
            numbers, buffer = [0], bytearray(1)
            for numbers[0] in range(50):
                buffer[0] = numbers[0]
                yield numbers, buffer

        @stream
        async def relay(self) -> AgentStream[tuple[list[int], bytes]]:
            return AgentStream.merge(self.items(), context().client.get(Reuser).items().take(0))

    async with serving([Reuser]) as client:
        items = client.get(Reuser).relay() if relayed else client.get(Reuser).items()
        assert await items.collect() == [([number], bytes([number])) for number in range(50)]
