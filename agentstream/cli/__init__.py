"""The `agentstream` command."""

from agentstream.cli._main import main

__all__ = ["main"]
