"""`AgentStream` by itself: its states, moves and operators."""

import copy
import io
import itertools
import threading
from contextlib import aclosing

import anyio
import pytest

from agentstream import (
    END,
    AgentStream,
    AgentStreamError,
    CommandError,
    Outcome,
    ProducerFailed,
    StreamBusy,
    StreamClosed,
    StreamMoved,
)
from tests.core.support import Probe, background, fails, on_asyncio_and_trio, settle
from tests.support import eventually

pytestmark = [pytest.mark.anyio, on_asyncio_and_trio]


async def same(item):
    await anyio.lowlevel.checkpoint()
    return item


async def keep(item):
    return True


async def generate(items):
    for item in items:
        yield item


MOVES = {
    "of": AgentStream.of,
    "merge": AgentStream.merge,
    "map": lambda stream: stream.map(lambda item: item),
    "async map": lambda stream: stream.map(same),
    "filter": lambda stream: stream.filter(lambda item: True),
    "async filter": lambda stream: stream.filter(keep),
    "take": lambda stream: stream.take(1000),
    "skip": lambda stream: stream.skip(0),
    "with_window": lambda stream: stream.with_window(1),
}
SOURCES = {
    "list": AgentStream.of,
    "iterator": lambda items: AgentStream.of(iter(items)),
    "async": lambda items: AgentStream.of(generate(items)),
    "blocking": lambda items: AgentStream.of(items, blocking=True),
}
each_move = pytest.mark.parametrize("move", MOVES.values(), ids=MOVES)
each_source = pytest.mark.parametrize("make", SOURCES.values(), ids=SOURCES)


@each_source
async def test_falsy_items_arrive_and_the_end_repeats(make):
    stream = make([None, "", 0, b""])
    assert [await stream.pull() for _ in range(4)] == [None, "", 0, b""]
    assert stream.outcome is None
    assert [await stream.pull(), await stream.pull(), await stream.collect()] == [END, END, []]
    await stream.close()
    assert (stream.outcome, stream.call_id, await stream.pull()) == (Outcome.ENDED, None, END)


