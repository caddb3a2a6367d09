"""What the command line serves in these tests. The tools are those that the conformance scenarios call."""

from collections.abc import AsyncIterator

from agentstream import AgentStream, CommandError, agent, stream
from agentstream.http import Acl, Endpoint, endpoint, get
from agentstream.mcp import bounded


@agent
class Fixture:
    async def test_simple_text(self) -> str:
        return "Some text."

    async def test_error_handling(self) -> str:
        raise CommandError("this always fails")

    @bounded
    @stream
    async def test_tool_with_progress(self) -> AsyncIterator[int]:
        for step in range(3):
            yield step

    @stream
    async def ticks(self) -> AsyncIterator[int]:
        yield 0

    async def upload(self, name: str, parts: list[AgentStream[bytes]]) -> None:
        pass

    async def download(self) -> tuple[str, AgentStream[bytes]]:
        return "", AgentStream.of([])


@endpoint(acl=Acl.ANYONE)
class Health(Endpoint):
    @get("/health")
    async def health(self) -> str:
        return "well"
