"""Typed bidirectional stream RPC between agents.

Names are imported on first use, so that the command line starts fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agentstream.errors import (
        AgentStreamError,
        CommandError,
        Disconnected,
        ErrorCode,
        InvalidValue,
        InvocationFailed,
        ProducerFailed,
        SchemaError,
        StreamBusy,
        StreamClosed,
        StreamMoved,
    )
    from agentstream.limits import Limits
    from agentstream.streams import END, AgentStream, End, Outcome, StreamWriter

__all__ = [
    "END",
    "AgentStream",
    "AgentStreamError",
    "CommandError",
    "Disconnected",
    "End",
    "ErrorCode",
    "InvalidValue",
    "InvocationFailed",
    "Limits",
    "Outcome",
    "ProducerFailed",
    "SchemaError",
    "StreamBusy",
    "StreamClosed",
    "StreamMoved",
    "StreamWriter",
]

# Lowest layer first, so that a name loads no more than it needs.
_HOMES = ("errors", "limits", "streams", "schema", "client", "host", "app")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for home in _HOMES:
                found = vars(import_module(f"{__name__}.{home}"))
                if name in found:
                    globals()[name] = found[name]
                    return found[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*__all__, *globals()})
