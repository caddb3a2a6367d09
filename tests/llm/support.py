from contextlib import asynccontextmanager

import pytest

from agentstream import AgentEffect, AgentStream, CommandError, ReplyEvent, agent, command, effects, stream
from agentstream.llm import Exchange, clear_memory, read_memory


def get_weather(city: str, days: int = 1) -> str:
    """The forecast for a city."""
    return f"sunny in {city}"


def assistant(base=effects):
    """An agent whose replies all start from `base`."""

    @agent("assistant")
    class Assistant:
        def __init__(self, session: str = "main") -> None: ...

        @command
        def ask(self, question: str) -> AgentEffect[str]:
            return base.user_message(question).then_reply()

        @stream
        def chat(self, question: str) -> AgentEffect[str]:
            return base.user_message(question).then_reply()

        @stream
        def events(self, question: str) -> AgentStream[ReplyEvent]:
            return base.user_message(question).then_events()

        async def history(self, last: int | None = None) -> list[Exchange]:
            return await read_memory(last)

        async def forget(self) -> None:
            await clear_memory()

    return Assistant


@asynccontextmanager
async def talking(serving, model, base=effects, **options):
    definition = assistant(base)
    async with serving([definition], model=model, **options) as client:
        yield client.get(definition)


async def until_refused(chunks):
    """What a stream gave, and the `CommandError` that ended it."""
    got = []
    with pytest.raises(CommandError) as caught:
        async for chunk in chunks:
            got.append(chunk)
    return got, caught.value


def said(request):
    return [(message.role, message.content) for message in request.messages]


async def remembered(bot):
    return [(each.question, each.reply, each.interrupted) for each in await bot.history()]
