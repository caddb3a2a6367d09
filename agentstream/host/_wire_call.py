"""An ordinary call, which answers on the connection that it came from and dies with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from agentstream.errors import AgentStreamError, Disconnected, ErrorCode, InvalidValue, InvocationFailed
from agentstream.host._invocation import Invocation
from agentstream.host._principal import Principal
from agentstream.host._sessions import Session
from agentstream.schema import MethodDef
from agentstream.streams import Source
from agentstream.transport import (
    CallListener,
    Failure,
    Outbound,
    Request,
    Taken,
    check_room,
    close_all,
    from_failure,
    read_value,
    send_all,
    to_failure,
)

if TYPE_CHECKING:
    from agentstream.host._connection import ServerConnection


def cancellation(failure: Failure | None) -> AgentStreamError:
    """The error for a call whose client sent CANCEL."""
    error = None if failure is None else from_failure(failure)
    return (
        InvocationFailed(error.message, error.code)
        if error
        else InvocationFailed("the call was cancelled", ErrorCode.CANCELLED)
    )


class WireCall(Invocation, CallListener):
    def __init__(
        self,
        connection: ServerConnection,
        request: Request,
        session: Session,
        method: MethodDef,
        principal: Principal | None,
    ) -> None:
        call_id = f"{connection.name}-{request.id}"
        super().__init__(connection.host, session, method, call_id, principal, request.options.get("metadata") or {})
        self._connection, self._id = connection, request.id
        self._request: Request | None = request
        connection.core.calls[request.id] = self
        connection.begin_work()
        if request.output is not None:
            self.root = Outbound(connection, self, Taken(Source(), method.result_codec(self.limits)), request.output)

    def cancelled(self, failure: Failure | None) -> None:
        self._connection.core.writer.withdraw(self._id)
        self.fail(cancellation(failure))

    def lost(self, error: Disconnected) -> None:
        self.fail(error)

    def _arguments(self) -> dict[str, object]:
        request, self._request = self._request, None
        assert request is not None
        self._connection.core.release_value(len(request.payload))
        codec = self.method.params.codec(self.limits)
        arguments: dict[str, object] = read_value(self._connection, self, codec, request.payload, request.streams)
        return arguments

    def _answer(self, payload: bytes, taken: Sequence[Taken], saves: bool) -> None:
        connection = self._connection
        if taken or len(payload) > connection.core.peer_max_value:
            try:
                check_room(connection, "it", len(payload), len(taken))
            except InvalidValue as error:
                self._unfit(error)
                close_all(taken, self.error)
                return
        if self.session.state is None:
            self._send(payload, taken)
        else:
            self.commit([], lambda _: self._send(payload, taken), saves=saves)

    def _send(self, payload: bytes, taken: Sequence[Taken]) -> None:
        if self.error is not None:
            close_all(taken, self.error)
            return
        connection = self._connection
        self._answered = True
        if taken:
            self.adopt(taken)
        connection.core.answer(self._id, payload, send_all(connection, self, taken) if taken else ())
        if len(connection.core.calls) == 1:  # No other answer is near, so this one need not wait for company.
            connection.flush()

    def _failed(self, error: AgentStreamError) -> None:
        core, failure = self._connection.core, to_failure(error)
        if (request := self._request) is not None:
            self._request = None
            core.release_value(len(request.payload))
            for stream in request.streams:
                stream.close(failure)
        if self.root is None and not self._answered:
            core.fail(self._id, failure)

    def _finished(self) -> None:
        self._connection.core.calls.pop(self._id, None)
        self._connection.end_work()
