import anyio
import pytest

from agentstream import AgentStream, agent
from tests.support import PATIENCE


@agent
class Counter:
    async def count(self) -> AgentStream[int]:
        return AgentStream.of(range(50))


@pytest.mark.anyio
async def test_a_pull_is_woken_though_the_process_loses_its_whole_slice(serving, monkeypatch):
    monkeypatch.setattr("agentstream.streams._source.SLICE", 0)
    async with serving([Counter]) as client:
        with anyio.fail_after(PATIENCE):
            assert await (await client.get(Counter).count()).collect() == list(range(50))
