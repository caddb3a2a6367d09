"""A reader holds its producer back, and one stream never holds up another."""

import gc
import itertools
import random
from collections.abc import AsyncIterator

import anyio
import psutil
import pytest

from agentstream import AgentStream, Limits, agent, context, stream
from tests.core.support import Probe, background, once, steady
from tests.support import eventually

pytestmark = pytest.mark.anyio

KIB, MIB = 1 << 10, 1 << 20


def source_of(probe, hint=int):
    @agent(concurrent=True)
    class Source:
        @stream
        async def items(self, hops: int = 0) -> AgentStream[hint]:
            return context().client.get(Source).items(hops - 1) if hops else probe.stream()

        @stream
        async def looped(self, hops: int) -> AsyncIterator[hint]:
            inner = context().client.get(Source)
            async for item in inner.looped(hops - 1) if hops else probe.stream():
                yield item

        async def ignore(self, items: AgentStream[hint]) -> None:
            await items.pull()
            await anyio.sleep_forever()

    return Source


@agent(concurrent=True)
class Blobs:
    @stream
    async def blobs(self, size: int, count: int) -> AsyncIterator[bytes]:
        for _ in range(count):
            yield bytes(size)

    @stream
    async def echo(self, items: AgentStream[bytes]) -> AgentStream[bytes]:
        return items

    async def same(self, blob: bytes) -> bytes:
        return blob

    @stream
    async def nested(self) -> AsyncIterator[AgentStream[int]]:
        for number in itertools.count():
            Blobs.nested_made = number + 1
            yield AgentStream.of([number])


@pytest.mark.parametrize("direction", ["result", "argument"])
@pytest.mark.parametrize("size, most", [(1, 1024), (100 * KIB, 12), (MIB, 3)])
async def test_a_stalled_reader_stops_an_endless_producer_within_a_window(serving, direction, size, most):
    probe = Probe(itertools.repeat(bytes(size)))
    source = source_of(probe, bytes)
    async with serving([source]) as client, background() as start, client.get(source).items() as items:
        await (items.pull() if direction == "result" else start(client.get(source).ignore(probe.stream())))
        await eventually(lambda: probe.made)
        assert await steady(lambda: probe.made, client) <= most


async def test_the_window_fills_and_is_renewed_by_halves(serving):
    source = source_of(probe := Probe())
    async with serving([source], limits=Limits(window_items=8)) as client, client.get(source).items() as items:
        assert await steady(lambda: probe.made, client) == 0
        made = []
        for _ in range(12):
            await items.pull()
            made.append(await steady(lambda: probe.made, client))
    assert made[0] == 8 and all(2 <= ahead - taken <= 8 for taken, ahead in enumerate(made, 1))
    assert len(set(made)) <= 4


@pytest.mark.parametrize("hops", [0, 2])
@pytest.mark.parametrize(
    "shape, pulls, made",
    [
        (lambda items: items.with_window(1), 3, 3),
        (lambda items: items.with_window(1).map(str), 3, 3),
        (lambda items: items.with_window(5), 1, 5),
        (lambda items: items.take(3), 1, 3),
        (lambda items: items.skip(2).map(str).take(3), 1, 5),
    ],
    ids=["window of 1", "mapped", "window of 5", "take", "skip and take"],
)
async def test_demand_passes_upstream(serving, hops, shape, pulls, made):
    source = source_of(probe := Probe())
    async with serving([source]) as client, shape(client.get(source).items(hops)) as items:
        for _ in range(pulls):
            await items.pull()
        assert await steady(lambda: probe.made, client) == made


async def test_a_stalled_reader_stops_the_first_of_three_agents(serving):
    source = source_of(probe := Probe())
    async with serving([source], limits=Limits(window_items=16)) as client, client.get(source).looped(2) as items:
        await items.pull()
        assert await steady(lambda: probe.made, client) <= 3 * 16
        assert await items.take(100).collect() == list(range(1, 101))


async def test_streams_in_unread_items_count_against_the_window(serving):
    async with serving([Blobs], limits=Limits(window_bytes=8 * KIB)) as client, client.get(Blobs).nested() as items:
        assert await (await items.pull()).collect() == [0]
        assert await steady(lambda: Blobs.nested_made, client) <= 10


