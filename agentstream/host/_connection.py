"""A connection as its server sees it: the greeting, and then the way from a request to a call."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from agentstream.client import MOST_METADATA, MOST_TURNS
from agentstream.errors import AgentStreamError, CommandError, Disconnected, ErrorCode, InvocationFailed
from agentstream.host._expiry import Expiry
from agentstream.host._principal import Principal, is_expired, principal_from_plain
from agentstream.host._watched import WatchedWireCall
from agentstream.host._wire_call import WireCall
from agentstream.streams import Job
from agentstream.transport import GREETING_TIMEOUT, REFUSED, Connection, Failure, Link, Request, Resume, to_failure

if TYPE_CHECKING:
    from agentstream.host._host import Host

SHUTTING_DOWN = "the server is shutting down"


class ServerConnection(Connection):
    def __init__(self, host: Host, link: Link, headers: Mapping[str, str], *, inside: bool = False) -> None:
        """A connection from `inside` the process is not authenticated, and says for whom each call is made."""
        super().__init__(link, host.limits, client=False, debug=host.debug)
        self.host = host
        self.name = secrets.token_hex(6)
        self.principal: Principal | None = None
        self.inside = inside
        self._headers = headers
        self._welcomed = False
        self._refusal: AgentStreamError | None = None
        self._authenticating: Job | None = None
        self._expiry: Expiry | None = None
        self._set_timer(GREETING_TIMEOUT, lambda: self._refuse(CommandError("no greeting came", ErrorCode.TIMEOUT)))

    def say_goodbye(self, refusal: AgentStreamError) -> None:
        """Refuses new calls from now on, and lets running ones go on."""
        if not self._welcomed:
            self._refuse(refusal)
        elif self._refusal is None:
            self._refusal = refusal
            self.core.goodbye(to_failure(refusal))

    def greeted(self, options: dict[str, Any]) -> None:
        if self.inside or self.host.auth is None:
            self._welcome(None)
        else:
            self._authenticate(options.get("headers", {}), self._welcome, self._refuse)

    def renewal(self, headers: dict[str, str]) -> None:
        if (expiry := self._expiry) is not None and self._authenticating is None:
            self._authenticate(headers, expiry.renew, lambda _: expiry.send_off())

    def _authenticate(
        self,
        given: Mapping[str, str],
        accept: Callable[[Principal | None], None],
        refuse: Callable[[AgentStreamError], object],
    ) -> None:
        headers = {**self._headers, **{name.lower(): value for name, value in given.items()}}

        async def run() -> None:
            if self.error is not None:
                return
            try:
                principal = await self.host.authenticate(headers)
            except AgentStreamError as error:
                self._authenticating = None
                refuse(error)
            else:
                self._authenticating = None
                accept(principal)

        self.begin_work()
        self._authenticating = Job(self.loop, run, self.end_work, self.host.context.copy())

    def _welcome(self, principal: Principal | None) -> None:
        self.principal = principal
        if self.error is None and self.host.guard.admit(self):
            if principal is None or principal.expires is None:
                self._headers = {}
            else:
                self._expiry = Expiry(self, principal)
            self._welcomed = True
            self.core.hello(connection=self.name, features=["durable"], store=self.host.store.id)
            if self.inside:
                self._stop_timer()
            else:
                self._start_heartbeat()

    def _refuse(self, error: AgentStreamError) -> None:
        self.core.goodbye(to_failure(error))
        self.close(error.message, REFUSED)

    def requested(self, request: Request | Resume) -> None:
        options = request.options
        try:
            if self.principal is not None and is_expired(self.principal):
                self.say_goodbye(CommandError("the credentials have expired", ErrorCode.UNAUTHORIZED))
            if self._refusal is not None:
                raise self._refusal.with_traceback(None)
            principal = principal_from_plain(options.get("principal")) if self.inside and options else self.principal
            if isinstance(request, Resume):
                self.host.durable.resume(self, request, principal)
                return
            if options:
                _check(options)
            definition, method = self.host.find(request.agent, request.method, request.streaming)
            if "durable" in options or definition.kind == "workflow":
                self.host.durable.start(self, request, definition, method, principal)
                return
            session = self.host.sessions.enter(definition, request.identity)
        except InvocationFailed as error:
            self.decline(request, error)
            return
        timeout = options.get("timeout")
        (WatchedWireCall if self.host.middleware else WireCall)(self, request, session, method, principal).submit(
            options.get("turns", ()), None if timeout is None else timeout / 1000
        )

    def decline(self, request: Request | Resume, error: AgentStreamError | Failure) -> None:
        failure = error if isinstance(error, Failure) else to_failure(error)
        if isinstance(request, Resume):
            for reading in request.reading:
                reading.stream.forget()
            self.core.fail(request.id, failure)
            return
        self.core.release_value(len(request.payload))
        for stream in request.streams:
            stream.close(failure)
        if request.output is None:
            self.core.fail(request.id, failure)
        else:
            request.output.end(failure)

    def _lost(self, error: Disconnected) -> None:
        if self._authenticating is not None:
            self._authenticating.stop("auth")
        super()._lost(error)


def _check(options: Mapping[str, Any]) -> None:
    if sum(len(key) + len(value) for key, value in options.get("metadata", {}).items()) > MOST_METADATA:
        raise CommandError(f"metadata is past the limit of {MOST_METADATA} characters", ErrorCode.LIMIT_EXCEEDED)
    if len(turns := options.get("turns", ())) > MOST_TURNS or any(len(turn) > 256 for turn in turns):
        raise CommandError(f"a call may name at most {MOST_TURNS} turns", ErrorCode.LIMIT_EXCEEDED)
