"""Decides what each connection is subject to: the limits on connections, and a gate for its calls."""

from __future__ import annotations

import logging
import re
import secrets
import traceback
from collections.abc import Mapping
from dataclasses import fields
from typing import TYPE_CHECKING

from agentstream.errors import CommandError, ErrorCode
from agentstream.host._access import Authorize
from agentstream.host._gate import Gate
from agentstream.host._quotas import Quotas
from agentstream.limits import Limits

if TYPE_CHECKING:
    from agentstream.host._connection import ServerConnection
    from agentstream.host._host import Host

log = logging.getLogger("agentstream")

_is_harmless = re.compile(r"host|origin|connection|upgrade|user-agent|(accept|content|sec)(-.*)?").fullmatch


class Guard:
    def __init__(self, host: Host, authorize: Authorize | None, exposed: bool) -> None:
        self.authorize = authorize
        self._limits = limits = host.limits
        chosen = any(getattr(limits, each.name) != each.default for each in fields(Limits) if "principal" in each.name)
        self.quotas = Quotas(host) if host.auth is not None or exposed or chosen else None
        """None on a server that only its own machine can reach, unless it was given such a limit."""
        self._strangers: dict[ServerConnection, None] = {}
        self._guests: set[ServerConnection] = set()

    def arrived(self, connection: ServerConnection) -> None:
        """Counts a connection from outside, which has yet to greet."""
        self._strangers[connection] = None
        connection.when_over(lambda: self._strangers.pop(connection, None))
        if len(self._strangers) + len(self._guests) > (most := self._limits.max_connections):
            # The one that has taken longest to greet goes, so that silent peers cannot keep everybody else out.
            oldest = next(iter(self._strangers))
            del self._strangers[oldest]
            message = f"the server has as many connections as max_connections = {most}"
            oldest.say_goodbye(CommandError(message, ErrorCode.LIMIT_EXCEEDED))

    def admit(self, connection: ServerConnection) -> bool:
        """Takes in a connection whose credentials are good, or turns it away."""
        self._strangers.pop(connection, None)
        if connection.inside:
            return True
        account = None if self.quotas is None else self.quotas.account(connection.principal)
        if account is not None:
            try:
                account.connect()
            except CommandError as refusal:
                connection.say_goodbye(refusal)
                return False

        def gone() -> None:
            self._guests.discard(connection)
            if account is not None:
                account.connections -= 1

        self._guests.add(connection)
        connection.when_over(gone)
        if account is not None or self.authorize is not None:
            Gate(connection, account)
        return True

    def watch(self, connection: ServerConnection, *, from_agent: bool) -> None:
        """For a connection inside the process, on which agents or endpoints make calls for others."""
        if self.authorize is not None:
            Gate(connection, None, from_agent=from_agent)


def report_auth(raised: Exception, headers: Mapping[str, str]) -> str:
    """Like `report`, but keeps the caller's credentials out of the log: `users[token]` raises with one."""
    values = [value for name, value in headers.items() if not _is_harmless(name)]
    words = {word for value in values for word in re.findall(r"[^\s;,=\"']{4,}", value)}
    text = "".join(traceback.format_exception(raised))
    for word in sorted(words, key=len, reverse=True)[:100]:
        text = text.replace(word, "***")
    summary = f"auth raised {type(raised).__name__} (error id {secrets.token_hex(6)})"
    log.error("%s\n%s", summary, text.rstrip())
    return summary