@each_source
async def test_a_failure_comes_after_the_items_and_repeats(make):
    stream = make(1 // number for number in (1, 0))
    assert await stream.pull() == 1
    with fails(ProducerFailed, "INTERNAL", "ZeroDivisionError") as first:
        await stream.pull()
    await stream.close()
    with fails(ProducerFailed) as second:
        await stream.pull()
    assert second.value is first.value and isinstance(first.value.__cause__, ZeroDivisionError)
    assert stream.outcome is Outcome.PRODUCER_FAILED


@each_move
async def test_a_producer_makes_one_item_for_each_pull(move):
    probe = Probe()
    async with move(probe.stream()) as stream:
        for pulls in range(3):
            await settle()
            assert probe.made == pulls
            assert await stream.pull() == pulls
    assert probe.outcomes == [Outcome.CLOSED]


@each_move
async def test_a_move_hands_on_the_next_item_and_kills_the_old_handle(move):
    async with AgentStream.of([1, 2, 3]) as old:
        await old.pull()
        new = move(old)
    for use in old.pull, old.close, old.collect, old.detach:
        with fails(StreamMoved, match=r"moved to \S+\(\)"):
            await use()
    with fails(StreamMoved):
        move(old)
    assert old.outcome is None and "moved to" in repr(old)
    assert await new.collect() == [2, 3]


@each_move
async def test_the_new_owner_sees_an_ending(move):
    ended, failed = AgentStream.of([]), Probe([], then=CommandError("no", "FORBIDDEN")).stream()
    assert await ended.pull() is END
    with fails(CommandError):
        await failed.pull()
    assert await move(ended).pull() is END
    moved = move(failed)
    with fails(CommandError, "FORBIDDEN", "^no$"):
        await moved.pull()
    assert moved.outcome is Outcome.INVOCATION_FAILED


@each_move
async def test_a_closed_stream_neither_gives_nor_moves(move):
    stream = AgentStream.of([1])
    await stream.close()
    await stream.close()
    with fails(StreamClosed):
        await stream.pull()
    with fails(StreamClosed):
        move(stream)
    assert stream.outcome is Outcome.CLOSED


@each_move
async def test_a_waiting_pull_keeps_others_out_and_is_unharmed(move):
    writer, stream = AgentStream.channel()
    async with background() as start, writer, stream:
        pull = await start(stream.pull())
        with fails(StreamBusy):
            await stream.pull()
        with fails(StreamBusy):
            move(stream)
        await writer.send("item")
        assert await pull.result() == "item"


@each_move
async def test_close_fails_a_waiting_pull(move):
    probe = Probe([], then="hang")
    stream = move(probe.stream())
    async with background() as start:
        pull = await start(stream.pull())
        await stream.close()
        assert probe.outcomes == [Outcome.CLOSED]
        with fails(StreamClosed):
            await pull.result()


@each_move
async def test_a_cancelled_pull_loses_nothing(move):
    gate = anyio.Event()

    async def late():
        await gate.wait()
        yield 1
        yield 2

    stream = move(AgentStream.of(late()))
    async with background() as start:
        await (await start(stream.pull())).cancel()
    gate.set()
    await settle()
    assert await move(stream).collect() == [1, 2]


async def test_operators_compose():
    probe = Probe()
    stream = probe.stream().skip(2).filter(lambda item: item % 2).map(same).map(str).take(3)
    assert await stream.collect() == ["3", "5", "7"]
    assert (probe.made, probe.outcomes, stream.outcome) == (8, [Outcome.CLOSED], Outcome.ENDED)
    assert await AgentStream.of([1, 2]).skip(5).collect() == []


async def test_take_of_nothing_never_starts_the_producer():
    probe = Probe()
    assert await probe.stream().take(0).collect() == []
    assert (probe.made, probe.outcomes) == (0, [Outcome.CLOSED])


def invert(number):
    return 1 // number


async def invert_later(number):
    return invert(await same(number))


@pytest.mark.parametrize("function", [invert, invert_later])
@pytest.mark.parametrize("operator", ["map", "filter"])
@pytest.mark.parametrize("count", [2, 3], ids=["the last item", "an earlier item"])
async def test_a_function_that_raises_fails_the_stream(function, operator, count):
    probe = Probe([1, 0, 1, 1])
    stream = getattr(probe.stream().take(count), operator)(function)
    assert await stream.pull() == 1
    with fails(ProducerFailed, match="ZeroDivisionError"):
        await stream.pull()
    assert probe.outcomes == [Outcome.CLOSED]


async def test_close_cancels_an_async_function():
    cleaned = []

    async def hang(item):
        try:
            await anyio.sleep_forever()
        finally:
            await anyio.lowlevel.checkpoint()
            cleaned.append(item)

    stream = AgentStream.of([7]).map(hang)
    async with background() as start:
        await start(stream.pull())
        await stream.close()
        assert cleaned == [7]


@pytest.mark.parametrize("refuse", [lambda item: False, lambda item: same(False)], ids=["plain", "async"])
async def test_a_filter_stops_searching_when_its_pull_is_cancelled(refuse):
    seen = itertools.count()
    async with AgentStream.of(seen).filter(refuse) as stream:
        with anyio.move_on_after(0.005):
            await stream.pull()
        await settle()
        stopped_at = next(seen)
        await settle()
        assert next(seen) == stopped_at + 1


async def test_merge_keeps_each_order_and_starves_none():
    merged = await AgentStream.merge(AgentStream.of(["a", "c"]), AgentStream.of(generate([1, 2]))).collect()
    assert [each for each in merged if isinstance(each, str)] == ["a", "c"]
    assert [each for each in merged if isinstance(each, int)] == [1, 2]
    endless = AgentStream.merge(AgentStream.of(itertools.repeat(0)), AgentStream.of(generate([1])))
    assert await endless.filter(bool).take(1).collect() == [1]
    assert await AgentStream.merge().collect() == []


async def test_the_first_failure_in_a_merge_closes_the_rest():
    other = Probe([], then="hang")
    with fails(ProducerFailed, match="KeyError"):
        await AgentStream.merge(other.stream(), Probe([1], then=KeyError()).stream()).collect()
    assert other.outcomes == [Outcome.CLOSED]


async def test_a_refused_merge_moves_nothing():
    stream, closed = AgentStream.of([1]), AgentStream.of([])
    await closed.close()
    with fails(StreamMoved, match="same stream twice"):
        AgentStream.merge(stream, stream)
    with fails(StreamClosed):
        AgentStream.merge(stream, closed)
    with pytest.raises(TypeError, match="not list"):
        AgentStream.merge(stream, [2])
    assert await stream.collect() == [1]


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda stream: AgentStream.of("text"), r"pass \[value\]"),
        (lambda stream: AgentStream.of(b"data"), r"pass \[value\]"),
        (lambda stream: AgentStream.of(5), "not iterable"),
        (lambda stream: AgentStream.of(generate), r"call it, as in generate\(\)"),
        (lambda stream: AgentStream.of(stream, blocking=True), "plain iterator"),
        (lambda stream: AgentStream.of(stream, on_close="soon"), "on_close"),
        (lambda stream: AgentStream([1]), r"AgentStream\.of"),
        (lambda stream: AgentStream.channel(-1), "capacity"),
        (lambda stream: stream.map(None), "takes a function"),
        (lambda stream: stream.filter(1), "takes a function"),
        (lambda stream: stream.take(-1), "at least 0"),
        (lambda stream: stream.skip(1.0), "whole number"),
        (lambda stream: stream.with_window(0), "at least 1"),
        (copy.copy, "one owner"),
    ],
)
async def test_misuse_is_refused_and_moves_nothing(misuse, message):
    stream = AgentStream.of([1])
    with pytest.raises((TypeError, ValueError), match=message):
        misuse(stream)
    assert await stream.collect() == [1]


