"""Typed functions that a model may call."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Final
from weakref import WeakKeyDictionary

from anyio import to_thread

from agentstream.errors import InvalidValue, InvocationFailed, SchemaError
from agentstream.limits import Limits
from agentstream.llm._events import ToolCall, ToolResult
from agentstream.schema import (
    JsonValue,
    Node,
    Parameters,
    codec_for,
    from_json,
    has_streams,
    json_schema,
    signature_of,
    to_json,
)
from agentstream.streams import sole_cause
from agentstream.transport import report

# Below a connection's defaults, so that an event or an exchange which holds such a value can still be sent.
_JSON_LIMITS: Final = Limits(max_value_bytes=1 << 20, max_depth=48)
_is_name: Final = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}").fullmatch  # What every provider takes.


@dataclass(frozen=True)
class Signature:
    name: str
    description: str | None
    parameters: Parameters
    schema: dict[str, Any]
    result: Node


@dataclass(frozen=True)
class Tool:
    function: Callable[..., object]
    signature: Signature


_signatures: WeakKeyDictionary[object, dict[frozenset[str], Signature]] = WeakKeyDictionary()
"""Handlers describe their reply anew for each call, so a function's hints are read only the first time."""


def tool_of(function: Callable[..., object]) -> Tool:
    target, given = function, set[str]()
    if isinstance(function, functools.partial):  # What it binds is hidden, so the model cannot override it.
        target = function.func
        given.update(inspect.signature(target).bind_partial(*function.args, **function.keywords).arguments)
    if not (inspect.isfunction(target) or inspect.ismethod(target)):
        hint = "Write tools(a, b), or tools(*listed)" if isinstance(target, list | tuple) else "Wrap it in a def"
        raise SchemaError(f"a tool is a function or a method, not a {type(target).__name__}. {hint}")
    known, key = _signatures.setdefault(getattr(target, "__func__", target), {}), frozenset(given)
    if key not in known:
        known[key] = _read(target, key)
    return Tool(function, known[key])


def _read(function: Callable[..., object], given: Collection[str]) -> Signature:
    name = function.__name__.lstrip("_")
    if not _is_name(name):
        raise SchemaError(
            f"{name!r} cannot name a tool. Use a def whose name has at most 64 ASCII letters, digits and underscores"
        )
    if inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function):
        raise SchemaError(f"the tool {name} yields, and a model takes one result. Return a list")
    parameters, result = signature_of(function, name, given)
    if has_streams(parameters.type) or has_streams(result):
        raise SchemaError(f"the tool {name} has a stream in its types, and a model takes whole values. Use a list")
    return Signature(name, inspect.getdoc(function), parameters, json_schema(parameters.type), result)


async def call_function(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    """Awaits an async function, and runs a plain one in a thread, which a cancellation leaves behind."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await to_thread.run_sync(functools.partial(function, *args, **kwargs), abandon_on_cancel=True)
    return await result if inspect.isawaitable(result) else result


def _check_json(value: object, label: str) -> None:
    codec_for(JsonValue, label, _JSON_LIMITS).encode(value, None)


def read_arguments(given: str | Mapping[str, Any] | None) -> JsonValue:
    """A model's arguments as an object, or else as the text that it wrote."""
    text = given if isinstance(given, str) else json.dumps(given or {})
    try:
        arguments = json.loads(text.strip() or "{}")
        _check_json(arguments, "arguments")
    except (ValueError, RecursionError, InvalidValue):
        return text
    return arguments if isinstance(arguments, dict) else text


async def run_tool(tools: Mapping[str, Tool], call: ToolCall, debug: bool) -> ToolResult:
    """Whatever goes wrong becomes a result that tells the model so."""

    def failure(reason: str) -> ToolResult:
        return ToolResult(call.id, call.name, reason.encode(errors="replace").decode(), failed=True)

    if (tool := tools.get(call.name)) is None:
        return failure(f"there is no tool {call.name!r}. The tools are: {', '.join(tools) or 'none'}")
    if not isinstance(call.arguments, dict):
        return failure(f"the arguments of {call.name} must be one valid JSON object, of at most 1 MiB")
    try:
        arguments = from_json(tool.signature.parameters.type, call.arguments, call.name)
    except InvalidValue as error:
        return failure(error.message)
    try:
        value = await call_function(tool.function, **arguments)
    except Exception as raised:
        # The model can repeat what it is told, so it learns no more of an exception than a caller would.
        cause = sole_cause(raised)
        return failure(cause.message if isinstance(cause, InvocationFailed) else report(call.name, cause, debug))
    try:
        result = to_json(tool.signature.result, value, label=f"{call.name}()")
        _check_json(result, f"{call.name}()")
    except InvalidValue as error:
        return failure(f"{report(call.name, error, False)}: its result cannot be used: {error.message}")
    return ToolResult(call.id, call.name, result)
