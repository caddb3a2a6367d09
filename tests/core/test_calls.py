"""What a call carries, how it is stopped, and calls by name."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

import anyio
import attrs
import pytest

from agentstream import (
    AgentStream,
    AgentStreamError,
    CommandError,
    InvalidValue,
    InvocationFailed,
    Outcome,
    ProducerFailed,
    StreamMoved,
    agent,
    command,
    context,
    serve,
    stream,
)
from tests.core.support import Probe, background, dead_port, fails
from tests.support import eventually

pytestmark = pytest.mark.anyio


@attrs.frozen
class Point:
    x: int
    y: int = 0


@agent("tools", concurrent=True)
class Tools:
    def __init__(self, name: str = "") -> None: ...

    async def metadata(self, inner: bool = False) -> dict[str, str]:
        return await context().client.get(Tools).metadata() if inner else dict(context().metadata)

    async def deadline(self, inner: float | None = None) -> datetime | None:
        return await context().client.with_timeout(inner).get(Tools).deadline() if inner else context().deadline

    @command("flip")
    def swapped(self, point: Point) -> Point:
        return Point(point.y, point.x)

    async def total(self, values: AgentStream[int]) -> int:
        return sum(await values.collect())

    @stream
    async def ids(self) -> AsyncIterator[str]:
        yield context().call_id

    @stream
    async def points(self, values: AgentStream[int]) -> AgentStream[Point]:
        return values.map(Point)


async def test_metadata_belongs_to_a_view_and_to_one_hop(serving):
    async with serving([Tools]) as client:
        view = client.with_metadata({"a": "1", "b": "2"}).with_metadata({"b": "\U0001f600"})
        assert await view.get(Tools).metadata() == {"a": "1", "b": "\U0001f600"}
        assert await view.get(Tools).metadata(inner=True) == await client.get(Tools).metadata() == {}
        for bad in {"a": 1}, {1: "a"}, {"a": "\ud800"}:
            with fails(InvalidValue, match="metadata"):
                client.with_metadata(bad)


async def test_both_sides_know_a_call_by_one_id(serving):
    async with serving([Tools]) as client:
        first, second = client.get(Tools).ids(), client.get(Tools).ids().map(str)
        assert await first.collect() == [first.call_id]
        assert await second.collect() == [second.call_id] != [first.call_id]


async def test_a_deadline_travels_down_and_only_gets_nearer(serving):
    async with serving([Tools]) as client:
        assert await client.with_timeout(5).with_timeout(None).get(Tools).deadline() is None
        for outer, inner in (600, None), (600, 6000), (6000, 600):
            left = await client.with_timeout(outer).get(Tools).deadline(inner) - datetime.now(UTC)
            assert timedelta(seconds=540) < left < timedelta(seconds=660)
        for bad in -1, float("nan"), float("inf"), "5":
            with pytest.raises(ValueError, match="timeout"):
                client.with_timeout(bad)


def chain(events):
    @agent(concurrent=True)
    class Chain:
        async def wait(self, hops: int) -> None:
            try:
                events.append(f"start {hops}")
                await (context().client.get(Chain).wait(hops - 1) if hops else anyio.sleep_forever())
            finally:
                await anyio.sleep(0.002)
                events.append(f"cleaned {hops}")

        @stream
        async def items(self) -> AsyncIterator[int]:
            yield 1
            await context().client.get(Chain).wait(1)

        async def drain(self, values: AgentStream[int]) -> None:
            await self.read(values).collect()

        @stream
        async def read(self, values: AgentStream[int]) -> AsyncIterator[int]:
            try:
                async for value in values:
                    events.append("read")
                    yield value
            finally:
                await anyio.sleep(0.002)
                events.append("cleaned")

    return Chain


@pytest.mark.parametrize("how", ["cancel", "close"])
async def test_stopping_a_call_stops_the_calls_that_it_made(serving, how, caplog):
    events = []
    async with serving([cls := chain(events)]) as client, background() as start:
        items = client.get(cls).items()
        call = await start(client.get(cls).wait(1) if how == "cancel" else items.collect())
        await eventually(lambda: "start 0" in events)
        await call.cancel()
        await items.close()
    assert sorted(events) == ["cleaned 0", "cleaned 1", "start 0", "start 1"] and not caplog.records


@pytest.mark.parametrize("method", ["drain", "read"])
async def test_a_reader_of_an_input_cleans_up_when_its_call_is_stopped(serving, method, caplog):
    events, given = [], Probe([1], then="hang")
    async with serving([cls := chain(events)]) as client, background() as start:
        call = getattr(client.get(cls), method)(given.stream())
        running = await start(call if method == "drain" else call.collect())
        await eventually(lambda: events)
        await running.cancel()
        del call, running
        await given.closed_with(Outcome.INVOCATION_FAILED if method == "drain" else Outcome.CLOSED)
    assert events == ["read", "cleaned"] and not caplog.records


async def test_a_timeout_covers_the_whole_call(serving, caplog):
    events, given = [], Probe([], then="hang")
    async with serving([cls := chain(events), Tools]) as client:
        for seconds in 0, 0.02:
            with fails(InvocationFailed, "TIMEOUT", "Chain.wait passed its deadline"):
                await client.with_timeout(seconds).get(cls).wait(2)
        points = client.with_timeout(0.02).get(Tools).points(given.stream())
        with fails(InvocationFailed, "TIMEOUT"):
            await points.pull()
        await given.closed_with(points.outcome)
        assert points.outcome is Outcome.INVOCATION_FAILED
    assert sum("start" in event for event in events) * 2 == len(events) and not caplog.records


async def test_a_spawned_task_lives_as_long_as_the_call(serving):
    events, contexts = [], []

    @agent
    class Spawner:
        async def start(self) -> AgentStream[str]:
            writer, items = AgentStream.channel()

            async def task(word):
                try:
                    await writer.send(word + context().session)
                    await anyio.sleep_forever()
                finally:
                    await anyio.lowlevel.checkpoint()
                    events.append("cleaned")

            contexts.append(context())
            context().spawn(task, "in ")
            return items

    async with serving([Spawner]) as client, await client.get(Spawner).start() as items:
        assert (await items.pull(), events) == ("in Spawner()", [])
    assert events == ["cleaned"]
    with fails(AgentStreamError, match="is over"):
        contexts[0].spawn(anyio.sleep, 0)


async def test_a_spawned_task_that_refuses_fails_the_call(serving):
    @agent
    class Spawner:
        async def start(self) -> None:
            async def task():
                raise CommandError("no", "FORBIDDEN")

            context().spawn(task)
            await anyio.sleep_forever()

    async with serving([Spawner]) as client:
        with fails(CommandError, "FORBIDDEN"):
            await client.get(Spawner).start()


async def test_calls_by_name_take_their_types_from_the_server(serving):
    async with serving([Tools]) as client:
        call = client.for_agent("tools", "a").call
        assert await call("flip").invoke({"x": 1}) == {"x": 0, "y": 1}
        assert await call("flip").invoke(Point(1, 2), reply=Point) == Point(2, 1)
        assert await call("total").invoke(AgentStream.of([1, 2])) == 3
        assert await call("points").stream(AgentStream.of([1])).collect() == [{"x": 1, "y": 0}]
        assert await call("points").stream(AgentStream.of([1]), item=Point).collect() == [Point(1)]
        with fails(InvalidValue, match=r"point\.x: expected int, got str"):
            await call("flip").invoke({"x": "1"})
        with fails(InvocationFailed, match="expected str"):
            await call("flip").invoke({"x": 1}, reply=str)
        with fails(ProducerFailed, match="expected int"):
            await call("ids").stream(item=int).collect()
        with fails(CommandError, "BAD_REQUEST", "too many arguments"):
            await call("ids").stream(1).collect()


@pytest.mark.parametrize(
    "name, method, streams, code, message",
    [
        ("Tools", "total", False, "NOT_FOUND", "Did you mean 'tools'"),
        ("tools", "totl", False, "NOT_FOUND", "Did you mean 'total'"),
        ("tools", "totl", True, "NOT_FOUND", "Did you mean 'total'"),
        ("tools", "total", True, "BAD_REQUEST", "await it"),
        ("tools", "points", False, "BAD_REQUEST", "iterate it"),
    ],
)
async def test_a_refused_call_by_name_closes_its_inputs(serving, name, method, streams, code, message):
    probe = Probe()
    async with serving([Tools]) as client:
        call, given = client.for_agent(name).call(method), probe.stream()
        with fails(CommandError, code, message):
            await (call.stream(given).pull() if streams else call.invoke(given))
        await eventually(lambda: probe.outcomes)


async def test_a_lazy_call_by_name_takes_its_streams_at_once(serving):
    probe = Probe()
    async with serving([Tools]) as client:
        given = probe.stream()
        async with client.for_agent("tools").call("points").stream(given):
            with fails(StreamMoved, match="tools.points"):
                await given.pull()
        assert probe.outcomes == [Outcome.CLOSED]


async def test_the_server_checks_a_call_from_another_version(serving):
    @agent("tools")
    class Other:
        async def flip(self, point: str) -> None: ...
        async def metadata(self, unknown: AgentStream[int]) -> None: ...
        async def total(self, values: AgentStream[str]) -> None: ...
        async def gone(self, values: AgentStream[int]) -> None: ...

    unknown, refused = Probe(), Probe()
    async with serving([Tools]) as client:
        other = client.get(Other)
        with fails(CommandError, "BAD_REQUEST", r"flip\.point: expected"):
            await other.flip("a")
        with fails(CommandError, "BAD_REQUEST", "unknown"):
            await other.metadata(unknown.stream())
        with fails(InvocationFailed, match=r"total\.values.*expected int, got str"):
            await other.total(AgentStream.of(["1"]))
        with fails(CommandError, "NOT_FOUND", "There are: deadline, flip"):
            await other.gone(refused.stream())
        await eventually(lambda: unknown.outcomes and refused.outcomes)
        with pytest.raises(AttributeError, match="Did you mean 'flip'"):
            other.flop()


@agent
class Front:
    async def ask(self) -> tuple[Point, int]:
        client = context().client
        by_name = await client.for_agent("tools").call("total").invoke(AgentStream.of([1, 2]))
        return await client.get(Tools).swapped(Point(1)), by_name

    async def misuse(self) -> str:
        with pytest.raises(InvalidValue) as caught:
            await context().client.get(Tools).swapped(Point(True))
        return caught.value.message


async def test_a_call_inside_the_process_is_checked_too(serving):
    async with serving([Front, Tools]) as client:
        assert "point.x: expected int, got bool" in await client.get(Front).misuse()


async def test_remotes_say_where_another_services_agents_are(serving):
    async with serve([Tools], port=0) as far, serving([Front], remotes={"tools": far.url}) as client:
        assert await client.get(Front).ask() == (Point(0, 1), 3)


async def test_a_remote_that_is_down_fails_only_the_calls_that_need_it(serving):
    with dead_port() as port:
        async with serving([Front], remotes={"tools": f"ws://127.0.0.1:{port}"}) as client:
            with fails(InvocationFailed, "UNAVAILABLE", f"127.0.0.1:{port}"):
                await client.get(Front).ask()
            assert await client.get(Front).misuse()
