"""One shared secret."""

import hashlib
import hmac
import os
from collections.abc import Mapping

from agentstream.errors import AgentStreamError, ErrorCode
from agentstream.host import Auth, Principal

TOKEN_VARIABLE = "AGENTSTREAM_TOKEN"


def bearer_token(headers: Mapping[str, str]) -> str:
    """Empty if there is none."""
    scheme, _, token = headers.get("authorization", "").strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def token_auth(token: str | None = None, *, name: str = "token") -> Auth:
    """Lets in whoever has this bearer token, by default `$AGENTSTREAM_TOKEN`, as the principal `name`."""
    what = TOKEN_VARIABLE if token is None else "the token"
    # As a client reads its own: one that comes from a file ends in a newline.
    secret = (os.environ.get(TOKEN_VARIABLE, "") if token is None else token).removeprefix("\ufeff").strip()
    if not secret:
        raise AgentStreamError(f"{what} is empty or not set. Give it a long random text", ErrorCode.BAD_REQUEST)
    if not (secret.isascii() and secret.isprintable()):
        raise AgentStreamError(f"{what} must be one line of ASCII, to fit an HTTP header", ErrorCode.BAD_REQUEST)
    expected, principal = _digest(secret), Principal(name)

    async def auth(headers: Mapping[str, str]) -> Principal | None:
        return principal if hmac.compare_digest(_digest(bearer_token(headers)), expected) else None

    return auth


def _digest(token: str) -> bytes:
    """Digests are all of one length, so comparing them does not give away the token's."""
    return hashlib.sha256(token.encode(errors="backslashreplace")).digest()
