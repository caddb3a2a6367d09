from contextlib import asynccontextmanager, contextmanager, suppress
from time import monotonic

import anyio
import pytest

from agentstream import (
    AgentStream,
    AgentStreamError,
    App,
    CommandError,
    ErrorCode,
    InvocationFailed,
    Limits,
    Outcome,
    connect,
    serve,
    sync,
)
from tests.core.support import background, fails, network, on_asyncio_and_trio, once, over_a_socket
from tests.observe.agents import TENANT, Lab, auth
from tests.support import eventually

pytestmark = pytest.mark.anyio
both_kinds = pytest.mark.parametrize("durable", [False, True], ids=["ordinary", "durable"])


class Recorder:
    def __init__(self):
        self.entered, self.left, self.errors = [], [], []

    @contextmanager
    def __call__(self, call):
        self.entered.append(call)
        try:
            yield
        except AgentStreamError as error:
            self.errors.append(error)
            raise
        finally:
            self.left.append(call)

    async def over(self, count=1):
        await eventually(lambda: len(self.left) >= count, "the end of the middleware")
        assert len(self.left) == count
        return self.left[-1]


def view(client, durable, *middleware):
    return (client.durable() if durable else client).with_middleware(*middleware)


@on_asyncio_and_trio
@both_kinds
async def test_it_lasts_as_long_as_the_streams_on_both_sides(serving, durable):
    near, far = Recorder(), Recorder()
    async with serving([Lab], middleware=[far]) as client:
        writer, values = AgentStream.channel(1)
        doubled = await view(client, durable, near).get(Lab, "a").doubled(values)
        await writer.send(4)
        assert await doubled.pull() == 8
        assert (len(near.entered), len(far.entered), near.left, far.left) == (1, 1, [], [])
        writer.end()
        assert await doubled.collect() == []
        made, served = await near.over(), await far.over()
    assert (made.side, made.agent, made.method, made.session) == ("client", "Lab", "doubled", None)
    assert (served.side, served.agent, served.method, served.session) == ("server", "Lab", "doubled", 'Lab(name="a")')
    assert made.outcome is served.outcome is Outcome.ENDED
    assert made.call_id == served.call_id is not None


async def _close_early(lab):
    async with lab.count() as numbers:
        await numbers.pull()


@once
@both_kinds
@pytest.mark.parametrize(
    ("use", "outcome", "code"),
    [
        (lambda lab: lab.metadata(), Outcome.ENDED, None),
        (lambda lab: lab.tenant().collect(), Outcome.ENDED, None),
        (_close_early, Outcome.CLOSED, None),
        (lambda lab: lab.refuse(), Outcome.INVOCATION_FAILED, "FORBIDDEN"),
        (lambda lab: lab.crash(), Outcome.INVOCATION_FAILED, "INTERNAL"),
        (lambda lab: lab.breaks().collect(), Outcome.PRODUCER_FAILED, "INTERNAL"),
    ],
)
async def test_both_sides_see_the_outcome(serving, durable, use, outcome, code):
    near, far = Recorder(), Recorder()
    async with serving([Lab], middleware=[far]) as client:
        with suppress(AgentStreamError):
            await use(view(client, durable, near).get(Lab))
        for side in near, far:
            assert (await side.over()).outcome is outcome
            assert [error.code for error in side.errors] == ([code] if code else [])
            assert "secret" not in str([error.message for error in side.errors])


@once
async def test_a_cancelled_call_ends_it(serving):
    near, far = Recorder(), Recorder()
    async with serving([Lab], middleware=[far]) as client, background() as start:
        call = await start(client.with_middleware(near).get(Lab).hang())
        await eventually(lambda: far.entered)
        await call.cancel()
        for side in near, far:
            await side.over()
            assert side.errors[0].code is ErrorCode.CANCELLED


async def test_a_lost_connection_ends_it():
    near, far = Recorder(), Recorder()
    async with (
        serve(App([Lab], middleware=[far]), port=0) as server,
        network(server.url) as relay,
        connect(relay.url) as client,
        client.with_middleware(near).get(Lab).count() as numbers,
    ):
        await numbers.pull()
        relay.cut()
        with suppress(AgentStreamError):
            await numbers.collect()
        assert (await near.over()).outcome is (await far.over()).outcome is Outcome.DISCONNECTED


@once
async def test_the_first_is_outermost_and_metadata_flows_inward(serving):
    order = []

    def adding(name):
        @contextmanager
        def middleware(call):
            call.metadata["path"] += name
            yield
            order.append(name)

        return middleware

    async with serving([Lab], middleware=[adding("d"), adding("e")]) as client:
        client = client.with_metadata({"path": "/"}).with_middleware(adding("a"), adding("b"))
        for _ in range(2):
            assert await client.with_middleware(adding("c")).get(Lab).metadata() == {"path": "/abcde"}
    assert [each for each in order if each in "abc"] == [*"cbacba"]
    assert [each for each in order if each in "de"] == [*"eded"]


@on_asyncio_and_trio
async def test_a_context_variable_reaches_the_method_and_no_other_call(serving):
    @contextmanager
    def tenancy(call):
        token = TENANT.set(call.metadata["tenant"]) if "tenant" in call.metadata else None
        yield
        if token:
            TENANT.reset(token)
            resets.append(TENANT.get())

    resets = []
    async with serving([Lab], middleware=[tenancy]) as client:
        assert await client.with_metadata({"tenant": "acme"}).get(Lab).tenant().collect() == ["acme"]
        assert await client.get(Lab).tenant().collect() == ["none"]
    assert resets == ["none"]


