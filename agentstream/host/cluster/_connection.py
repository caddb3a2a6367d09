"""A connection to a server of a cluster. It serves what this server owns, and relays the rest."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agentstream.client import CONTROL
from agentstream.errors import AgentStreamError, CommandError, Disconnected, ErrorCode, InvocationFailed
from agentstream.host._connection import ServerConnection
from agentstream.host._durable_calls import key_of
from agentstream.host._principal import is_expired, principal_from_plain
from agentstream.host.cluster._peers import HEADER, Peer, check_greeting
from agentstream.host.cluster._relay import MOVED, Relay, is_large
from agentstream.store import CallKey, Member, home_of
from agentstream.transport import Link, Request, Resume

if TYPE_CHECKING:
    from agentstream.host.cluster._host import ClusterHost


class ClusterConnection(ServerConnection):
    host: ClusterHost

    def __init__(self, host: ClusterHost, link: Link, headers: Mapping[str, str], *, inside: bool = False) -> None:
        super().__init__(host, link, headers, inside=inside)
        self.from_peer = False
        """Another server relays a client's connection over it, and has checked that client. So it counts as inside."""
        self.peers: dict[int, Peer] = {}
        self.seeing_off = False
        """Calls from the peer may still be on their way, and would fail if the connection closed."""

    def greeted(self, options: dict[str, Any]) -> None:
        if (header := options.get("headers", {}).get(HEADER)) is None:
            super().greeted(options)
        elif (checked := check_greeting(self.host.store.secret, self.host.store.epoch or 0, header)) is None:
            self._refuse(CommandError("the proof of a peer is wrong, or for another server", ErrorCode.UNAUTHORIZED))
        else:
            self.name, proof = checked
            self.from_peer = self.inside = self._welcomed = True
            self.host.guard.admit(self)
            self.core.hello(connection=self.name, features=["durable"], store=proof)
            self._start_heartbeat()

    def say_goodbye(self, refusal: AgentStreamError) -> None:
        if not self.from_peer:  # A peer is told to look for the next owner, call by call.
            super().say_goodbye(refusal)

    def see_off(self) -> None:
        """Tells a peer to send no more calls here. Its answer to RENEW comes behind those that it has sent."""
        if self.from_peer and self.error is None:
            self.seeing_off = True
            self.core.goodbye(MOVED)
            self.core.renew({})

    def renewal(self, headers: dict[str, str]) -> None:
        self.seeing_off = False
        super().renewal(headers)

    def flush(self) -> None:
        if not self.host.leases.lapsed():  # Or it is about to be cut, and what waits may be out of date.
            super().flush()

    def close(self, reason: str, code: int = 1000) -> None:
        if self.host.leases.lapsed():
            self.abort(reason)
            return
        if isinstance(self._refusal, InvocationFailed):  # Relayed calls hear why, as this server's own have.
            for call in list(self.core.calls.values()):
                if isinstance(call, Relay) and call in self.host.guests:
                    call.fail(self._refusal)
        super().close(reason, code)

    def requested(self, request: Request | Resume) -> None:
        subject = self._subject(request)
        if subject is None or (isinstance(subject, str) and self.may_serve(subject)):
            self.serve(request)
        elif self.from_peer and self.host.draining:
            self.send_back(request)
        else:
            Relay(self, request, subject).route()

    def may_serve(self, session: str) -> bool:
        held = self.host.leases.held
        if session not in held or (self.from_peer and self.host.draining):
            return False
        held[session] = True
        return True

    def serve(self, request: Request | Resume) -> None:
        if self.from_peer and is_large(request):
            self.core.accept(request.id, "", "", [])  # It will not be sent back, so the relay can let go of it.
        super().requested(request)

    def send_back(self, request: Request | Resume) -> None:
        """Tells a peer that the call has not started, and belongs elsewhere."""
        self.decline(request, MOVED)

    def peer(self, member: Member) -> Peer:
        if (peer := self.peers.get(member.epoch)) is None:
            peer = self.peers[member.epoch] = Peer(self.host, member, self.name)
        return peer

    def part_from(self, epoch: int) -> None:
        self.host.spawn(self.peers.pop(epoch).close)

    def _subject(self, request: Request | Resume) -> str | CallKey | None:
        """The session or the durable call that decides where a request goes. None if any server can answer it."""
        if self._refusal is not None or is_expired(self.principal):
            return None
        host = self.host
        try:
            if isinstance(request, Resume):
                return self._key(request, request.call)
            if (definition := host.agents.get(request.agent)) is not None:
                return host.sessions.name_of(definition, request.identity)
            if request.agent != CONTROL:
                return home_of(host.store.epoch) if host.store.epoch and "durable" in request.options else None
            if request.method in ("cancel", "delete") and not request.streams:
                method = host.find(CONTROL, request.method, request.streaming)[1]
                given = method.params.codec(self.limits).decode(request.payload, None)
                if request.method == "cancel":
                    return self._key(request, given["call_id"])
                if (definition := host.agents.get(given["agent"])) is not None:
                    return host.sessions.name_of(definition, given["identity"])
        except AgentStreamError:  # Serving it gives the refusal.
            pass
        return None

    def _key(self, request: Request | Resume, call_id: str) -> str | CallKey:
        options = request.options
        if self.from_peer:  # It has looked the call up.
            return str(options["session"])
        return key_of(principal_from_plain(options.get("principal")) if self.inside else self.principal, call_id)

    def _lost(self, error: Disconnected) -> None:
        super()._lost(error)
        self.seeing_off = False
        for epoch in list(self.peers):
            self.part_from(epoch)
