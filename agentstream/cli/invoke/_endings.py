"""How a command ends, and the exit status that tells a script."""

from dataclasses import dataclass
from typing import Self

from agentstream.errors import AgentStreamError, CommandError, Disconnected, ErrorCode, InvalidValue, ProducerFailed

STATUSES = {
    "succeeded": 0,
    "detached": 0,
    "invalid": 2,
    "refused": 3,
    "failed": 4,
    "producer-failed": 5,
    "disconnected": 6,
    "cancelled": 7,
    "bad-input": 8,
}
CLOSED_PIPE = 141


@dataclass(frozen=True)
class Ending:
    outcome: str
    code: str = ""
    message: str = ""

    @classmethod
    def of(cls, error: AgentStreamError) -> Self:
        match error:
            case InvalidValue():
                outcome = "invalid"
            case Disconnected():
                outcome = "disconnected"
            case ProducerFailed():
                outcome = "producer-failed"
            case _ if error.code is ErrorCode.CANCELLED:
                outcome = "cancelled"
            case CommandError():
                outcome = "refused"
            case _:
                outcome = "failed"
        return cls(outcome, error.code.value, error.message)

    def fields(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value}


SUCCEEDED = Ending("succeeded")
