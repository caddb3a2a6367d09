"""Serving agents: sessions, turns and calls."""

from agentstream.host._access import Access, Authorize
from agentstream.host._connection import SHUTTING_DOWN
from agentstream.host._context import Context, context, current_call
from agentstream.host._expiry import EXPIRED
from agentstream.host._health import PROBES
from agentstream.host._host import Auth, Host
from agentstream.host._invocation import Invocation
from agentstream.host._principal import Principal
from agentstream.host._quotas import Account

__all__ = [
    "EXPIRED",
    "PROBES",
    "SHUTTING_DOWN",
    "Access",
    "Account",
    "Auth",
    "Authorize",
    "Context",
    "Host",
    "Invocation",
    "Principal",
    "context",
    "current_call",
]
