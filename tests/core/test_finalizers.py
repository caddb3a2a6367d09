"""Closing a stream stops its producer and lets it clean up, whether the reader is near or far."""

import asyncio
import contextvars
import gc
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import pytest

from agentstream import (
    END,
    AgentStream,
    CommandError,
    InvocationFailed,
    Outcome,
    ProducerFailed,
    agent,
    command,
    context,
    stream,
)
from tests.core.support import Probe, background, fails, on_asyncio, on_asyncio_and_trio, settle
from tests.support import Serving, eventually

pytestmark = pytest.mark.anyio


def agent_of(make):
    @agent
    class Source:
        @stream
        async def items(self) -> AgentStream[int]:
            return make()

        async def ping(self) -> str:
            return "pong"

    return Source


@pytest.fixture(params=["near", "far"])
def reading(request):
    """`async with reading(make) as items`: the stream that `make` gives, directly or from an agent."""

    @asynccontextmanager
    async def read(make):
        if request.param == "near":
            yield make()
        else:
            source = agent_of(make)
            async with Serving("socket")([source]) as client:
                yield client.get(source).items().with_window(1)

    return read


@pytest.mark.parametrize("state", ["never started", "at yield", "asleep"])
async def test_close_frees_the_session_and_runs_on_close_once(serving, state, caplog):
    probe = Probe([1], then="hang")

    @agent
    class Holder:
        @command(hold=True)
        async def items(self) -> AgentStream[int]:
            return probe.stream()

        async def ping(self) -> list[str]:
            return [outcome.value for outcome in probe.outcomes]

    async with serving([Holder]) as client:
        holder = client.get(Holder)
        items = await holder.items()
        if state != "never started":
            items = items.with_window(1 if state == "at yield" else 9)
            await items.pull()
        await items.close()
        assert await holder.ping() == ["closed"]
    assert probe.made == (state != "never started")
    assert not caplog.records  # It did not take the grace period.


@pytest.mark.parametrize("waits", ["at yield", "asleep", "about to run"])
async def test_a_clean_up_that_awaits_completes_before_on_close(reading, waits):
    events = []

    async def produce():
        try:
            yield 1
            while True:
                events.append("stepping")
                await (anyio.sleep_forever() if waits == "asleep" else anyio.lowlevel.checkpoint())
                yield 0
        finally:
            await anyio.sleep(0.01)
            events.append("cleaned")

    def make():
        return AgentStream.of(produce(), on_close=events.append).filter(bool)

    async with reading(make) as items, anyio.create_task_group() as group:
        await items.pull()
        if waits != "at yield":
            group.start_soon(items.pull)
            await eventually(lambda: events)
            group.cancel_scope.cancel()
        with anyio.CancelScope(shield=True):
            await items.close()
    assert events[-2:] == ["cleaned", Outcome.CLOSED]


async def test_close_waits_for_an_async_on_close_and_a_cancel_does_not_stop_it():
    gate, events = anyio.Event(), []

    async def on_close(outcome):
        await gate.wait()
        events.append(outcome)

    items = AgentStream.of([1], on_close=on_close)
    async with background() as start:
        first, second = await start(items.close()), await start(items.close())
        await first.cancel()
        assert not second.done
        gate.set()
        await second.result()
    assert events == [Outcome.CLOSED]


async def test_on_close_runs_before_the_reader_hears_of_the_end(reading):
    probe = Probe([1])
    async with reading(probe.stream) as items:
        assert await items.collect() == [1]
        assert probe.outcomes == [Outcome.ENDED]
        await items.close()
    assert probe.outcomes == [Outcome.ENDED]


async def test_finalizers_that_raise_are_logged_and_the_connection_lives(serving, caplog):
    async def produce():
        try:
            yield 1
        finally:
            raise KeyError("in finally")

    source = agent_of(lambda: AgentStream.of(produce(), on_close=lambda outcome: 1 / 0))
    async with serving([source]) as client:
        async with client.get(source).items().with_window(1) as items:
            await items.pull()
        assert await client.get(source).ping() == "pong"
    assert [record.exc_info[0] for record in caplog.records] == [KeyError, ZeroDivisionError]


@on_asyncio_and_trio
@pytest.mark.parametrize("serving", ["socket"], indirect=True)
async def test_finalizers_that_never_return_get_the_grace_period(serving, caplog, anyio_backend, monkeypatch):
    if anyio_backend == "trio":  # One run of the real five seconds is enough.
        monkeypatch.setattr("agentstream.streams._job.GRACE", 0.05)

    async def produce():
        try:
            yield 1
        finally:
            await anyio.sleep_forever()

    source = agent_of(lambda: AgentStream.of(produce()))
    async with serving([source]) as client:
        async with client.get(source).items().with_window(1) as items:
            await items.pull()
        await AgentStream.of([], on_close=lambda outcome: anyio.sleep_forever()).close()
        assert await client.get(source).ping() == "pong"
    assert sorted(message.partition(" did not finish")[0] for message in caplog.messages) == [
        "a stream's on_close",
        "a stream's producer",
    ]


