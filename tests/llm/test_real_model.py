"""The example against a real model. These run only if MODEL_URL is set, and check events, never wording."""

import os
from pathlib import Path

import pytest

from agentstream import CommandError, connect, effects
from agentstream.llm import TextChunk, ToolCall, ToolResult, Usage
from examples.assistant.agent import Assistant
from tests.llm.support import remembered, talking
from tests.support import server_process

pytestmark = [pytest.mark.anyio, pytest.mark.real_model]


@pytest.fixture
def name(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", os.environ["MODEL_URL"])
    monkeypatch.setenv("OPENAI_API_KEY", os.environ.get("MODEL_KEY", "none"))
    return f"openai-chat:{os.environ.get('MODEL_NAME', 'default')}"


async def test_the_example_streams_remembers_and_stops(name, monkeypatch):
    monkeypatch.setenv("ASSISTANT_MODEL", name)
    with server_process("examples/assistant/app.py", cwd=Path(__file__).parents[2]) as server:
        async with connect(server.url) as client:
            bot = client.get(Assistant, "real")
            events = await bot.events("What is the weather in Lisbon?").collect()
            print(events)
            chunks = [event.text for event in events if isinstance(event, TextChunk)]
            assert len(chunks) > 1
            assert isinstance(events[-1], Usage)
            assert events[-1].output_tokens > 0
            (first,) = await bot.chat("Tell me a long story about the sea.").with_window(1).take(1).collect()
            assert await bot.length() == 2
            assert [each[1:] for each in await remembered(bot)] == [("".join(chunks), False), (first, True)]


async def test_a_tool_is_called_and_a_token_limit_is_an_error(serving, name):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    base = effects.with_model(temperature=0).memory(False)
    async with talking(serving, name, base.tools(add).with_model(max_tokens=80)) as bot:
        events = await bot.events("Add 17 and 25.").collect()
    print(events)
    assert [event.arguments for event in events if isinstance(event, ToolCall)] == [{"a": 17, "b": 25}]
    assert [event.result for event in events if isinstance(event, ToolResult)] == [42]
    async with talking(serving, name, base.with_model(max_tokens=3)) as bot:
        with pytest.raises(CommandError, match="token limit"):
            await bot.ask("Why is the sky blue?")
