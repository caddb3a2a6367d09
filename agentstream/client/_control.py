"""The built-in agent, through which a client asks about the server itself."""

import dataclasses
from datetime import datetime
from functools import cache
from typing import Literal

import attrs

from agentstream.client._activity import Activity
from agentstream.schema import AgentDef, agent, definition_of

CONTROL = "$"


@attrs.frozen
class CallStatus:
    """Where a durable call stands. `client.attach(call_id)` gives its result."""

    call_id: str
    agent: str
    session: str
    method: str
    state: Literal["scheduled", "queued", "running", "succeeded", "failed", "cancelled"]
    created: datetime
    due: datetime | None = None
    """When a trigger or a scheduled call is to run."""
    finished: datetime | None = None
    error: str | None = None


@agent(concurrent=True)
class Control:
    async def manifest(self) -> str:
        raise NotImplementedError

    async def activity(self) -> Activity:
        raise NotImplementedError

    async def cancel(self, call_id: str) -> None:
        raise NotImplementedError

    async def status(self, call_id: str) -> CallStatus:
        raise NotImplementedError

    async def calls(self, after: str, limit: int) -> list[CallStatus]:
        raise NotImplementedError

    async def delete(self, agent: str, identity: bytes) -> None:
        raise NotImplementedError


@cache
def control_definition(cls: type[Control] = Control) -> AgentDef:
    return dataclasses.replace(definition_of(cls), name=CONTROL)