async def test_only_a_durable_stream_detaches():
    stream = AgentStream.of([1])
    with fails(AgentStreamError, "BAD_REQUEST", "durable"):
        await stream.detach()
    assert await stream.collect() == [1]


async def test_a_named_stream_stays_open_after_break():
    probe = Probe()
    async with aclosing(probe.stream()) as stream:
        async for _ in stream:
            break
        assert await anext(stream) == 1
    assert probe.outcomes == [Outcome.CLOSED]


async def test_a_dropped_handle_is_closed_from_any_thread():
    probe = Probe()
    holder = [probe.stream()]
    await holder[0].pull()
    await anyio.to_thread.run_sync(holder.clear)
    await probe.closed_with(Outcome.CLOSED)


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_stream_closes_its_file(blocking):
    file = io.StringIO("a\nb\n")
    async with AgentStream.of(file, blocking=blocking) as stream:
        assert await stream.pull() == "a\n"
    assert file.closed


async def test_a_blocking_iterator_leaves_the_loop_free():
    release = threading.Event()

    def blocks():
        yield release.wait(20)

    async with background() as start:
        collected = await start(AgentStream.of(blocks(), blocking=True).collect())
        release.set()
        assert await collected.result() == [True]


@pytest.mark.parametrize(
    "drop",
    [
        lambda stream: stream.close(),
        lambda stream: stream.skip(1).collect(),
        lambda stream: stream.filter(lambda item: False).collect(),
        lambda stream: stream.take(0).collect(),
    ],
    ids=["close", "skip", "filter", "take"],
)
async def test_streams_in_discarded_items_are_closed(drop):
    probe = Probe()
    inner = probe.stream()
    await drop(AgentStream.of([{"key": [(inner,)]}]))
    await eventually(lambda: probe.outcomes)
    assert inner.outcome is Outcome.CLOSED