@contextmanager
def refusing(call):
    raise CommandError("no", ErrorCode.FORBIDDEN)
    yield


@contextmanager
def crashing(call):
    raise KeyError("a secret")
    yield


@contextmanager
def spoiling(call):
    call.metadata["number"] = 1
    yield


@once
@both_kinds
@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize(
    ("middleware", "kind", "code"),
    [
        (refusing, CommandError, "FORBIDDEN"),
        (crashing, InvocationFailed, "INTERNAL"),
        (spoiling, InvocationFailed, "INTERNAL"),
        (lambda call: None, InvocationFailed, "INTERNAL"),
    ],
)
async def test_an_exception_on_the_way_in_fails_the_call(serving, durable, side, middleware, kind, code):
    outer, closed = Recorder(), []
    async with serving([Lab], middleware=[outer, middleware] if side == "server" else []) as client:
        lab = view(client, durable, *([outer, middleware] if side == "client" else [])).get(Lab)
        with fails(kind, code) as caught:
            await lab.doubled(AgentStream.of([1], on_close=closed.append))
        with fails(kind, code):
            await lab.count().pull()
        await outer.over(2)
        await eventually(lambda: closed)
    assert [error.code for error in outer.errors] == [code, code]
    assert "secret" not in caught.value.message


@once
async def test_what_happens_on_the_way_out_changes_nothing(serving, caplog):
    @contextmanager
    def clumsy(call):
        with suppress(AgentStreamError):
            yield
        raise KeyError

    outer = Recorder()
    async with serving([Lab], middleware=[outer, clumsy]) as client:
        lab = client.with_middleware(clumsy).get(Lab)
        assert await lab.metadata() == {}
        with fails(CommandError, "FORBIDDEN"):
            await lab.refuse()
        await outer.over(2)
    assert [error.code for error in outer.errors] == ["FORBIDDEN"]
    assert sum("middleware failed after Lab." in each.getMessage() for each in caplog.records) == 4


@over_a_socket
async def test_an_apps_middleware_sees_the_calls_that_its_agents_make(serving):
    seen = Recorder()
    async with serving([Lab], middleware=[seen], auth=auth, token="ada") as client:
        await client.manifest()
        await client.get(Lab).relay()
    assert [(call.side, call.method, call.principal and call.principal.name) for call in seen.entered] == [
        ("server", "relay", "ada"),
        ("client", "metadata", None),
        ("server", "metadata", "ada"),
    ]


@once
async def test_a_stream_that_is_never_pulled_is_no_call(serving):
    seen = Recorder()
    async with serving([Lab], middleware=[seen]) as client:
        await client.with_middleware(seen).get(Lab).count().close()
    assert seen.entered == seen.left == []


@on_asyncio_and_trio
async def test_a_dropped_handle_still_closes_its_call(serving):
    near, far = Recorder(), Recorder()
    async with serving([Lab], middleware=[far]) as client:
        async for _ in client.with_middleware(near).get(Lab).count():
            break
        assert (await near.over()).outcome is (await far.over()).outcome is Outcome.CLOSED


@once
async def test_a_call_that_times_out_in_the_queue_reports_its_wait(serving):
    seen = Recorder()
    limits = Limits(queue_timeout=0.02)
    async with serving([Lab], middleware=[seen], limits=limits) as client, client.get(Lab).count() as numbers:
        await numbers.pull()
        with fails(CommandError, "TIMEOUT"):
            await client.get(Lab).metadata()
        assert (await seen.over()).queued > 0


@once
async def test_calls_by_name_and_triggers_have_it(serving):
    near, far = Recorder(), Recorder()
    async with serving([Lab], middleware=[far]) as client:
        watched = client.with_middleware(near)
        await watched.for_agent("Lab").call("tenant").stream().collect()
        call_id = await watched.trigger(client.get(Lab).metadata)
        assert (await near.over(2)).call_id == (await far.over(2)).call_id == call_id


async def test_the_blocking_client_has_it():
    def call(url):
        with sync.connect(url) as client:
            return client.with_middleware(seen).for_agent("Lab").call("metadata").invoke()

    seen = Recorder()
    async with serve([Lab], port=0) as server:
        assert await anyio.to_thread.run_sync(call, server.url) == {}
    assert [call.outcome for call in seen.left] == [Outcome.ENDED]


@once
@both_kinds
async def test_time_in_the_queue_and_time_without_credit_are_told_apart(serving, durable):
    seen = Recorder()
    async with serving([Lab], middleware=[seen]) as client, background() as start:
        lab, began = view(client, durable).get(Lab), monotonic()
        numbers = lab.count().with_window(1)
        await numbers.pull()
        waiting = await start(lab.tenant().collect())
        await eventually(lambda: len(seen.entered) == 2)
        await anyio.sleep(0.03)  # The time to be measured: once before more credit comes, and once before the close.
        await numbers.pull()
        await anyio.sleep(0.03)
        await numbers.close()
        await waiting.result()
        await seen.over(2)
    (holder, waiter), most = seen.entered, monotonic() - began
    assert holder.queued == 0 and 0.05 < holder.stalled < most
    assert waiter.stalled < 0.05 < waiter.queued < most


def test_what_is_no_middleware_is_refused_at_once():
    @asynccontextmanager
    async def awaiting(call):
        yield

    def bare(call):
        yield

    for middleware, words in (([awaiting], "awaiting is async"), ([bare], "@contextmanager"), ([3], "int is not")):
        with pytest.raises(TypeError, match=words):
            App([Lab], middleware=middleware)
    with pytest.raises(TypeError, match=r"write \[refusing\]"):
        App([Lab], middleware=refusing)
