"""Each limit at its value and one past it. The limits on time are with sessions and connections."""

import pytest

from agentstream import (
    AgentStream,
    CommandError,
    InvalidValue,
    InvocationFailed,
    JsonValue,
    Limits,
    Outcome,
    ProducerFailed,
    agent,
    connect,
    stream,
)
from tests.core.support import Probe, background, fails, on_asyncio, once, over_a_socket, steady
from tests.support import eventually

pytestmark = [pytest.mark.anyio]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


# The value of each size, as the limit counts it: text has a head of three bytes, and a list counts as its items.
VALUES = {
    "max_value_bytes": lambda size: "x" * (size - 3),
    "max_depth": nested,
    "max_elements": lambda size: [0] * size,
}
SIZES = {"max_value_bytes": 2000, "max_depth": 8, "max_elements": 100}
# What the map of arguments adds to an argument named `v`.
AROUND = {"max_value_bytes": 3, "max_depth": 1, "max_elements": 1}


@agent(concurrent=True)
class Store:
    def __init__(self, name: str = "") -> None: ...

    async def put(self, v: JsonValue) -> None: ...

    async def get(self, limit: str, size: int) -> JsonValue:
        return VALUES[limit](size)

    @stream
    async def items(self, limit: str, sizes: list[int]) -> AgentStream[JsonValue]:
        return AgentStream.of(VALUES[limit](size) for size in sizes)

    async def count(self, values: AgentStream[JsonValue]) -> int:
        return len(await values.collect())

    async def streams(self, count: int) -> list[AgentStream[int]]:
        return [AgentStream.of([1]) for _ in range(count)]

    async def take(self, streams: list[AgentStream[int]]) -> int:
        return len(streams)

    @stream
    async def endless(self) -> AgentStream[int]:
        return Probe().stream()

    async def refuse(self, length: int) -> None:
        raise CommandError("x" * length)


@on_asyncio
@over_a_socket
@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize("limit", VALUES)
async def test_a_value_past_a_limit_fails_its_own_call_or_stream(serving, limit, side):
    size, value = SIZES[limit], VALUES[limit]
    ours, theirs = (Limits(**{limit: size}), Limits())[:: 1 if side == "client" else -1]
    async with serving([Store], limits=theirs), connect(serving.url, limits=ours) as client:
        store = client.get(Store)
        async with store.endless() as bystander:
            await bystander.pull()

            await store.put(value(size - AROUND[limit]))
            with fails(InvalidValue if side == "client" else CommandError, "LIMIT_EXCEEDED", limit):
                await store.put(value(size - AROUND[limit] + 1))

            assert await store.get(limit, size) == value(size)
            with pytest.raises(InvocationFailed, match=limit) as caught:
                await store.get(limit, size + 1)
            assert caught.value.code == "LIMIT_EXCEEDED"

            items = store.items(limit, [size, size + 1])
            assert await items.pull() == value(size)
            with fails(ProducerFailed, "LIMIT_EXCEEDED", limit):
                await items.pull()

            assert await store.count(AgentStream.of([value(size)] * 2)) == 2
            with fails(InvocationFailed, "LIMIT_EXCEEDED", limit):
                await store.count(AgentStream.of([value(size), value(size + 1)]))

            assert await bystander.pull() == 1


@on_asyncio
@over_a_socket
async def test_arguments_that_the_server_has_no_room_for_are_a_refusal(serving):
    @agent
    class Tagger:
        @stream
        async def tag(self, label: str, values: AgentStream[int]) -> AgentStream[int]:
            return values

    given = Probe()
    async with serving([Tagger], limits=Limits(max_value_bytes=100)), connect(serving.url) as client:
        tagged = client.get(Tagger).tag("x" * 100, given.stream())
        with fails(CommandError, "LIMIT_EXCEEDED", "max_value_bytes = 100"):
            await tagged.pull()
        await given.closed_with(tagged.outcome)
        assert tagged.outcome is Outcome.INVOCATION_FAILED


async def test_max_calls(serving):
    async with serving([Store], limits=Limits(max_calls=3)) as client:
        store, refused = client.get(Store), Probe()
        async with (await store.streams(1))[0], store.endless() as second:
            await second.pull()
            await store.put(1)
            async with store.endless() as third:
                await third.pull()
                with fails(CommandError, "LIMIT_EXCEEDED", "max_calls = 3"):
                    await store.count(refused.stream())
                with fails(CommandError, "LIMIT_EXCEEDED", "max_calls = 3"):
                    await store.endless().pull()
        await refused.closed_with(Outcome.INVOCATION_FAILED)


async def test_an_item_in_pieces_is_no_call(serving):
    async with serving([Store], limits=Limits(max_calls=2)) as client, background() as start:
        upload = await start(client.get(Store).count(AgentStream.of(["x" * (4 << 20)])))
        while not upload.done:
            await client.get(Store).put(1)
        assert await upload.result() == 1


@on_asyncio
@over_a_socket
@pytest.mark.parametrize("side", ["client", "server"])
async def test_max_streams(serving, side):
    ours, theirs = (Limits(max_streams=3), Limits())[:: 1 if side == "client" else -1]
    async with serving([Store], limits=theirs), connect(serving.url, limits=ours) as client:
        store, probes = client.get(Store), [Probe() for _ in range(4)]
        with fails(CommandError, "LIMIT_EXCEEDED", "max_streams = 3"):
            await store.take([probe.stream() for probe in probes])
        await eventually(lambda: all(probe.outcomes for probe in probes))
        assert await store.take([AgentStream.of([1]) for _ in range(3)]) == 3

        with pytest.raises(InvocationFailed, match="max_streams = 3"):
            await store.streams(4)
        await steady(lambda: None, client)
        full = await store.streams(3)
        with fails(CommandError, "LIMIT_EXCEEDED", "max_streams = 3"):
            await store.endless().pull()
        await store.put("a call with no stream still works")
        assert await full.pop().collect() == [1]
        assert await store.endless().take(1).collect() == [0]


async def test_streams_in_items_count_too(serving):
    @agent
    class Nester:
        @stream
        async def items(self) -> AgentStream[AgentStream[int]]:
            return AgentStream.of(AgentStream.of([1]) for _ in range(3))

    async with serving([Nester], limits=Limits(max_streams=3)) as client:
        items = client.get(Nester).items().with_window(1)
        held = [await items.pull(), await items.pull()]
        with fails(ProducerFailed, "LIMIT_EXCEEDED", "max_streams = 3"):
            await items.pull()
        assert [await each.collect() for each in held] == [[1], [1]]


@once
async def test_streams_in_one_value(serving):
    async with serving([Store]) as client:
        streams = [AgentStream.of(()) for _ in range(16385)]
        with fails(InvalidValue, "LIMIT_EXCEEDED", "16384"):
            await client.get(Store).take(streams)
        assert await client.get(Store).take(streams[1:]) == 16384


@on_asyncio
async def test_the_fixed_limits_of_a_call(serving):
    async with serving([Store]) as client:
        name = "x" * (16384 - 9)
        await client.get(Store, name).put(1)
        with fails(InvalidValue, "LIMIT_EXCEEDED", "16384"):
            client.get(Store, name + "x")

        full = client.with_metadata({"k": "\U0001f600" * 16383})
        await full.get(Store).put(1)
        with fails(InvalidValue, "LIMIT_EXCEEDED", "16384"):
            full.with_metadata({"l": ""})

        for length in 4096, 4097:
            with fails(CommandError, match="^x{4096}$"):
                await client.get(Store).refuse(length)
