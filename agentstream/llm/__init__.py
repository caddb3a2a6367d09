"""Model replies: effects, tools, guardrails and memory. pydantic-ai is imported only when a model is needed."""

from agentstream.llm._effects import Effects, effects
from agentstream.llm._events import ReplyEvent, TextChunk, ToolCall, ToolResult, Usage
from agentstream.llm._memory import Exchange, clear_memory, read_memory
from agentstream.llm._models import Models as Models  # For `App`. It is not public.

__all__ = [
    "Effects",
    "Exchange",
    "ReplyEvent",
    "TextChunk",
    "ToolCall",
    "ToolResult",
    "Usage",
    "clear_memory",
    "effects",
    "read_memory",
]
