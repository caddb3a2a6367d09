"""The five outcomes, as the reader and the producer's `on_close` see them, and errors across hops."""

import re
from collections.abc import AsyncIterator

import anyio
import pytest

from agentstream import (
    AgentStream,
    AgentStreamError,
    CommandError,
    Disconnected,
    InvocationFailed,
    Outcome,
    ProducerFailed,
    StreamClosed,
    agent,
    connect,
    context,
    serve,
    stream,
)
from tests.core.support import Probe, background, fails, network, over_a_socket, steady
from tests.support import eventually

pytestmark = pytest.mark.anyio


def source_of(*probes):
    @agent(concurrent=True)
    class Source:
        @stream
        async def items(self, hops: int = 0) -> AgentStream[int]:
            return context().client.get(Source).items(hops - 1) if hops else probes[0].stream()

        async def all(self) -> list[AgentStream[int]]:
            return [probe.stream() for probe in probes]

        async def total(self, values: AgentStream[int]) -> int:
            return sum(await values.collect())

    return Source


@pytest.mark.parametrize("hops", [0, 2])
@pytest.mark.parametrize(
    "items, then, kind, code, message, outcome",
    [
        ([1], KeyError("secret"), ProducerFailed, "INTERNAL", r"KeyError \(error id \w+\)$", Outcome.PRODUCER_FAILED),
        ([1, "2"], None, ProducerFailed, "INTERNAL", "items.*expected int, got str", Outcome.PRODUCER_FAILED),
        ([1], CommandError("no", "FORBIDDEN"), CommandError, "FORBIDDEN", "^no$", Outcome.INVOCATION_FAILED),
    ],
    ids=["raises", "misfit", "refuses"],
)
async def test_a_failure_comes_after_the_good_items(serving, hops, items, then, kind, code, message, outcome):
    probe = Probe(items, then=then)
    source = source_of(probe)
    async with serving([source]) as client:
        remote = client.get(source).items(hops)
        assert await remote.pull() == 1
        for _ in range(2):
            with fails(kind, code, message):
                await remote.pull()
        assert [remote.outcome] == probe.outcomes == [outcome]


@pytest.mark.parametrize("hops", [0, 2])
async def test_ended_and_closed(serving, hops):
    finite, endless = Probe([1]), Probe()
    async with serving([source := source_of(finite)]) as client:
        remote = client.get(source).items(hops)
        assert await remote.collect() == [1]
        assert [remote.outcome] == finite.outcomes == [Outcome.ENDED]
    async with serving([source := source_of(endless)]) as client:
        async with client.get(source).items(hops) as remote:
            await remote.pull()
        with fails(StreamClosed):
            await remote.pull()
        await endless.closed_with(remote.outcome)
        assert remote.outcome is Outcome.CLOSED


@pytest.mark.parametrize("raised", [KeyError(), CommandError("no")], ids=["raises", "refuses"])
async def test_siblings_of_a_failed_stream_go_on(serving, raised):
    source = source_of(Probe([], then=raised), Probe([1, 2]))
    async with serving([source]) as client:
        bad, good = await client.get(source).all()
        with pytest.raises(AgentStreamError):
            await bad.pull()
        assert await good.collect() == [1, 2]


async def test_a_failed_call_fails_all_its_streams(serving):
    given, made, gate = Probe(), [Probe([1], then="hang"), Probe()], anyio.Event()

    @agent
    class Fragile:
        async def start(self, values: AgentStream[int]) -> list[AgentStream[int]]:
            async def crash():
                await gate.wait()
                raise KeyError(values)

            context().spawn(crash)
            return [probe.stream() for probe in made]

    async with serving([Fragile]) as client:
        outputs = await client.get(Fragile).start(given.stream())
        assert await outputs[0].pull() == 1
        gate.set()
        for output in outputs:
            with fails(InvocationFailed, "INTERNAL", "a task of Fragile.start raised KeyError"):
                await output.pull()
        for probe in given, *made:
            await probe.closed_with(Outcome.INVOCATION_FAILED)


