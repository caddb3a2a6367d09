"""The agent: one description of a reply, served whole, in chunks and as events."""

import re

from agentstream import AgentEffect, AgentStream, ReplyEvent, agent, command, effects, stream
from agentstream.llm import Effects, Exchange, clear_memory, read_memory
from examples.assistant.weather import get_weather


def short_enough(text: str) -> str | None:
    return "Please keep a question under 1,000 characters." if len(text) > 1000 else None


def no_card_numbers(text: str) -> str | None:
    return "Please leave out card numbers." if re.search(r"(?:\d[ -]?){13}", text) else None


def no_links(text: str) -> str | None:
    return "The reply held a link, so it was withdrawn." if re.search(r"https?://", text, re.IGNORECASE) else None


@agent("assistant")
class Assistant:
    """Answers questions about the weather."""

    def __init__(self, session: str) -> None: ...

    @command
    def ask(self, question: str) -> AgentEffect[str]:
        """The whole reply."""
        return self._describe(question).then_reply()

    @stream
    def chat(self, question: str) -> AgentEffect[str]:
        """The reply's text, as the model makes it."""
        return self._describe(question).then_reply()

    @stream
    def events(self, question: str) -> AgentStream[ReplyEvent]:
        """The same, with tool calls, their results and token usage."""
        return self._describe(question).then_events()

    @command(concurrent=True)  # A page that is reloaded asks for this while its reply is still running.
    async def history(self) -> list[Exchange]:
        """The conversation so far."""
        return await read_memory()

    async def length(self) -> int:
        """How many exchanges there are, once a reply that is running is over."""
        return len(await read_memory())

    async def forget(self) -> None:
        """Clears the conversation."""
        await clear_memory()

    def _describe(self, question: str) -> Effects:
        return (
            effects.system_message("You know the weather. Look it up with your tool, and answer briefly in plain text.")
            .user_message(question)
            .tools(get_weather)
            .guardrails(input=[short_enough, no_card_numbers], output=[no_links])
            .memory(last=20)
        )
