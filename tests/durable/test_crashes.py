import itertools
import random

import anyio
import pytest

from agentstream import Disconnected, InvocationFailed, Limits, connect
from tests.durable import agents
from tests.durable.agents import Ledger, Marker, Teller
from tests.support import eventually, server_process

pytestmark = pytest.mark.anyio
KILLS, STEPS = 4, 150


async def test_kill_9_loses_nothing_that_was_acknowledged(store, tmp_path):
    chance, numbers, marks = random.Random(9), itertools.count(), tmp_path / "marks"
    acknowledged, read, call_ids = {"calls": [], "triggers": []}, {}, []

    async def change(client, name):
        add = client.get(Ledger, name).add
        with pytest.raises(Disconnected):
            for number in numbers:
                await add(number) if name == "calls" else call_ids.append(await client.trigger(add, number))
                acknowledged[name].append(number)

    async def follow(items, got):
        with pytest.raises(Disconnected):
            async for item in items:
                got.append(item)

    for life in range(KILLS):
        with server_process(agents.__file__, "--store", store) as server:
            async with connect(server.url, limits=Limits(reconnect_for=0, window_items=16)) as client:
                await client.durable("flow").trigger(client.get(Marker, str(marks)).run, STEPS)
                before = len(call_ids)
                async with anyio.create_task_group() as tasks:
                    got = read[f"stream {life}"] = []
                    tasks.start_soon(follow, client.durable(f"stream {life}").get(Teller).count(-1), got)
                    for name in acknowledged:
                        tasks.start_soon(change, client, name)
                    await eventually(lambda got=got, before=before: got and len(call_ids) > before)
                    await anyio.sleep(chance.uniform(0, 0.2))
                    server.kill()

    with server_process(agents.__file__, "--store", store) as server:
        async with connect(server.url) as client:
            await client.attach(call_ids[-1])
            for name, promised in acknowledged.items():
                kept = await client.get(Ledger, name).read()
                assert kept == sorted(set(kept))
                assert promised and set(promised) <= set(kept)
            assert await client.attach("flow") == sum(range(STEPS))
            for call_id, got in read.items():
                again = []
                with pytest.raises(InvocationFailed, match="the server stopped") as caught:
                    async for item in await client.attach(call_id):
                        again.append(item)
                assert caught.value.code == "UNAVAILABLE"
                assert again == list(range(len(again))) and again[: len(got)] == got
    ran = list(map(int, marks.read_text().split()))
    # Only the step that a kill cut short may be there twice.
    assert ran == sorted(ran) and set(ran) == set(range(STEPS)) and len(ran) <= STEPS + KILLS
