from collections.abc import AsyncIterator

import attrs
import pytest

from agentstream import AgentStream, agent, context, stream

pytestmark = pytest.mark.anyio


@attrs.frozen
class Section:
    title: str
    body: AgentStream[str]


@agent
class Researcher:
    def __init__(self, topic: str) -> None:
        self.topic = topic

    @stream
    async def explain(self) -> AsyncIterator[str]:
        yield "about "
        yield self.topic


@agent
class Writer:
    async def doubled(self, values: AgentStream[int]) -> AgentStream[int]:
        return values.map(lambda value: value * 2)

    @stream
    async def report(self, topics: list[str]) -> AsyncIterator[Section]:
        for topic in topics:
            yield Section(topic, context().client.get(Researcher, topic).explain())


async def test_a_result_stream_feeds_the_same_session(serving):
    async with serving([Writer]) as client:
        writer = client.get(Writer)
        twice = await writer.doubled(await writer.doubled(AgentStream.of([1, 2, 3])))
        assert await twice.collect() == [4, 8, 12]


async def test_nested_streams_flow_from_another_agent(serving):
    async with serving([Writer, Researcher]) as client:
        sections = client.get(Writer).report(["tides", "moons"])
        assert [(each.title, "".join(await each.body.collect())) async for each in sections] == [
            ("tides", "about tides"),
            ("moons", "about moons"),
        ]