@pytest.mark.parametrize("ending", ["end", "close"])
async def test_a_generator_may_hold_scopes_across_yield(reading, ending, caplog):
    variable, seen = contextvars.ContextVar("variable"), []

    async def produce():
        token = variable.set(5)
        try:
            with anyio.fail_after(60):
                async with anyio.create_task_group() as group:
                    group.start_soon(anyio.sleep_forever)
                    yield variable.get()
                    yield variable.get()
                    group.cancel_scope.cancel()
        finally:
            variable.reset(token)
            seen.append("reset")

    async with reading(lambda: AgentStream.of(produce())) as items, items:
        assert await items.pull() == 5
        assert variable.get(None) is None
        if ending == "end":
            assert await items.collect() == [5]
    assert seen == ["reset"] and not caplog.records


async def test_a_generators_own_timeout_is_thrown_into_it(reading):
    expired, scope = anyio.Event(), []

    async def produce():
        with anyio.CancelScope() as own:
            scope.append(own)
            yield 1
            await anyio.sleep_forever()
        expired.set()
        yield 2

    async with reading(lambda: AgentStream.of(produce())) as items:
        assert await items.pull() == 1
        await settle()
        scope[0].cancel()
        await expired.wait()
        assert await items.collect() == [2]


async def test_a_failing_child_task_fails_the_stream_without_a_group(reading):
    async def refuse():
        raise CommandError("from the child", "FORBIDDEN")

    async def produce():
        async with anyio.create_task_group() as group:
            group.start_soon(refuse)
            await anyio.sleep_forever()
            yield 1

    async with reading(lambda: AgentStream.of(produce())) as items:
        with fails(CommandError, "FORBIDDEN"):
            await items.pull()


@on_asyncio
async def test_asyncios_own_scopes_work_across_yield(reading, caplog):
    async def produce():
        async with asyncio.timeout(60), asyncio.TaskGroup() as group:
            group.create_task(asyncio.sleep(60))
            yield 1

    async with reading(lambda: AgentStream.of(produce())) as items, items:
        assert await items.pull() == 1
    assert not caplog.records


async def test_a_thousand_timed_out_pulls_lose_nothing(reading):
    async def trickle():
        while timeouts < 1000:
            for _ in range(10):
                await anyio.lowlevel.checkpoint()
            made.append(len(made))
            yield made[-1]

    made, got, timeouts = [], [], 0
    async with reading(lambda: AgentStream.of(trickle())) as items:
        while END not in got[-1:]:
            with anyio.move_on_after(0) as scope:
                got.append(await items.pull())
            timeouts += scope.cancelled_caught
            if timeouts % 50 == 49:
                got.append(await items.pull())
    assert got[: got.index(END)] == made and timeouts >= 1000


async def test_break_frees_the_session(serving, caplog):
    probe = Probe()
    source = agent_of(probe.stream)
    async with serving([source]) as client:
        async for _ in client.get(source).items():
            break
        assert await client.get(source).ping() == "pong"
        assert probe.outcomes == [Outcome.CLOSED]
    assert not caplog.records


@pytest.mark.parametrize("raised", [KeyError, lambda: CommandError("no")], ids=["a bug", "a refusal"])
async def test_a_body_that_raises_lets_go_of_its_streams_at_once(serving, raised, monkeypatch):
    monkeypatch.setattr(logging.getLogger("agentstream"), "disabled", True)  # Captured records keep frames alive.
    upstream, local = Probe(), Probe()
    source = agent_of(upstream.stream)

    @agent
    class Relay:
        @stream
        async def items(self) -> AsyncIterator[int]:
            held = context().client.get(source).items()
            yield await held.pull()
            raise raised()

        async def first(self) -> int:
            held = local.stream()
            await held.pull()
            raise raised()

    gc.disable()
    try:
        async with serving([source, Relay]) as client:
            with pytest.raises((ProducerFailed, CommandError)):
                await client.get(Relay).items().collect()
            await upstream.closed_with(Outcome.CLOSED)
            with pytest.raises(InvocationFailed):
                await client.get(Relay).first()
            await local.closed_with(Outcome.CLOSED)
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", ["async", "plain"])
async def test_a_producer_that_never_awaits_lets_others_through(serving, kind):
    def plain():
        yield 1
        while True:
            yield 0

    probe, outcomes = Probe(plain()), []
    make = probe.stream if kind == "async" else lambda: AgentStream.of(plain(), on_close=outcomes.append)
    source = agent_of(lambda: make().filter(bool))  # Its items use no credit, so nothing ever holds it back.
    async with serving([source]) as client, client.get(source).items() as items:
        await items.pull()
        assert await client.manifest()
    assert probe.outcomes + outcomes == [Outcome.CLOSED]


async def test_a_producer_that_blocks_delays_no_item_by_more_than_a_step(serving):
    made = []

    async def produce():
        for number in range(5):
            time.sleep(0.02)
            made.append(number)
            yield number

    source = agent_of(lambda: AgentStream.of(produce()))
    async with serving([source]) as client:
        assert max([made[-1] - number async for number in client.get(source).items()]) <= 1
