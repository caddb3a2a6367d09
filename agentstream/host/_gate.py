"""Stands between a connection and its calls: counts their rate, and holds each until `authorize` has answered.

A connection that needs neither has no gate, and pays nothing. Answers are awaited side by side, but the calls for one
session go through in their order of arrival, since that is the order of its turns.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from inspect import isawaitable
from time import monotonic
from typing import TYPE_CHECKING

from agentstream.errors import AgentStreamError, Disconnected, ErrorCode, InvocationFailed
from agentstream.host._access import Access, access_of, refusal_for
from agentstream.host._principal import principal_from_plain
from agentstream.host._quotas import Account
from agentstream.host._wire_call import cancellation
from agentstream.streams import Job, is_interruption
from agentstream.transport import CallListener, Failure, Request, Resume

if TYPE_CHECKING:
    from agentstream.host._connection import ServerConnection

AUTHORIZE_TIMEOUT = 10.0


class Gate:
    def __init__(self, connection: ServerConnection, account: Account | None, *, from_agent: bool = False) -> None:
        self.connection = connection
        self._account, self._from_agent = account, from_agent
        self._authorize = connection.host.guard.authorize
        self._waiting: dict[str, deque[_Pending]] = {}
        self.let_through = connection.requested
        connection.requested = self._requested  # type: ignore[method-assign]

    def _requested(self, request: Request | Resume) -> None:
        connection, access = self.connection, None
        try:
            if self._account is not None:
                self._account.count_call()
            # A resume runs nothing, and finds only its own principal's calls.
            if self._authorize is not None and isinstance(request, Request):
                plain = request.options.get("principal")
                principal = principal_from_plain(plain) if connection.inside else connection.principal
                access = access_of(connection.host, request, principal, self._from_agent)
        except InvocationFailed as error:
            connection.decline(request, error)
            return
        if access is None:
            self.let_through(request)
        else:
            assert isinstance(request, Request)
            self._ask(request, access)

    def _ask(self, request: Request, access: Access) -> None:
        assert self._authorize is not None
        answer: object
        try:
            answer = self._authorize(access)
        except Exception as raised:
            answer = raised
        if answer is True and access.session not in self._waiting:
            self.let_through(request)
        elif answer is True or isawaitable(answer):
            self._waiting.setdefault(access.session, deque()).append(_Pending(self, request, access, answer))
        elif refusal := refusal_for(access, answer, self.connection.debug):
            self.connection.decline(request, refusal)

    def answered(self, session: str) -> None:
        queue = self._waiting[session]
        while queue and queue[0].decided:
            queue.popleft().go_on()
        if not queue:
            del self._waiting[session]


class _Pending(CallListener):
    """Takes the call's place on its connection, so that it counts against `max_calls` and hears a cancel."""

    def __init__(self, gate: Gate, request: Request, access: Access, answer: bool | Awaitable[object]) -> None:
        self.decided = False
        self._gate, self._request, self._access, self._answer = gate, request, access, answer
        self._refusal: AgentStreamError | None = None
        self._replay: Callable[[CallListener], None] | None = None
        self._since = monotonic()
        connection = gate.connection
        connection.core.calls[request.id] = self
        connection.begin_work()
        self._timer = connection.loop.later(AUTHORIZE_TIMEOUT, self._overdue)
        self._job = Job(connection.loop, self._await, self._done, connection.host.context.copy())

    def cancelled(self, failure: Failure | None) -> None:
        if "durable" in self._request.options:  # It may be joining a call that runs, which must then stop.
            self._replay = lambda call: call.cancelled(failure)
        else:
            self._refuse(cancellation(failure))

    def detached(self) -> None:
        self._replay = self._replay or (lambda call: call.detached())

    def lost(self, error: Disconnected) -> None:
        self._refuse(error)

    def go_on(self) -> None:
        connection, request = self._gate.connection, self._request
        connection.core.calls.pop(request.id, None)
        if request.output is not None and request.output.finished:  # Closing its stream withdraws a streaming call.
            self._refusal = self._refusal or cancellation(None)
        if self._refusal is not None:
            connection.decline(request, self._refusal)
        else:
            if (timeout := request.options.get("timeout")) is not None:
                request.options["timeout"] = max(0, timeout - round((monotonic() - self._since) * 1000))
            self._gate.let_through(request)
            if self._replay is not None and (call := connection.core.calls.get(request.id)) is not None:
                self._replay(call)
        connection.end_work()

    async def _await(self) -> None:
        answer: object = self._answer
        try:
            if self._job.stopping and isinstance(answer, Coroutine):
                answer.close()
            elif not self._job.stopping and isawaitable(answer):
                answer = await answer
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as raised:
            answer = False if is_interruption(raised) else raised
        self._refusal = self._refusal or refusal_for(self._access, answer, self._gate.connection.debug)

    def _done(self) -> None:
        self._timer.cancel()
        self.decided = True
        self._gate.answered(self._access.session)

    def _overdue(self) -> None:
        self._refuse(InvocationFailed(f"authorize did not answer in {AUTHORIZE_TIMEOUT:g} s", ErrorCode.TIMEOUT))

    def _refuse(self, error: AgentStreamError) -> None:
        self._refusal = self._refusal or error
        self._job.stop("authorize")
