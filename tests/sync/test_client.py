import asyncio
import itertools
import queue
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import timedelta

import pytest
from anyio.from_thread import BlockingPortal

from agentstream import (
    CommandError,
    Disconnected,
    ErrorCode,
    InvalidValue,
    InvocationFailed,
    Ok,
    Outcome,
    StreamClosed,
    StreamMoved,
    sync,
)
from tests.sync.agents import Pair, Section, Shelf


def test_calls_block_and_check_their_arguments(shelf):
    assert (shelf.add(2), shelf.add(), shelf.add(amount=3)) == (2, 3, 6)
    with pytest.raises(InvalidValue, match="expected int, got str"):
        shelf.add("1")
    with pytest.raises(AttributeError, match="Did you mean 'doubled'"):
        shelf.double([1])


@pytest.mark.parametrize("make", [list, tuple, iter, set, lambda items: (item for item in items)])
def test_any_iterable_is_a_stream(shelf, make):
    assert list(shelf.doubled(make([1, 2, 3]))) == [2, 4, 6]


def test_text_is_not_split_into_a_stream(shelf):
    with pytest.raises(InvalidValue, match=r"sum\.values"):
        shelf.sum("123")


def test_in_a_union_only_an_iterator_is_a_stream(shelf):
    assert (shelf.either([1]), shelf.either(iter([1]))) == ("list", "stream")


def test_an_input_may_block_until_the_output_arrives(shelf):
    inputs = queue.Queue()
    inputs.put(1)
    seen = []
    for value in shelf.doubled(iter(inputs.get, None)):
        seen.append(value)
        inputs.put(value if value < 8 else None)
    assert seen == [2, 4, 8]


def test_a_long_input_arrives_whole_and_in_order(shelf):
    assert list(shelf.doubled(number for number in range(5000))) == list(range(0, 10000, 2))


def test_a_generator_may_change_what_it_has_yielded(shelf):
    def growing():
        reused = []
        for number in range(50):
            yield reused
            reused.append(number)

    assert shelf.lengths(growing()) == list(range(50))


def test_more_inputs_may_block_than_a_pool_has_threads(client):
    barrier = threading.Barrier(50)

    def late():
        barrier.wait(20)
        yield 1

    with ThreadPoolExecutor(50) as pool:
        assert sum(pool.map(lambda name: client.get(Shelf, str(name)).sum(late()), range(50))) == 50


def test_an_input_may_use_the_client(client, shelf):
    other = client.get(Shelf, "other")
    assert shelf.sum(other.add() for _ in range(3)) == 6


def test_streams_inside_values_and_items(shelf):
    given = Pair([1, 2], Ok(range(3)))
    [absent, pair] = shelf.echo({"a": [None, given]})["a"]
    assert (absent, list(pair.right.value), list(pair.left), given.left) == (None, [0, 1, 2], [1, 2], [1, 2])
    sections = shelf.shout(Section(title, [title, "x"]) for title in "ab")
    assert [(each.title, list(each.body)) for each in sections] == [("A", ["A", "X"]), ("B", ["B", "X"])]
    assert list(shelf.model().lines) == ["a"]


def test_items_come_before_the_error(shelf):
    numbers, seen = shelf.count(500, refuse=True), []
    with pytest.raises(CommandError, match="no more") as caught:
        seen.extend(numbers)
    assert (seen, caught.value.code) == (list(range(500)), ErrorCode.FORBIDDEN)
    assert numbers.outcome is Outcome.INVOCATION_FAILED


def test_an_inputs_own_exception_is_the_cause(shelf):
    with pytest.raises(InvocationFailed) as caught:
        shelf.sum(1 // number for number in (1, 0))
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_an_input_that_the_agent_leaves_is_closed(shelf):
    closed = threading.Event()

    numbers = itertools.count(7)

    def endless():
        try:
            yield from numbers
        finally:
            closed.set()

    assert shelf.first(endless()) == 7
    assert closed.wait(20)
    assert next(numbers) <= 7 + 1024 + 256 + 1


def test_a_partly_read_stream_moves_with_all_its_items(client, shelf):
    numbers = client.get(Shelf, "other").count(100)
    assert list(itertools.islice(numbers, 10)) == list(range(10))
    assert shelf.sum(numbers) == sum(range(10, 100))
    with pytest.raises(StreamMoved):
        next(numbers)


def test_a_stream_can_go_to_another_client(url, shelf):
    with sync.connect(url) as other:
        assert shelf.sum(other.get(Shelf, "other").count(5)) == 10


def test_break_and_close_both_free_the_session(shelf):
    for _ in shelf.count(10**9):
        break
    assert shelf.add() == 1
    with shelf.count(10**9) as numbers:
        assert next(numbers) == 0
    assert shelf.add() == 2
    with pytest.raises(StreamClosed):
        next(numbers)


def test_another_thread_can_close_a_stream_that_is_being_read(shelf):
    waiting = shelf.gated()
    with ThreadPoolExecutor() as pool:
        pull = pool.submit(next, waiting)
        shelf.until_waiting()
        waiting.close()
        assert isinstance(pull.exception(), StreamClosed)


def test_threads_share_a_client(shelf):
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(lambda _: shelf.add(), range(100))) == list(range(1, 101))


