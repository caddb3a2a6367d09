"""`effects`: describes a reply, for the runtime to run."""

from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Final, Never, TypeVar, final, overload

from agentstream.errors import CommandError, ErrorCode, SchemaError
from agentstream.llm._events import ReplyEvent
from agentstream.llm._memory import checked_count
from agentstream.llm._prompt import DEFAULT_EXCHANGES, Guardrail, Prompt, Shape, shape_of
from agentstream.llm._reply import Reply
from agentstream.llm._tools import tool_of
from agentstream.schema import AgentEffect, type_of
from agentstream.streams import AgentStream

T = TypeVar("T")


@final
class Effects:
    """An immutable builder: each method gives a new one, so a common start can be shared. Begin at `effects`."""

    __slots__ = ("_prompt",)

    def __init__(self, prompt: Prompt) -> None:
        self._prompt = prompt

    def _with(self, **changes: Any) -> "Effects":
        return Effects(replace(self._prompt, **changes))

    def system_message(self, text: str) -> "Effects":
        """Sets the model's instructions. They are not remembered."""
        return self._with(system=_text("system_message", text))

    def user_message(self, text: str) -> "Effects":
        """Sets the question."""
        return self._with(question=_text("user_message", text))

    def with_context(self, *texts: str) -> "Effects":
        """Adds material, such as search results, that the model gets before the question. It is not remembered."""
        return self._with(context=(*self._prompt.context, *(_text("with_context", text) for text in texts)))

    def tools(self, *functions: Callable[..., object], max_rounds: int | None = None) -> "Effects":
        """Adds typed functions, plain or async, for the model to call. It may do so in `max_rounds` turns, or 10."""
        if max_rounds is not None and (type(max_rounds) is not int or max_rounds < 1):
            raise ValueError(f"max_rounds must be a whole number of at least 1, not {max_rounds!r}")
        tools = dict(self._prompt.tools)
        for tool in map(tool_of, functions):
            if tools.setdefault(tool.signature.name, tool).function != tool.function:
                raise SchemaError(f"two tools have the name {tool.signature.name}. Rename one")
        return self._with(tools=tools, max_rounds=max_rounds or self._prompt.max_rounds)

    def guardrails(self, *, input: Iterable[Guardrail] = (), output: Iterable[Guardrail] = ()) -> "Effects":
        """Adds checks of the question and of the whole reply. Each gives None to pass, or a reason to refuse."""
        return self._with(
            input_guardrails=self._prompt.input_guardrails + _guardrails("input", input),
            output_guardrails=self._prompt.output_guardrails + _guardrails("output", output),
        )

    def memory(self, enabled: bool = True, /, *, last: int = DEFAULT_EXCHANGES) -> "Effects":
        """The model sees the session's `last` exchanges. With `False`, memory is neither read nor added to."""
        if not isinstance(enabled, bool):
            raise TypeError(f"write memory(last=n) to limit memory, or memory(False) for none, not memory({enabled!r})")
        return self._with(remembers=enabled, last=checked_count(last))

    def with_model(self, model: object = None, /, **settings: object) -> "Effects":
        """Sets a pydantic-ai model or its name, in place of the app's, and settings such as `max_tokens`."""
        model = self._prompt.model if model is None else model
        return self._with(model=model, settings={**self._prompt.settings, **settings})

    def then_reply(self) -> AgentEffect[str]:
        """The model's text: whole for a `@command`, and in chunks for a `@stream`."""
        return _Text(self._complete())

    def then_stream(self) -> AgentEffect[Any]:
        """As `then_reply`, but the handler's hint chooses the items: `str`, or `ReplyEvent`."""
        return _Text(self._complete())

    def then_events(self) -> AgentStream[ReplyEvent]:
        """The reply as a stream, which a `@stream` method can return, map or read. It starts at the first pull."""
        return AgentStream.of(Reply(self._complete()).run(events=True))

    @overload
    def then_reply_json(self, hint: type[T], /) -> AgentEffect[T]: ...
    @overload
    def then_reply_json(self, hint: object, /) -> AgentEffect[Any]: ...
    def then_reply_json(self, hint: object, /) -> AgentEffect[Any]:
        """A value of this type, which the model writes as JSON. For a `@stream` it is the only item."""
        return _Json(self._complete(), shape_of(hint) if isinstance(hint, Hashable) else Shape(hint))

    def reply(self, value: T) -> AgentEffect[T]:
        """Answers with this value. No model, guardrail or memory has a part in it."""
        return _Value(value)

    def error(self, message: str, code: ErrorCode = ErrorCode.BAD_REQUEST) -> AgentEffect[Never]:
        """Refuses the call with a `CommandError`."""
        return _Refusal(_text("error", message), ErrorCode(code))

    def _complete(self) -> Prompt:
        if self._prompt.question is None:
            raise SchemaError("this effect has no question for the model. Add .user_message(...)")
        return self._prompt


effects: Final = Effects(Prompt())


def _text(method: str, text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{method}() takes a str, not {type(text).__name__}")
    return text


def _guardrails(side: str, given: Iterable[Guardrail]) -> tuple[Guardrail, ...]:
    if callable(given) or not all(map(callable, listed := tuple(given))):
        raise TypeError(f"guardrails are a list of functions: write guardrails({side}=[check])")
    return listed


@dataclass(frozen=True)
class _Text(AgentEffect[Any]):
    prompt: Prompt

    async def _answer(self, result: object) -> str:
        return await Reply(self.prompt).whole()

    def _items(self, item: object) -> AsyncIterator[Any]:
        events = item is not str and (item == ReplyEvent or type_of(item) == type_of(ReplyEvent))
        return Reply(self.prompt).run(events=events)


class _Single(AgentEffect[Any]):
    async def _items(self, item: object) -> AsyncIterator[Any]:
        yield await self._answer(item)


@dataclass(frozen=True)
class _Json(_Single):
    prompt: Prompt
    shape: Shape

    async def _answer(self, result: object) -> object:
        reply = Reply(self.prompt, self.shape)
        await reply.whole()
        return reply.value


@dataclass(frozen=True)
class _Value(_Single):
    value: object

    async def _answer(self, result: object) -> object:
        return self.value


@dataclass(frozen=True)
class _Refusal(AgentEffect[Never]):
    message: str
    code: ErrorCode

    async def _answer(self, result: object) -> Never:
        raise CommandError(self.message, self.code)

    async def _items(self, item: object) -> AsyncIterator[Never]:
        yield await self._answer(item)
