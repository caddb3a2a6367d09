"""A service whose clients the tests generate."""

import enum
import uuid
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import date, timedelta

from agentstream import AgentStream, agent, stream


class Tone(enum.Enum):
    PLAIN = "plain"
    LOUD = "loud"


@dataclass
class Section:
    """One part of a report."""

    title: str
    body: AgentStream[str]


@dataclass
class Result:
    """Its name and its first field's name hide ones that generated code needs."""

    date: date
    until: date | None = None
    id: uuid.UUID = field(default_factory=uuid.uuid4)


@agent
class Numbers:
    """Counts things.

    This paragraph is left out of a description.
    """

    def __init__(self, name: str, start: int = 0) -> None:
        self._total = start

    async def add(self, amount: int = 1, *, after: timedelta = timedelta(seconds=1.5)) -> int:
        """Add to the total."""
        self._total += amount
        return self._total

    async def doubled(self, values: AgentStream[int]) -> AgentStream[int]:
        return values.map(lambda value: value * 2)

    async def keep(self, result: Result) -> Result:
        return result

    @stream
    async def report(self, topics: list[str], tone: Tone = Tone.PLAIN) -> AsyncIterator[Section]:
        for topic in topics:
            yield Section(topic, AgentStream.of([topic.upper() if tone is Tone.LOUD else topic, "."]))
