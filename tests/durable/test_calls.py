import anyio
import pytest

from agentstream import AgentStream, AgentStreamError, Disconnected, Limits, Principal, connect
from tests.durable.agents import ALL, Teller, world
from tests.durable.support import proxy, refused, until_state
from tests.support import eventually

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_one_id_is_one_run(serving):
    async with serving(ALL) as client:
        teller = client.durable("a").get(Teller)
        assert await teller.count(5).collect() == await teller.count(5).collect() == [0, 1, 2, 3, 4]
        assert await (await client.attach("a")).skip(3).collect() == [3, 4]
        await refused("CONFLICT", teller.count(6).collect())
        assert world.ran == ["count", "over"]
        assert [(each.call_id, each.state) for each in await client.calls()] == [("a", "succeeded")]


async def test_the_newest_reader_takes_over(serving):
    async with serving(ALL) as client:
        older = client.durable("a").get(Teller).count(5000)
        assert await older.pull() == 0
        newer = await client.attach("a")
        await refused("CONFLICT", older.collect())
        await older.close()
        assert await newer.collect() == list(range(5000))


@pytest.mark.parametrize("how", ["detach", "takeover"])
async def test_streams_in_unsent_items_outlive_their_reader(serving, how):
    async with serving(ALL, limits=Limits(window_bytes=2048)) as client:
        rows = client.durable("a").get(Teller).rows(20)
        assert await (await rows.pull()).collect() == [0] * 3
        if how == "detach":
            await rows.detach()
        assert [await row.collect() async for row in await client.attach("a")] == [[i] * 3 for i in range(20)]
        await rows.close()


@pytest.mark.parametrize("how", ["close", "cancel", "expiry"])
async def test_the_work_stops(serving, how):
    limits = Limits(max_journal_bytes=9999, resume_window=0.3 if how == "expiry" else 99)
    async with serving(ALL, limits=limits) as client:
        items = client.durable("a").get(Teller).count(-1)
        await items.pull()
        await (items.close() if how == "close" else items.detach())
        if how == "cancel":
            await client.cancel("a")
        await eventually(lambda: "over" in world.ran)
        if how != "expiry":
            await until_state(client, "a", "cancelled")
            await refused("CANCELLED", (await client.attach("a")).collect())


async def test_a_stream_closed_in_the_queue_never_runs(serving):
    async with serving(ALL) as client:
        await client.trigger(client.get(Teller).wait)
        items = client.durable("a").get(Teller).eager()
        with anyio.move_on_after(0.05):
            await items.pull()
        await items.close()
        await until_state(client, "a", "cancelled")
        world.gate.set()
        await client.get(Teller).wait()
        assert world.ran == ["wait", "wait"]


async def test_a_full_journal_holds_the_producer_and_keeps_what_is_unread(serving):
    """Scheduling decides how many numbers share a stored row, so one takes from about 4 bytes to under 70."""
    async with serving(ALL, limits=Limits(max_journal_bytes=200_000)) as client:
        items = client.durable("a").get(Teller).count(120_000)
        for i in range(300):
            assert await items.pull() == i
        await items.detach()
        await eventually(lambda: world.made > 200_000 // 70)  # Well past the credit that its reader gave.
        await anyio.sleep(0.2)  # Time to run on, if it would.
        assert world.made < 100_000
        assert await (await client.attach("a")).skip(300).collect() == list(range(300, 120_000))
        await refused("NOT_FOUND", (await client.attach("a")).collect(), "trimmed")


async def test_inputs_fail_when_their_sender_has_left(serving):
    async with serving(ALL) as client:
        writer, rows = AgentStream.channel()
        async with connect(serving.url) as other:
            await other.durable("a").get(Teller).doubled(rows).detach()
        await refused("UNAVAILABLE", (await client.attach("a")).collect())
        with pytest.raises(AgentStreamError):
            await writer.send(AgentStream.of([]))


async def test_unknown_expired_and_foreign_ids_are_not_found(serving):
    async def auth(headers):
        return Principal(headers["authorization"])

    async with serving(ALL, auth=auth, token="ann") as ann, connect(serving.url, token="bob") as bob:
        await ann.durable("a").get(Teller).count(1).collect()
        for ask in (bob.attach, bob.status, bob.cancel):
            await refused("NOT_FOUND", ask("a"))
            await refused("NOT_FOUND", ask("unknown"))
        assert await bob.calls() == []
    async with serving(ALL, limits=Limits(resume_window=0.2)) as client:
        await client.durable("a").get(Teller).count(1).collect()
        await anyio.sleep(0.25)
        await refused("NOT_FOUND", client.attach("a"))
    assert world.ran.count("count") == 2


async def test_the_client_gives_up_after_reconnect_for(serving):
    async with serving(ALL, limits=Limits(max_journal_bytes=9999)) as direct, proxy(serving.url) as link:
        async with connect(link.url, limits=Limits(reconnect_for=0.1)) as client:
            items = client.durable("a").get(Teller).count(-1)
            await items.pull()
            link.budget = lambda: 0
            link.cut()
            with pytest.raises(Disconnected, match="reconnect_for"):
                await items.collect()
        await direct.cancel("a")
