"""mypy and pyright give the decorators and markers the same types, and reject the same wrong uses."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = """
from collections.abc import AsyncIterator
from typing import assert_type

from agentstream import U8, AgentEffect, AgentStream, Err, JsonValue, Ok, Result, agent, command, entity, stream

@entity("e")
class E: ...

@agent(concurrent=True)
class A:
    @command
    def plain(self, x: U8) -> JsonValue: return {"a": [x, None]}
    @command("b", hold=True)
    async def awaited(self) -> Result[int, str]: return Err("no")
    @command
    def effect(self) -> AgentEffect[str]: raise NotImplementedError
    @command()
    async def awaited_effect(self) -> AgentEffect[str]: raise NotImplementedError
    @stream
    async def generator(self) -> AsyncIterator[int]: yield 1
    @stream("s")
    async def awaited_stream(self) -> AgentStream[int]: raise NotImplementedError
    @stream
    def streamed_effect(self) -> AgentEffect[str]: raise NotImplementedError

async def use(a: A) -> None:
    assert_type(E(), E)
    assert_type(await a.plain(1), JsonValue)
    assert_type(await a.effect(), str)
    assert_type(await a.awaited_effect(), str)
    assert_type(a.generator(), AgentStream[int])
    assert_type(a.awaited_stream(), AgentStream[int])
    assert_type(a.streamed_effect(), AgentStream[str])
    match await a.awaited():
        case Ok(value): assert_type(value, int)
        case Err(error): assert_type(error, str)
    await a.plain("1")  # wrong
    await a.generator()  # wrong
    async for _ in a.effect(): ...  # wrong
    words: AgentStream[str] = a.generator()  # wrong
    data: JsonValue = b""  # wrong
"""
WRONG = {number for number, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("# wrong")}


def check(tmp_path, *command):
    file = tmp_path / "uses.py"
    file.write_text(SOURCE)
    env = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it asks a registry for its latest version
    return subprocess.run(
        [sys.executable, "-m", *command, file], cwd=ROOT, env=env, capture_output=True, text=True
    ).stdout


def test_mypy(tmp_path):
    report = check(tmp_path, "mypy", "--strict")
    assert set(map(int, re.findall(r"uses\.py:(\d+): error", report))) == WRONG, report


def test_pyright(tmp_path):
    report = json.loads(check(tmp_path, "pyright", "--outputjson", "--pythonpath", sys.executable))
    errors = [each for each in report["generalDiagnostics"] if each["severity"] == "error"]
    assert {each["range"]["start"]["line"] + 1 for each in errors} == WRONG, errors
