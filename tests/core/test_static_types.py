"""mypy and pyright accept right uses of a client, and reject the same wrong ones."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = """
from collections.abc import AsyncIterator
from typing import Any, Literal, assert_type

from agentstream import END, AgentStream, Client, End, StreamWriter, agent, connect, context, serve, stream

@agent
class Writer:
    def __init__(self, name: str) -> None: ...
    async def count(self) -> int: return 1
    async def doubled(self, values: AgentStream[int]) -> AgentStream[int]: return values.map(lambda v: v * 2)
    @stream
    async def words(self, topic: str) -> AsyncIterator[str]: yield topic

async def size(word: str) -> int: return len(word)

async def use() -> None:
    async with serve([Writer], port=0) as server, connect(server.url) as client:
        assert_type(client, Client)
        writer = client.with_timeout(1).with_metadata({}).get(Writer, name="main")
        assert_type(await writer.count(), int)
        assert_type(await (await writer.doubled(AgentStream.of([1]))).collect(), list[int])
        async with writer.words("a") as words:
            assert_type(await words.pull(), str | Literal[End.END])
            if (word := await words.pull()) is not END: assert_type(word, str)
        async for word in writer.words("a"): assert_type(word, str)
        assert_type(writer.words("a").map(size).filter(bool).skip(1).take(1).with_window(1), AgentStream[int])
        assert_type(AgentStream.merge(writer.words("a"), writer.words("b")), AgentStream[str])
        assert_type(AgentStream[int].channel(), tuple[StreamWriter[int], AgentStream[int]])
        named = context().client.for_agent("Writer", "main").call("count")
        assert_type(await named.invoke(reply=int), int)
        assert_type(await named.invoke(), Any)
        assert_type(named.stream(item=str), AgentStream[str])
        assert_type(context().resource(Writer), Writer)

        client.get(Writer)  # wrong
        client.get(Writer, 1)  # wrong
        await writer.doubled(writer.words("a"))  # wrong
        await writer.doubled([1])  # wrong
        await writer.words("a")  # wrong
        async for _ in writer.count(): ...  # wrong
        await writer.missing()  # wrong
        (await writer.words("a").pull()).upper()  # wrong
        await AgentStream[int].channel()[0].send("a")  # wrong
"""
WRONG = {number for number, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("# wrong")}


def check(tmp_path, *command):
    file = tmp_path / "calls.py"
    file.write_text(SOURCE)
    env = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it asks a registry for its latest version
    return subprocess.run(
        [sys.executable, "-m", *command, file], cwd=ROOT, env=env, capture_output=True, text=True
    ).stdout


def test_mypy(tmp_path):
    report = check(tmp_path, "mypy", "--strict")
    assert set(map(int, re.findall(r"calls\.py:(\d+): error", report))) == WRONG, report


def test_pyright(tmp_path):
    report = json.loads(check(tmp_path, "pyright", "--outputjson", "--pythonpath", sys.executable))
    errors = [each for each in report["generalDiagnostics"] if each["severity"] == "error"]
    assert {each["range"]["start"]["line"] + 1 for each in errors} == WRONG, errors