@over_a_socket
async def test_a_cut_connection_gives_what_arrived_and_then_disconnected(serving):
    made, given = Probe(range(3), then="hang"), Probe([], then="hang")
    source = source_of(made)
    async with serving([source]), network(serving.url) as net, connect(net.url) as client, background() as start:
        remote = client.get(source).items()
        assert await remote.pull() == 0
        waiting = await start(client.get(source).total(given.stream()))
        await steady(lambda: made.made, client)
        net.cut()
        with fails(Disconnected, "UNAVAILABLE"):
            await waiting.result()
        assert [await remote.pull(), await remote.pull()] == [1, 2]
        with fails(Disconnected):
            await remote.pull()
        assert remote.outcome is Outcome.DISCONNECTED
        await made.closed_with(Outcome.DISCONNECTED)
        await given.closed_with(Outcome.DISCONNECTED)
        assert await client.get(source).total(AgentStream.of([1, 2])) == 3  # It dials again.


@pytest.mark.parametrize("style", ["moves", "loops", "awaits"])
async def test_a_relay_that_loses_its_upstream_is_unavailable(serving, style):
    probe = Probe([1], then="hang")
    source = source_of(probe)

    @agent
    class Relay:
        @stream
        async def moves(self) -> AgentStream[int]:
            return context().client.get(source).items()

        @stream
        async def loops(self) -> AsyncIterator[int]:
            async for item in context().client.get(source).items():
                yield item

        async def awaits(self) -> list[int]:
            return await context().client.get(source).items().collect()

    async with (
        serve([source], port=0) as far,
        network(far.url) as net,
        serving([Relay], remotes={"Source": net.url}) as client,
        background() as start,
    ):
        call = getattr(client.get(Relay), style)()
        reading = await start(call if style == "awaits" else call.collect())
        await eventually(lambda: probe.made)
        net.cut()
        with fails(InvocationFailed, "UNAVAILABLE", "upstream"):
            await reading.result()


async def test_the_callers_own_exception_is_the_cause(serving):
    mine, seen = KeyError("secret"), []

    @agent
    class Reader:
        async def read(self, values: AgentStream[int]) -> None:
            try:
                await values.collect()
            except ProducerFailed as error:
                seen.append(error.message)
                raise

    async with serving([Reader]) as client:
        with fails(InvocationFailed, "INTERNAL", "KeyError") as caught:
            await client.get(Reader).read(Probe([1], then=mine).stream())
    assert caught.value.__cause__ is mine and mine.__traceback__ is not None
    assert "KeyError" in seen[0] and "secret" not in seen[0]


async def test_an_input_item_that_does_not_fit_names_its_path(serving):
    async with serving([source := source_of()]) as client:
        with fails(InvocationFailed, match=r"total\.values.*expected int, got str"):
            await client.get(source).total(AgentStream.of([1, "2"]))


@agent(concurrent=True)
class Faulty:
    async def crash(self, hops: int) -> None:
        if not hops:
            raise KeyError("secret")
        await context().client.get(Faulty).crash(hops - 1)

    async def refuse(self, hops: int, message: str) -> None:
        if not hops:
            raise CommandError(message + "\ud800", "CONFLICT")
        async with anyio.create_task_group() as group:
            group.start_soon(context().client.get(Faulty).refuse, hops - 1, message)

    async def misfit(self) -> list[str]:
        return ["a", "\ud800"]


@pytest.mark.parametrize("debug", [False, True])
async def test_an_exceptions_text_stays_in_the_log_under_its_id(serving, caplog, debug):
    async with serving([Faulty], debug=debug) as client:
        with fails(InvocationFailed, "INTERNAL", "Faulty.crash raised KeyError") as caught:
            await client.get(Faulty).crash(2)
    assert ("secret" in caught.value.message) == debug
    (record,) = caplog.records
    assert re.search(r"error id \w+", caught.value.message)[0] in record.getMessage()
    assert 'raise KeyError("secret")' in caplog.text


async def test_a_refusal_crosses_hops_and_task_groups_and_is_not_logged(serving, caplog):
    async with serving([Faulty]) as client:
        with fails(CommandError, "CONFLICT", r"^not now\?$"):
            await client.get(Faulty).refuse(3, "not now")
    assert not caplog.records


async def test_a_result_that_does_not_fit_names_its_path(serving):
    async with serving([Faulty]) as client:
        with fails(InvocationFailed, "INTERNAL", r"misfit.*\[1\].*surrogate"):
            await client.get(Faulty).misfit()


async def test_no_exception_group_leaves_serve_or_connect():
    with fails(CommandError):
        async with serve([Faulty], port=0) as server, connect(server.url) as client:
            await client.get(Faulty).refuse(0, "no")