@contextmanager
def interrupted_once_waiting(shelf):
    def interrupt():
        shelf.until_waiting()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor() as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(interrupt)
            yield
    finally:
        signal.signal(signal.SIGINT, before)


def test_ctrl_c_cancels_a_call(shelf):
    with interrupted_once_waiting(shelf):
        shelf.hang()
    shelf.until_stopped()
    assert shelf.add() == 1


def test_ctrl_c_cancels_a_call_that_is_still_being_handed_to_the_loop(shelf, monkeypatch):
    def start_and_be_interrupted(portal, *arguments):
        monkeypatch.undo()
        portal.start_task_soon(*arguments)
        shelf.until_waiting()
        raise KeyboardInterrupt

    monkeypatch.setattr(BlockingPortal, "start_task_soon", start_and_be_interrupted)
    with pytest.raises(KeyboardInterrupt):
        shelf.hang()
    shelf.until_stopped()
    assert shelf.add() == 1


def test_ctrl_c_in_a_pull_loses_nothing(shelf):
    waiting = shelf.gated()
    with interrupted_once_waiting(shelf):
        next(waiting)
    shelf.open_gate()
    assert list(waiting) == ["through"]


def test_views_and_calls_by_name(client):
    with pytest.raises(InvocationFailed) as caught:
        client.with_timeout(0.05).get(Shelf, "main").hang()
    assert caught.value.code is ErrorCode.TIMEOUT
    named = client.for_agent("Shelf", "main")
    assert named.call("sum").invoke(iter([1, 2]), reply=int) == 3
    [section] = named.call("shout").stream(iter([{"title": "a", "body": iter(["b"])}]))
    assert (section["title"], list(section["body"])) == ("A", ["B"])


def test_durable_calls(client, shelf):
    assert client.attach(shelf.add.trigger(5)) == 5
    assert client.attach(client.schedule(timedelta(0), shelf.add, 2)) == 7
    assert not hasattr(shelf.sum, "trigger")
    later = shelf.add.schedule(timedelta(hours=1))
    client.cancel(later)
    assert later in [status.call_id for status in client.calls()]

    numbers = client.durable("job").get(Shelf, "main").count(5)
    assert next(numbers) == 0
    numbers.detach()
    assert list(client.attach("job").skip(2)) == [2, 3, 4]


def test_it_works_where_a_loop_is_running(url):
    async def cell():
        with sync.connect(url) as client:
            return list(client.get(Shelf, "main").doubled([1]))

    assert asyncio.run(cell()) == [2]


def test_closing_the_client_ends_what_waits_and_never_looks_like_an_end(client, shelf):
    waiting = shelf.gated()
    with ThreadPoolExecutor() as pool:
        pull = pool.submit(next, waiting)
        shelf.until_waiting()
        client.close()
        assert isinstance(pull.exception(), Disconnected)
    for use in (shelf.add, lambda: next(waiting)):
        with pytest.raises(Disconnected, match="the client is closed"):
            use()
    waiting.close()


def test_a_failed_dial_leaves_no_thread():
    before = set(threading.enumerate())
    with socket.socket() as unused, pytest.raises(Disconnected):
        unused.bind(("127.0.0.1", 0))
        sync.connect(f"ws://127.0.0.1:{unused.getsockname()[1]}")
    assert [thread for thread in set(threading.enumerate()) - before if "portal" in thread.name] == []


def test_a_script_that_never_closes_its_client_exits_quietly(url, shelf):
    script = f"""
from agentstream import sync
numbers = sync.connect({url!r}).for_agent("Shelf", "main").call("count").stream(10**9)
print(next(numbers))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n", "")
    assert shelf.add() == 1
