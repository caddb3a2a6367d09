"""Calling agents from a shell."""

from agentstream.cli.invoke._calls import calls, cancel
from agentstream.cli.invoke._invoke import invoke, resume

__all__ = ["calls", "cancel", "invoke", "resume"]
