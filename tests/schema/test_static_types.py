"""mypy and pyright give the decorators and markers the same types, and reject the same wrong uses."""

from tests.type_checkers import assert_rejects_just_the_wrong_lines, each_checker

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


@each_checker
def test_right_uses_pass_and_wrong_ones_fail(checker, tmp_path):
    assert_rejects_just_the_wrong_lines(checker, SOURCE, tmp_path)
