"""Ready-made functions for `App(auth=...)`, and what `App(authorize=...)` is asked."""

from agentstream.auth._jwt import jwt_auth
from agentstream.auth._token import token_auth
from agentstream.host import Access

__all__ = [
    "Access",
    "jwt_auth",
    "token_auth",
]
