"""How the servers of a cluster reach and recognize each other.

Each side proves that it knows the store's secret, which is never sent. A proof names the epoch that is being dialed,
so one that goes to a stale or wrong address opens no other server.
"""

from __future__ import annotations

import hmac
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING

from agentstream.client import ClientConnection, Dialer, url_dialer
from agentstream.errors import AgentStreamError, Disconnected
from agentstream.store import Member
from agentstream.transport import Link, MemoryLink

if TYPE_CHECKING:
    from agentstream.host.cluster._host import ClusterHost

HEADER = "agentstream-peer"
_OWN_IDS = (1 << 52) + 1  # Calls keep the ids that their client gave them, and streams must not collide with those.


def _proof(secret: bytes, role: str, epoch: int, claim: str) -> str:
    return hmac.new(secret, f"{role} {epoch} {claim}".encode(), "sha256").hexdigest()


def check_greeting(secret: bytes, epoch: int, header: str) -> tuple[str, str] | None:
    """For a true peer: the name of the connection that it relays, and our own proof."""
    claim, _, proof = header.rpartition(" ")
    if not hmac.compare_digest(proof.encode(), _proof(secret, "caller", epoch, claim).encode()):
        return None
    return claim.partition(" ")[0], _proof(secret, "owner", epoch, claim)


class Peer:
    """One client connection's way to one owner.

    Clients do not share it, so each keeps its own budgets and limits there, and the owner sees a client's loss as the
    loss of a connection.
    """

    def __init__(self, host: ClusterHost, owner: Member, name: str) -> None:
        secret, claim = host.store.secret, f"{name} {secrets.token_hex(12)}"
        headers = {HEADER: f"{claim} {_proof(secret, 'caller', owner.epoch, claim)}"}
        self._expected = _proof(secret, "owner", owner.epoch, claim)

        async def open_here(opened: Callable[[Link], None], failed: Callable[[str], None]) -> None:
            if owner.epoch != host.store.epoch:
                failed("it advertises no address. Give it App(advertise=URL)")
                return
            near, far = MemoryLink.pair()
            host.accept(far, {})
            opened(near)

        async def greeting() -> dict[str, str]:
            return headers

        if owner.url is None or owner.epoch == host.store.epoch:
            self._dialer = Dialer("the session's owner", open_here, host.limits, greeting)
        else:
            secure = owner.url.strip().lower().startswith(("wss:", "https:"))
            self._dialer = url_dialer(owner.url, host.limits, headers=headers, ssl=host.tls if secure else None)

    def dial(self, dialed: Callable[[ClientConnection | AgentStreamError], None]) -> None:
        def check(outcome: ClientConnection | AgentStreamError) -> None:
            if isinstance(outcome, ClientConnection):
                if hmac.compare_digest((outcome.store or "").encode(), self._expected.encode()):
                    outcome.core.skip_ids(_OWN_IDS)
                else:
                    outcome.abort("it is not the owner")
                    outcome = Disconnected("some other server listens at the address that it advertises")
            dialed(outcome)

        self._dialer.dial(check)

    async def close(self) -> None:
        await self._dialer.close()
