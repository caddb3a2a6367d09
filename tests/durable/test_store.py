"""What every backend must do. To test another, add it to `url`."""

import pytest

from agentstream import store as s
from tests.durable.support import refused

pytestmark = pytest.mark.anyio
KEY = s.CallKey("ann", "a")


@pytest.fixture(params=["memory", "sqlite", "postgresql"])
def url(request, store):
    return {"memory": "memory:", "sqlite": store}.get(request.param) or request.getfixturevalue("database")


@pytest.fixture
async def backend(url):
    opened = s.store_at(url)
    await opened.open(needed=True)
    if isinstance(opened, s.SharedStore):
        await opened.join(None, 600)
        opened.serving = (await opened.claim(["a", "b", "before", "A()"]))[0]
    yield opened
    await opened.close()


def call(id="a", state="queued", due=None, agent="A"):
    key = s.CallKey("ann", id)
    return s.AddCall(s.CallRecord(key, agent, b"i", "A()", "m", True, b"x", 0, "f", "{}", "r", state, 1, due))


def items(ordinal, seq, children=0):
    return s.AppendItems(KEY, ordinal, s.Items(seq, [b"%d" % seq], 1, children), 10)


async def test_state_and_history(backend):
    await backend.commit(s.SaveState("a", b"1"), s.SaveState("a", b"2"), s.SaveState("b", b"3"))
    await backend.commit(*(s.AppendHistory("a", b"%d" % i) for i in range(4)), s.ClearHistory("a", keep=3))
    assert await backend.state("a") == b"2"
    assert (await backend.history("a"), await backend.history("a", 1)) == ([b"1", b"2", b"3"], [b"3"])
    await backend.commit(s.DeleteSession("a"))
    assert (await backend.state("a"), await backend.history("a"), await backend.state("b")) == (None, [], b"3")


async def test_a_write_is_whole_and_fails_alone(backend):
    outcomes = []
    backend.write([s.SaveState("before", b"1")], outcomes.append)
    await refused("UNAVAILABLE", backend.commit(s.SaveState("a", b"1"), items(0, 0)))  # Of no call.
    assert (outcomes, await backend.state("before"), await backend.state("a")) == ([None], b"1", None)


async def test_the_life_of_a_call(backend):
    await backend.commit(call("b"), call(), s.StartCall(KEY), s.SaveStep(KEY, "s", 0, s.Step(True, b"e")))
    assert await backend.call(s.CallKey("ann", "b")) == call("b").record
    assert [each.key.id for each in await backend.interrupted(["A"])] == ["a", "b"]
    assert await backend.steps(KEY) == {("s", 0): (True, b"e")}
    await backend.commit(s.FinishCall(KEY, "succeeded", None, 5), s.FinishCall(KEY, "failed", (1, "X", ""), 6))
    assert [each.state for each in await backend.calls("ann", "", 9, 5)] == ["succeeded", "queued"]
    await backend.forget(6, {KEY})
    assert await backend.call(KEY) is not None
    await backend.forget(6, ())
    assert await backend.call(KEY) is None


async def test_due_calls_come_in_order(backend):
    times = {"z": 2, "y": 2, "x": 1, "w": 9}
    await backend.commit(*(call(id, "scheduled", due) for id, due in times.items()), call("v", "scheduled", 1, "B"))
    keys, later = await backend.due(["A"], 5, 9)
    assert ([key.id for key in keys], later) == (["x", "z", "y"], 9)


async def test_a_trim_keeps_what_a_reader_may_need(backend):
    await backend.commit(call(), items(0, 0, 1), items(1, 0), items(0, 1), s.EndStream(KEY, 1, 1, None))
    assert await backend.trim(KEY, {0: 1, 1: 1}, 0, 1) == (20, [])
    assert await backend.stream(KEY, 1, 1, 99) == ([], 1, True, None)
    assert await backend.stream(KEY, 0, 0, 99) == ([items(0, 1).entry], 2, False, None)
    assert await backend.trim(KEY, {0: 1, 1: s.ALL_READ}, 0, 1) == (0, [1])
