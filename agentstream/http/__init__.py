"""HTTP endpoints and server-sent events. Serving them needs the `http` extra."""

from agentstream.http._endpoint import Acl, Endpoint, Request, delete, endpoint, get, post, put, sse

__all__ = [
    "Acl",
    "Endpoint",
    "Request",
    "delete",
    "endpoint",
    "get",
    "post",
    "put",
    "sse",
]
