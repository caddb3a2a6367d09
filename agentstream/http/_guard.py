"""Keeps other sites' pages from driving this server through their visitors' browsers."""

from collections.abc import Collection, Mapping

from starlette.types import Scope

from agentstream.errors import ErrorCode
from agentstream.http._problems import Refusal
from agentstream.transport import host_refusal, hostname, is_address, origin_refusal


def check_site(scope: Scope, headers: Mapping[str, str], origins: Collection[str]) -> None:
    """Raises `Refusal`."""
    if "*" in origins:
        return
    host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
    if refusal := host_refusal(host, (scope.get("server") or [None])[0], origins):
        raise Refusal(421, refusal, ErrorCode.FORBIDDEN)
    if origin is not None and origin.lower().partition("://")[2] == host and is_address(hostname(origin)):
        return  # The server's own page. Unlike a name, an address cannot be pointed elsewhere.
    if origin is None and (headers.get("sec-fetch-site"), headers.get("sec-fetch-mode")) == ("cross-site", "no-cors"):
        origin = "null"  # As for an <img> on another site, which names no origin.
    if refusal := origin_refusal(origin, origins):
        raise Refusal(403, refusal.strip(), ErrorCode.FORBIDDEN)
