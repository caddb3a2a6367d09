"""A blocking client, for scripts and notebooks. Streams are plain iterators in both directions."""

from agentstream.sync._client import Client, connect
from agentstream.sync._stream import Stream

__all__ = ["Client", "Stream", "connect"]
