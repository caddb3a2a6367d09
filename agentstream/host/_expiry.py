"""Moves a client to a new connection before its credentials expire, and ends the old one when they do.

The early GOODBYE names no last call, so a call that crosses it is still served. Every client already dials again after
a GOODBYE, and asks its token function as it does, so none needs to know of this.
"""

from __future__ import annotations

from datetime import datetime
from time import time
from typing import TYPE_CHECKING, Any

from agentstream.errors import CommandError, ErrorCode
from agentstream.transport import REFUSED, to_failure

if TYPE_CHECKING:
    from agentstream.host._connection import ServerConnection

EXPIRED = "the credentials have expired"
_NOTICE = 300.0
_LONGEST_SLEEP = 60.0  # The wall clock may be set, or the machine may sleep, and a timer would not notice.
_EVERY_CALL = (1 << 53) - 1


class Expiry:
    def __init__(self, connection: ServerConnection, expires: datetime) -> None:
        self._connection, self._expires = connection, expires.timestamp()
        # At most half of what is left, or a client that comes back with the same token would be sent off at once.
        self._notice: float | None = self._expires - min(_NOTICE, (self._expires - time()) / 2)
        self._sleep()
        connection.when_over(self._stop)

    def _stop(self) -> None:
        self._timer.cancel()

    def _sleep(self) -> None:
        seconds = (self._notice or self._expires) - time()
        self._timer = self._connection.loop.later(max(0.001, min(seconds, _LONGEST_SLEEP)), self._wake)

    def _wake(self) -> None:
        connection = self._connection
        if connection.error is not None:
            return
        if time() >= self._expires:
            self._end()
            return
        if self._notice is not None and time() >= self._notice:
            self._notice = None
            if not connection.host.draining:
                notice = CommandError("the credentials are about to expire", ErrorCode.UNAUTHORIZED)
                connection.core.goodbye(to_failure(notice), _EVERY_CALL)
        self._sleep()

    def _end(self) -> None:
        """A durable call is not failed. Its reader comes back for it, if that can get new credentials."""
        connection, error = self._connection, CommandError(EXPIRED, ErrorCode.UNAUTHORIZED)
        connection.say_goodbye(error)
        calls: list[Any] = list(connection.core.calls.values())
        for call in calls[::-1]:  # Queued ones first, or each would start in turn.
            if call in connection.host.running or call in connection.host.guests:  # A relayed one is a guest.
                call.fail(error)
        connection.close(EXPIRED, REFUSED)
