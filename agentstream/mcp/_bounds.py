"""`@bounded`, which makes a tool of a method that has streams."""

import inspect
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, overload

from agentstream.errors import SchemaError
from agentstream.schema import BOUNDS

F = TypeVar("F", bound=Callable[..., Any])


class Bounds(NamedTuple):
    items: int
    bytes: int
    seconds: float


@overload
def bounded(function: F, /) -> F: ...
@overload
def bounded(*, items: int = ..., bytes: int = ..., seconds: float = ...) -> Callable[[F], F]: ...
def bounded(function: Any = None, /, *, items: int = 1000, bytes: int = 100_000, seconds: float = 30.0) -> Any:
    """Offers a method that has streams as an MCP tool, in which each stream is an array.

    The tool reads its result's streams until they end, or until they have given `items` items or `bytes` bytes of JSON
    in all, or until `seconds` have passed. Other callers of the method are not affected.
    """
    for name, value in ("items", items), ("bytes", bytes):
        if type(value) is not int or value < 1:
            raise SchemaError(f"@bounded: {name} must be a whole number of at least 1, not {value!r}")
    if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
        raise SchemaError(f"@bounded: seconds must be a finite number above 0, not {seconds!r}")

    def decorate(function: F) -> F:
        if not inspect.isfunction(function):
            raise SchemaError("@bounded goes on a method, and takes its bounds by name, as in @bounded(items=100)")
        setattr(function, BOUNDS, Bounds(items, bytes, seconds))
        return function

    return decorate if function is None else decorate(function)
