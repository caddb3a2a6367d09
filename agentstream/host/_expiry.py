"""Renews a connection's credentials before they expire, and ends the connection if they do.

If a renewal fails, the client is sent off to dial again, since a new WebSocket may bring a new cookie. That GOODBYE
names no last call, so a call that crosses it is still served. Calls that stay behind can be saved by a later renewal.
"""

from __future__ import annotations

from math import inf
from time import time
from typing import TYPE_CHECKING, Any

from agentstream.errors import CommandError, ErrorCode
from agentstream.host._principal import Principal
from agentstream.transport import REFUSED, to_failure

if TYPE_CHECKING:
    from agentstream.host._connection import ServerConnection

EXPIRED = "the credentials have expired"
_LONGEST_NOTICE, _SHORTEST_NOTICE = 300.0, 0.25
_LONGEST_SLEEP = 60.0  # The wall clock may be set, or the machine may sleep, and a timer would not notice.
_EVERY_CALL = (1 << 53) - 1


def _end_of(principal: Principal) -> float:
    return inf if principal.expires is None else principal.expires.timestamp()


class Expiry:
    def __init__(self, connection: ServerConnection, principal: Principal) -> None:
        self._connection, self._name, self._expires = connection, principal.name, _end_of(principal)
        self._asked = self._sent_off = False
        self._plan()
        self._sleep()
        connection.when_over(self._stop)

    def renew(self, principal: Principal | None) -> None:
        """Takes what `auth` made of the client's answer."""
        if principal is None or principal.name != self._name or _end_of(principal) <= self._expires:
            self.send_off()
        elif self._connection.error is None:
            self._connection.principal, self._expires, self._asked = principal, _end_of(principal), False
            self._plan()
            self._stop()
            self._sleep()

    def send_off(self) -> None:
        if not self._sent_off and not self._connection.host.draining:
            self._sent_off = True
            notice = CommandError("the credentials are about to expire", ErrorCode.UNAUTHORIZED)
            self._connection.core.goodbye(to_failure(notice), _EVERY_CALL)

    def _plan(self) -> None:
        """Asks each time that half of what was left has passed: a token function may keep its token until late."""
        notice = min(_LONGEST_NOTICE, (self._expires - time()) / 2)
        self._next = self._expires - notice if notice >= _SHORTEST_NOTICE else self._expires

    def _stop(self) -> None:
        self._timer.cancel()

    def _sleep(self) -> None:
        self._timer = self._connection.loop.later(max(0.001, min(self._next - time(), _LONGEST_SLEEP)), self._wake)

    def _wake(self) -> None:
        if self._connection.error is not None:
            return
        if time() >= self._expires:
            self._end()
            return
        if time() >= self._next:
            self._ask()
            self._plan()
        self._sleep()

    def _ask(self) -> None:
        if self._asked:
            self.send_off()
        core = self._connection.core
        if not self._sent_off or core.calls or core.reader.streams or core.writer.streams:
            self._asked = True
            core.renew({})

    def _end(self) -> None:
        """A durable call is not failed. Its reader comes back for it, if that can get new credentials."""
        connection, error = self._connection, CommandError(EXPIRED, ErrorCode.UNAUTHORIZED)
        connection.say_goodbye(error)
        calls: list[Any] = list(connection.core.calls.values())
        for call in calls[::-1]:  # Queued ones first, or each would start in turn.
            if call in connection.host.running or call in connection.host.guests:  # A relayed one is a guest.
                call.fail(error)
        connection.close(EXPIRED, REFUSED)
