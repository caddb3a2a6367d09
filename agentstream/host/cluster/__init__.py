"""Several servers on one store. Each session has one owner, and the others relay to it."""

from agentstream.host.cluster._host import ClusterHost

__all__ = ["ClusterHost"]
