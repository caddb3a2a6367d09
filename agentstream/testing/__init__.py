"""Helps to test agents. It needs the `llm` extra."""

from agentstream._extras import require

require("llm", "agentstream.testing", "pydantic_ai")

from agentstream.testing._scripted import AskedMessage, AskedRequest, ScriptedModel  # noqa: E402

__all__ = ["AskedMessage", "AskedRequest", "ScriptedModel"]
