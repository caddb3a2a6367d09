"""The built-in agent's methods."""

from agentstream.client import CALLS_PAGE, Activity, CallStatus, Control, find
from agentstream.errors import AgentStreamError
from agentstream.host._activity import activity
from agentstream.host._context import current_call
from agentstream.host._durable_calls import key_of
from agentstream.host._invocation import Invocation
from agentstream.store import CallKey, DeleteSession
from agentstream.streams import current_loop, wake


def _call() -> Invocation:
    call = current_call()
    assert call is not None
    return call


def _key(call_id: str) -> CallKey:
    return key_of(_call().principal, call_id)


class ServedControl(Control):
    async def manifest(self) -> str:
        return _call().host.manifest_text

    async def activity(self) -> Activity:
        call = _call()
        return activity(call.host, call.principal)

    async def cancel(self, call_id: str) -> None:
        await _call().host.durable.cancel(_key(call_id))

    async def status(self, call_id: str) -> CallStatus:
        return await _call().host.durable.status(_key(call_id))

    async def calls(self, after: str, limit: int) -> list[CallStatus]:
        return await _call().host.durable.listed(_key(after), max(1, min(limit, CALLS_PAGE)))

    async def delete(self, agent: str, identity: bytes) -> None:
        call = _call()
        host = call.host
        session = host.sessions.enter(find(host.agents, agent, "agent"), identity)
        turn = _Deletion(call.call_id)
        try:
            session.turns.take(turn, call.turns)
            await turn.granted()
            session.unload()
            await session.unloaded()
            # A concurrent call may have begun to load the old state meanwhile. A load after this one finds none.
            session.unload()
            if host.store.in_use or session.definition.state is not None:
                await host.store.commit(DeleteSession(session.name))
        finally:
            session.turns.leave(turn)
            host.sessions.leave(session)


class _Deletion:
    label = "deleting the session"
    patient = False

    def __init__(self, call_id: str) -> None:
        self.call_id = call_id
        self._waiter = current_loop().waiter()
        self._error: AgentStreamError | None = None

    def begin(self) -> None:
        wake(self._waiter)

    def fail(self, error: AgentStreamError) -> None:
        self._error = error
        wake(self._waiter)

    def idle_since(self) -> None:
        return None

    async def granted(self) -> None:
        await self._waiter
        if self._error is not None:
            raise self._error
