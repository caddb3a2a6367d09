"""What happens during a reply. Each event has a `type`, which tells them apart in JSON."""

from typing import Literal, TypeAlias

import attrs

from agentstream.schema import JsonValue


@attrs.frozen
class TextChunk:
    """A piece of the model's text."""

    text: str
    type: Literal["text"] = attrs.field(default="text", repr=False)


@attrs.frozen
class ToolCall:
    """The model asks for a tool. `arguments` is an object, or the model's own text where that was not one."""

    id: str
    name: str
    arguments: JsonValue
    type: Literal["tool_call"] = attrs.field(default="tool_call", repr=False)


@attrs.frozen
class ToolResult:
    """What the model is told of a tool call: the result, or the reason if it `failed`."""

    id: str
    name: str
    result: JsonValue
    failed: bool = False
    type: Literal["tool_result"] = attrs.field(default="tool_result", repr=False)


@attrs.frozen
class Usage:
    """The tokens of one request to the model, as its provider counted them."""

    input_tokens: int
    output_tokens: int
    type: Literal["usage"] = attrs.field(default="usage", repr=False)


ReplyEvent: TypeAlias = TextChunk | ToolCall | ToolResult | Usage
