"""Agents as MCP tools. `App(mcp=True)` serves them, and needs the `mcp` extra."""

from agentstream.mcp._bounds import bounded

__all__ = ["bounded"]
