"""Each token is the time at which it was due, so a server that falls behind cannot hide that by making it late."""

import asyncio
from collections.abc import AsyncIterator
from time import monotonic

from agentstream import AgentEffect, App, agent, effects, stream
from agentstream.testing import ScriptedModel

TOKENS_A_SECOND = 50


async def tokens(question: str) -> AsyncIterator[str]:
    began = monotonic()
    for number in range(1, round(float(question) * TOKENS_A_SECOND) + 1):
        due = began + number / TOKENS_A_SECOND
        await asyncio.sleep(due - monotonic())
        yield f"{due:.5f} "


@agent
class Talker:
    """A question is the number of seconds to talk for."""

    def __init__(self, number: int) -> None: ...

    @stream
    def replies(self, question: str) -> AgentEffect[str]:
        return effects.system_message("Keep time.").user_message(question).then_reply()

    @stream
    def bare(self, question: str) -> AsyncIterator[str]:
        return tokens(question)


app = App([Talker], model=ScriptedModel(then=lambda request: tokens(request.question), record=False))
