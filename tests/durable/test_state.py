from collections.abc import AsyncIterator
from datetime import datetime, timedelta

import anyio
import attrs
import pytest

from agentstream import AgentStream, App, Limits, agent, command, context, stream
from examples.account import Account
from examples.order import Order
from tests.durable.agents import ALL, Ledger, Retrier, Teller, world
from tests.durable.support import refused, until_state
from tests.support import eventually

pytestmark = pytest.mark.anyio


def keeper(kind, first):
    @agent("Keeper")
    class Keeper:
        state: kind = first

        async def show(self) -> str:
            return repr(self.state)

    return Keeper


@agent
class Tally:
    state: int = 0

    @stream
    async def count(self) -> AsyncIterator[int]:
        for _ in range(3):
            self.state += 1
            yield self.state

    async def later(self) -> AgentStream[int]:
        return AgentStream.of([1]).map(lambda value: setattr(self, "state", value) or value)


async def test_a_failed_turn_goes_back_to_its_last_save(serving, store):
    async with serving(ALL, store=store, limits=Limits(max_idle_sessions=1)) as client:
        await refused("BAD_REQUEST", client.get(Ledger).spoil())
        assert await client.get(Ledger).read() == [1]
        await client.get(Ledger, "other").add(5)
        assert await client.get(Ledger).read() == [1]
        await client.delete(Ledger, "other")
    async with serving(ALL, store=store) as client:
        assert [await client.get(Ledger, name).read() for name in ("", "other")] == [[1], []]


@pytest.mark.parametrize("durable", [False, True])
async def test_only_a_whole_turn_changes_state(serving, durable):
    async with serving([Tally]) as client:
        tally = (client.durable() if durable else client).get(Tally)
        async with tally.count().with_window(1) as items:
            assert await items.pull() == 1
        assert await tally.count().collect() == [1, 2, 3]
        await refused("INTERNAL", (await tally.later()).collect(), "outside a turn")
        assert await tally.count().collect() == [4, 5, 6]


async def test_state_may_grow_and_is_kept_when_it_does_not_fit(serving, store):
    old = attrs.make_class("S", {"a": attrs.field(type=int)})
    new = attrs.make_class("S", {"a": attrs.field(type=int), "b": attrs.field(type=int, default=2)})

    async def show(cls):
        async with serving([cls], store=store) as client:
            return await client.get(cls).show()

    assert await show(keeper(old, old(1))) == "S(a=1)"
    await refused("INTERNAL", show(keeper(str, "")), "no longer fits")
    assert await show(keeper(new, new(9))) == "S(a=1, b=2)"


@pytest.mark.parametrize("max_calls", [8, 9999])
async def test_triggers_keep_their_order(serving, max_calls):
    async with serving(ALL, limits=Limits(max_calls=max_calls)) as client:
        blockers = [await client.trigger(client.get(Teller).wait) for _ in range(5)]
        assert await client.durable().get(Ledger).read() == []
        for i in range(100):
            last = await client.trigger(client.get(Ledger).add, i)
            if i == 30:
                world.gate.set()
        await client.attach(last)
        assert await client.get(Ledger).read() == list(range(100))
        assert await client.attach(blockers[-1]) == 7


async def test_a_trigger_that_calls_its_maker_back_is_no_cycle(serving):
    @agent
    class Echo:
        async def begin(self) -> str:
            return await context().client.trigger(context().client.get(Echo).end)

        async def end(self) -> int:
            return 1

    async with serving([Echo]) as client:
        assert await client.attach(await client.get(Echo).begin()) == 1


async def test_schedules_outlive_restarts_and_other_apps(serving, store):
    async with serving(ALL, store=store) as client:
        add = client.get(Ledger).add
        dropped = await client.schedule(timedelta(days=1), add, 2)
        assert (await client.status(dropped)).state == "scheduled"
        await client.cancel(dropped)
        for when in (datetime(2030, 1, 1), timedelta.max, 5):
            await refused("BAD_REQUEST", client.schedule(when, add, 3), "scheduled time")
        await refused("BAD_REQUEST", client.trigger(client.get(Teller).count, 1), "has a stream")
        kept = await client.schedule(timedelta(seconds=0.3), add, 1)
    async with serving([Teller], store=store):
        await anyio.sleep(0.4)
    async with serving(ALL, store=store) as client:
        await until_state(client, kept, "succeeded")
        await refused("CANCELLED", client.attach(dropped))
        assert await client.get(Ledger).read() == [1]


async def test_a_workflow_keeps_to_its_path_after_a_restart(serving, store):
    async with App(ALL, store=store, limits=Limits(shutdown_grace=0)).running() as client:
        call_id = await client.trigger(client.get(Retrier).run)
        await eventually(lambda: "wait" in world.ran)
    world.gate.set()
    async with serving(ALL, store=store) as client:
        assert await client.attach(call_id) == ["slow", "paid"]
    assert world.ran == ["pay 0", "pay 1", "wait", "wait", "tidy"]


async def test_only_agents_stream(serving):
    async with serving(ALL) as client:
        for name, method in (("Ledger", "read"), ("Retrier", "run")):
            for view in (client, client.durable()):
                await refused("BAD_REQUEST", view.for_agent(name).call(method).stream().collect())


async def test_the_examples(serving):
    async with serving([Account, Order]) as client:
        account, order = client.get(Account, "ann"), client.durable("o1").get(Order, 1)
        await refused("BAD_REQUEST", account.change(-1), "too low")
        assert await account.change(5) == 5
        placed = await order.place("tea", 300)
        assert placed[0] == "receipt-o1-300"
        assert await order.place("tea", 300) == placed


@agent
class Holder:
    state: int = 0

    @command(hold=True)
    async def pair(self) -> list[AgentStream[int]]:
        def add(value):
            self.state += value
            return value

        return [AgentStream.of([1, 2]).map(add), AgentStream.of([4]).map(add)]

    async def read(self) -> int:
        return self.state


async def test_a_held_turn_is_saved_with_its_last_stream(serving):
    async with serving([Holder]) as client:
        first, second = await client.durable("a").get(Holder).pair()
        assert sorted(await AgentStream.merge(first, second).collect()) == [1, 2, 4]
        assert (await client.status("a")).state == "succeeded"
        first, second = await client.durable().get(Holder).pair()
        await first.close()
        assert await second.collect() == [4]
        assert await client.get(Holder).read() == 7
