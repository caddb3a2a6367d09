"""mypy and pyright accept right uses of a client, and reject the same wrong ones."""

from tests.type_checkers import assert_rejects_just_the_wrong_lines, each_checker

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


@each_checker
def test_right_uses_pass_and_wrong_ones_fail(checker, tmp_path):
    assert_rejects_just_the_wrong_lines(checker, SOURCE, tmp_path)
