"""`agentstream serve`, in a process of its own."""

import re
import signal
import subprocess
import sys

import pytest

from agentstream import Disconnected, InvocationFailed, connect
from tests.core.support import background, dead_port, fails, on_asyncio
from tests.support import PATIENCE, server_process

AGENTS = """
import asyncio
from collections.abc import AsyncIterator

from agentstream import App, Limits, agent, stream

@agent
class Clock:
    async def crash(self) -> None:
        raise KeyError("secret")

    async def loop(self) -> str:
        return type(asyncio.get_running_loop()).__module__

    @stream
    async def ticks(self) -> AsyncIterator[int]:
        try:
            yield 0
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            print("cleaned", flush=True)

@agent
class Other: ...
"""
FILES = {
    "agents.py": AGENTS,
    "saved on windows.py": "\ufeff" + AGENTS.replace("\n", "\r\n"),
    "brief.py": AGENTS + "app = App([Clock], limits=Limits(shutdown_grace=0.05))",
    "patient.py": AGENTS + "app = App([Clock], limits=Limits(shutdown_grace=100))",
    "two.py": AGENTS + "one, other, number = App([Clock]), App([Other]), 5",
    "pkg/__init__.py": "",
    "pkg/base.py": AGENTS,
    "pkg/impl.py": "from .base import Clock, Other\nclass Served(Clock): ...",
    "empty.py": "",
    "syntax.py": "def (",
    "raises.py": "\nraise OSError('first\\nsecond')",
    "imports.py": "import no_such_library",
    "hint.py": "from agentstream import agent\n@agent\nclass A:\n    async def f(self, count) -> None: ...",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    for name, text in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


@pytest.mark.anyio
@on_asyncio
@pytest.mark.parametrize(
    "target, served",
    [
        ("saved on windows.py", ["Clock", "Other"]),
        ("pkg.base", ["Clock", "Other"]),
        ("pkg/impl.py", ["Clock"]),
        ("brief", ["Clock"]),
        ("two:other", ["Other"]),
        ("./agents.py:Other", ["Other"]),
    ],
)
async def test_targets(folder, target, served):
    with server_process(target, cwd=folder) as server:
        async with connect(server.url) as client:
            assert [each["name"] for each in (await client.manifest())["agents"]] == served
    assert not (folder / ".agentstream").exists()


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["missing.py"], "there is no file missing.py"),
        (["missing.module"], "there is no module or file named missing.module"),
        (["empty.py"], "defines no App and no class with @agent"),
        (["two.py"], r"several apps \(one, other\)"),
        (["two.py:ohter"], "Did you mean 'other'"),
        (["two.py:number"], "not an App"),
        (["syntax.py"], r"SyntaxError.*line 1"),
        (["raises.py"], r"OSError: first second \(.*raises.py, line 2\)"),
        (["imports"], "No module named 'no_such_library'"),
        (["hint.py"], r"A\.f.*count.*hint"),
        (["agents.py", "--port", "{taken}"], r"cannot listen on 127.0.0.1:\d+: Address already in use"),
        (["agents.py", "--host", "a..b"], "cannot listen on a..b"),
    ],
)
def test_a_mistake_gives_one_line(folder, arguments, message):
    with dead_port() as taken:
        command = [sys.executable, "-m", "agentstream", "serve", "--port", "0"]
        command += [each.format(taken=taken) for each in arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(f"Error: .*{message}.*\n", done.stderr)


@pytest.mark.anyio
@on_asyncio
@pytest.mark.parametrize("debug", [False, True])
async def test_a_failure_is_logged_under_its_id(folder, debug):
    with server_process("agents.py", *["--debug"] * debug, cwd=folder, stderr=subprocess.PIPE) as server:
        async with connect(server.url) as client:
            assert await client.for_agent("Clock").call("loop").invoke() == "uvloop"
            with fails(InvocationFailed, "INTERNAL") as caught:
                await client.for_agent("Clock").call("crash").invoke()
        server.send_signal(signal.SIGINT)
        log = server.communicate(timeout=PATIENCE)[1]
    assert ("secret" in caught.value.message) == debug and server.returncode == 0
    assert re.search(r"error id \w+", caught.value.message)[0] in log and 'raise KeyError("secret")' in log


@pytest.mark.anyio
@on_asyncio
async def test_sigterm_ends_an_endless_stream_after_the_grace_period(folder):
    with server_process("brief.py", cwd=folder, stderr=subprocess.PIPE) as server:
        async with connect(server.url) as client:
            ticks = client.for_agent("Clock").call("ticks").stream()
            await ticks.pull()
            server.terminate()
            with fails(InvocationFailed, "UNAVAILABLE", "shutting down"):
                await ticks.pull()
        assert (server.communicate(timeout=PATIENCE), server.returncode) == (("cleaned\n", ""), 0)


@pytest.mark.anyio
@on_asyncio
@pytest.mark.parametrize("last", [signal.SIGKILL, signal.SIGTERM], ids=["kill -9", "a second SIGTERM"])
async def test_a_server_that_dies_is_no_end(folder, last):
    with server_process("patient.py", cwd=folder) as server:
        async with connect(server.url) as client, background() as start:
            ticks = client.for_agent("Clock").call("ticks").stream()
            await ticks.pull()
            pull = await start(ticks.pull())
            if last is signal.SIGTERM:
                server.terminate()
                with pytest.raises((InvocationFailed, Disconnected)):  # Until it has begun to drain.
                    while True:
                        await client.manifest()
                assert not pull.done
            server.send_signal(last)
            with fails(Disconnected):
                await pull.result()
        assert server.wait(PATIENCE) == -last
