"""Keeps other sites' pages from driving this server through their visitors' browsers."""

import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from starlette.types import Scope

from agentstream.errors import ErrorCode
from agentstream.http._problems import Refusal
from agentstream.transport import is_loopback, origin_refusal


def check_site(scope: Scope, headers: Mapping[str, str], origins: Collection[str]) -> None:
    """Raises `Refusal`."""
    if "*" in origins:
        return
    host, origin = headers.get("host", "localhost").lower(), headers.get("origin")
    name = _hostname(f"//{host}")
    # A page whose own name was made to resolve to this machine sends no Origin with a GET. Its Host gives it away.
    on_loopback = is_loopback((scope.get("server") or [None])[0])
    if on_loopback and not (is_loopback(name) or _is_address(name) or name in map(_hostname, origins)):
        raise Refusal(
            421,
            f"this server does not answer to the name {host[:100]!r}. List its public origin in App(origins=[...])",
            ErrorCode.FORBIDDEN,
        )
    if origin is not None and origin.lower().partition("://")[2] == host and _is_address(name):
        return  # The server's own page. Unlike a name, an address cannot be pointed elsewhere.
    if origin is None and (headers.get("sec-fetch-site"), headers.get("sec-fetch-mode")) == ("cross-site", "no-cors"):
        origin = "null"  # As for an <img> on another site, which names no origin.
    if refusal := origin_refusal(origin, origins):
        raise Refusal(403, refusal.strip(), ErrorCode.FORBIDDEN)


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
