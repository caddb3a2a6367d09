"""The messages that pass between a reply and its model, in pydantic-ai's terms."""

from collections.abc import AsyncGenerator, Iterator, Sequence
from itertools import groupby
from typing import Any, Final, cast

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    SystemPromptPart,
    TextPart,
    TextPartDelta,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from agentstream.errors import CommandError, ErrorCode
from agentstream.llm._events import TextChunk, ToolCall, ToolResult, Usage
from agentstream.llm._failures import failed, unavailable, unusable
from agentstream.llm._memory import Exchange
from agentstream.llm._prompt import Prompt, Shape
from agentstream.llm._tools import read_arguments

MOST_CHARACTERS: Final = 4 << 20
"""Of text, reasoning and tool arguments together, in one reply."""

_NO_REPLY: Final = "(no reply)"
"""Providers refuse an empty message, and some refuse two questions in a row."""


def model_for(choice: object) -> Model:
    if isinstance(choice, Model):
        return choice
    name = str(choice).strip()
    try:
        return infer_model(name)
    except Exception as error:
        raise unusable(name, error) from None


class Dialogue:
    usage: Usage
    calls: list[ToolCall]
    """These two are of the last turn that ended."""

    def __init__(self, model: Model, prompt: Prompt, history: Sequence[Exchange], shape: Shape | None) -> None:
        assert prompt.question is not None
        self._model, self._settings = model, cast(ModelSettings, dict(prompt.settings))
        self._parameters = _parameters(model, prompt, shape)
        self._messages = [message for exchange in history for message in _messages_of(exchange)]
        # Context is often other people's text, so it does not get the authority of a system message.
        self._messages.append(ModelRequest([UserPromptPart("\n\n".join([*prompt.context, prompt.question]))]))
        if prompt.system:
            first = cast(ModelRequest, self._messages[0])
            first.parts = [SystemPromptPart(prompt.system), *first.parts]
        self._room = MOST_CHARACTERS

    async def turn(self) -> AsyncGenerator[str]:
        """Makes one request, and gives its text. It ends cleanly only if the model did. Close aborts the request."""
        try:
            async with model_request_stream(
                self._model, self._messages, model_settings=self._settings, model_request_parameters=self._parameters
            ) as stream:
                async for event in stream:
                    piece: Any
                    if isinstance(event, PartDeltaEvent):
                        piece = event.delta
                        written = getattr(piece, "content_delta", None) or getattr(piece, "args_delta", None)
                    elif isinstance(event, PartStartEvent):
                        piece = event.part
                        written = getattr(piece, "content", None) or getattr(piece, "args", None)
                    else:
                        continue
                    if written and isinstance(written, str):
                        self._take(written)
                        if isinstance(piece, TextPartDelta | TextPart):
                            yield written
                response = stream.get()
            self._check_ending(stream, response)
            self._take("".join(part.tool_call_id + part.tool_name for part in response.tool_calls))
            self.calls = [
                ToolCall(part.tool_call_id, part.tool_name, read_arguments(part.args)) for part in response.tool_calls
            ]
        except CommandError:
            raise
        except Exception as error:
            raise failed(self._model, error) from None
        self.usage = Usage(response.usage.input_tokens, response.usage.output_tokens)
        self._messages.append(response)  # As it came: providers want their reasoning and signatures back.

    def tell(self, results: Sequence[ToolResult]) -> None:
        self._messages.append(ModelRequest([_result_part(result) for result in results]))

    def correct(self, fault: str) -> None:
        self._messages.append(ModelRequest([UserPromptPart(f"{fault}\nAnswer again, with nothing but the JSON.")]))

    def _take(self, written: str) -> None:
        written.encode()  # Half a surrogate pair could be neither sent nor remembered.
        self._room -= len(written)
        if self._room < 0:
            message = f"the model's reply is past the limit of {MOST_CHARACTERS} characters"
            raise CommandError(message, ErrorCode.LIMIT_EXCEEDED)

    def _check_ending(self, stream: StreamedResponse, response: ModelResponse) -> None:
        match response.finish_reason:
            case "length":
                raise unavailable(self._model, "stopped at its token limit. Raise it with with_model(max_tokens=n)")
            case "content_filter":
                raise unavailable(self._model, "was stopped by its provider's content filter")
            case "error":
                raise unavailable(self._model, "ended its reply with an error")
        if response.state != "complete" or self._lacks_finish_reason(stream):
            raise unavailable(self._model, "broke off before the end of its reply")

    def _lacks_finish_reason(self, stream: StreamedResponse) -> bool:
        """pydantic-ai calls a Chat Completions stream complete wherever it stops, unless the model's profile objects.

        Here it is the other way around: a server that never sends a finish reason needs a profile that says so.
        """
        if getattr(stream, "_has_finish_reason", True) or stream.provider_name == "snowflake":
            return False
        profile: Any = getattr(stream, "_model_profile", {})
        return profile.get("openai_chat_streaming_requires_finish_reason") is not False


def _parameters(model: Model, prompt: Prompt, shape: Shape | None) -> ModelRequestParameters:
    tools = [
        ToolDefinition(name=name, description=tool.signature.description, parameters_json_schema=tool.signature.schema)
        for name, tool in prompt.tools.items()
    ]
    if shape is None:
        return ModelRequestParameters(function_tools=tools)
    try:  # Several servers cannot enforce a schema and offer tools in one request.
        native = not tools and model.profile.get("supports_json_schema_output", False)
    except NotImplementedError:  # A model that chooses among others has no profile.
        native = False
    return ModelRequestParameters(
        function_tools=tools,
        output_mode="native" if native else "prompted",
        output_object=OutputObjectDefinition(shape.schema, name="reply"),
    )


def _messages_of(exchange: Exchange) -> Iterator[ModelMessage]:
    yield ModelRequest([UserPromptPart(exchange.question)])
    steps = [step for step in exchange.steps if not isinstance(step, TextChunk) or step.text.strip()]
    if not steps or isinstance(steps[-1], ToolResult):
        steps.append(TextChunk(_NO_REPLY))
    for are_results, group in groupby(steps, lambda step: isinstance(step, ToolResult)):
        run: list[Any] = list(group)
        yield ModelRequest([*map(_result_part, run)]) if are_results else ModelResponse([*map(_response_part, run)])


def _response_part(step: TextChunk | ToolCall) -> TextPart | ToolCallPart:
    if isinstance(step, TextChunk):
        return TextPart(step.text)
    return ToolCallPart(step.name, cast(Any, step.arguments), step.id)


def _result_part(result: ToolResult) -> ToolReturnPart:
    return ToolReturnPart(result.name, result.result, result.id, outcome="failed" if result.failed else "success")