# In one process, kernel buffers would take the whole item in a few turns of the loop.
@pytest.mark.parametrize("serving", ["in-process"], indirect=True)
async def test_an_item_larger_than_the_window_arrives_while_siblings_flow(serving):
    async with serving([Blobs]) as client, background() as start:
        blobs = client.get(Blobs)
        async with blobs.blobs(1, 10**9).with_window(1) as small:
            large = await start(blobs.blobs(16 * MIB, 1).pull())
            meanwhile = 0
            while not large.done:
                await small.pull()
                meanwhile += 1
        assert len(await large.result()) == 16 * MIB and meanwhile >= 3


async def test_values_arrive_whole_at_each_size_where_their_framing_changes(serving):
    noise = random.Random(0).randbytes(129 * KIB)
    values = [noise[: edge * KIB - less] for edge in (32, 64, 96, 128) for less in range(-1, 8)]
    async with serving([Blobs]) as client:
        blobs = client.get(Blobs)
        assert [await blobs.same(value) for value in values] == values
        assert [item async for item in blobs.echo(AgentStream.of(values))] == values


async def test_both_sides_write_full_windows_at_once(serving):
    async def echo(size, count):
        items = client.get(Blobs).echo(AgentStream.of(itertools.repeat(bytes(size), count)))
        assert [len(item) async for item in items] == [size] * count

    async with serving([Blobs]) as client, anyio.create_task_group() as group:
        for size, count in (64 * KIB, 48), (MIB, 3), (500, 3000):
            group.start_soon(echo, size, count)


@pytest.mark.parametrize("budget", [1, 64 * KIB])
async def test_a_tiny_budget_slows_and_never_stops(serving, budget):
    async def work(size):
        assert await blobs.same(bytes(size)) == bytes(size)
        assert await blobs.echo(AgentStream.of([bytes(size)] * 3)).collect() == [bytes(size)] * 3

    limits = Limits(max_buffered_bytes=budget, window_bytes=1)
    async with serving([Blobs], limits=limits) as client, anyio.create_task_group() as group:
        blobs = client.get(Blobs)
        for size in 0, 10, 40 * KIB, 200 * KIB:
            group.start_soon(work, size)


@once
async def test_ten_thousand_stalled_streams_stay_within_the_budget(serving):
    blob = bytes(16 * KIB)

    @agent
    class Many:
        async def open(self, count: int) -> list[AgentStream[bytes]]:
            return [AgentStream.of(itertools.repeat(blob)) for _ in range(count)]

    async with serving([Many], limits=Limits(max_buffered_bytes=16 * MIB)) as client:
        streams = await client.get(Many).open(10_000)
        before = psutil.Process().memory_info().rss
        for each in streams:
            await each.pull()
        assert len(await streams[0].take(500).collect()) == 500
        grown = psutil.Process().memory_info().rss - before
        del streams, each
    assert grown < 40 * MIB  # Both sides are in this process. One item in each stream would be 156 MiB.


@once
async def test_calls_that_are_cancelled_as_fast_as_they_are_opened_leave_nothing(serving):
    running, most = set(), [0]

    @agent(concurrent=True)
    class Busy:
        async def work(self) -> None:
            running.add(call := context().call_id)
            most[0] = max(most[0], len(running))
            try:
                await anyio.sleep_forever()
            finally:
                running.discard(call)

    async with serving([Busy], limits=Limits(max_calls=100)) as client:
        work = client.get(Busy).work
        for round in range(500):
            if round == 50:
                level = live_objects()
            calls = [work() for _ in range(200)]
            for call in calls:  # A task for each would be far slower than the calls themselves.
                call.send(None)
            await anyio.lowlevel.checkpoint()
            await anyio.lowlevel.checkpoint()
            for call in calls:
                call.close()
        await steady(lambda: len(running), client)
        assert live_objects() - level < 2000
    assert most[0] == 100 and not running


def live_objects():
    gc.collect()
    return len(gc.get_objects())
