"""Reads the routes of endpoint classes, and checks their handlers' types."""

import collections.abc as abc
import inspect
import re
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from starlette.responses import Response

from agentstream.errors import SchemaError
from agentstream.http._endpoint import DECLARATION, Acl, Declaration, Endpoint, Mark, marks_of
from agentstream.schema import Node, has_streams, type_of, type_text
from agentstream.streams import AgentStream

_ITERATORS = (abc.AsyncIterator, abc.AsyncIterable, abc.AsyncGenerator, AgentStream)
_PARAMETER = re.compile(r"\{([A-Za-z_]\w*)(:path)?\}", re.ASCII)
_NOT_IN_A_PATH = ("list", "set", "tuple", "dict", "record", "result")


@dataclass(frozen=True)
class Body:
    name: str
    type: Node
    required: bool


@dataclass(frozen=True)
class Route:
    cls: type[Endpoint]
    attr: str
    acl: Acl
    method: str
    path: str
    sse: bool
    durable: bool
    parameters: dict[str, Node]
    """Those in the path."""
    body: Body | None
    result: Node | None
    """For `@sse`, one item. None if the handler makes its own `Response`."""

    @property
    def label(self) -> str:
        return f"{self.cls.__name__}.{self.attr}"


def routes_of(endpoints: Sequence[type[Endpoint]]) -> list[Route]:
    """In the order in which they are tried. Raises `SchemaError`."""
    routes: dict[tuple[str, str], Route] = {}
    for cls in endpoints:
        for route in _routes(cls):
            other = routes.setdefault((route.method, _PARAMETER.sub(r"{\2}", route.path)), route)
            if other is not route:
                raise SchemaError(f"{other.label} and {route.label} both serve {route.method} {route.path}")
    # A fixed segment goes before a parameter, so that /users/{name} does not hide /users/me.
    return sorted(routes.values(), key=lambda route: [("{" in part) + (":" in part) for part in route.path.split("/")])


def _routes(cls: type[Endpoint]) -> list[Route]:
    declaration: Declaration | None = getattr(cls, DECLARATION, None)
    if declaration is None:
        raise SchemaError(f'{cls.__name__} lacks its decorator. Put @endpoint("/prefix", acl=...) on the class')
    try:
        inspect.signature(cls).bind()
    except TypeError:
        raise SchemaError(f"{cls.__name__}.__init__: an endpoint is made for each request, with no arguments") from None
    members = {attr: value for base in reversed(cls.__mro__) for attr, value in vars(base).items()}
    routes = [_route(cls, declaration, attr, each, mark) for attr, each in members.items() for mark in marks_of(each)]
    if not routes:
        raise SchemaError(f"{cls.__name__} has no handler. Put @get, @post, @put, @delete or @sse on a method")
    return routes


def _route(cls: type[Endpoint], declaration: Declaration, attr: str, function: Any, mark: Mark) -> Route:
    place, path = f"{cls.__name__}.{attr}", declaration.prefix + mark.path or "/"
    if attr in ("client", "request"):
        raise SchemaError(f"{place}: self.{attr} would hide this handler. Give it another name")
    named = [name for name, _ in _PARAMETER.findall(path)]
    if len(set(named)) < len(named) or re.search("[{}]", _PARAMETER.sub("", path)):
        raise SchemaError(f"{place}: in {path}, write each parameter once, as {{name}} or {{name:path}}")
    try:
        hints = typing.get_type_hints(function, include_extras=True)
    except NameError as error:
        raise SchemaError(f"{place}: cannot resolve a hint: {error}. Define it at the top of the module") from None
    types, body = {}, None
    given = dict(list(inspect.signature(function).parameters.items())[1:])
    if absent := [name for name in named if name not in given]:
        raise SchemaError(f"{place}: the path has {{{absent[0]}}}. Add the parameter `{absent[0]}: str`")
    for name, parameter in given.items():
        where = f"{place}({name})"
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY) or name not in hints:
            raise SchemaError(f"{where}: a handler's parameter has a name and a type hint, as in `{name}: str`")
        node = _node(hints[name], where)
        if name in named:
            if node.kind in _NOT_IN_A_PATH:
                raise SchemaError(f"{where}: a path cannot hold {type_text(node)}. Take it as the body")
            types[name] = node
        elif mark.method == "GET":
            raise SchemaError(f"{where}: GET has no body. Put {{{name}}} in the path, or read self.request.query")
        elif body is not None:
            raise SchemaError(f"{where}: {body.name} is the body already. Make one record of the two")
        else:
            body = Body(name, node, parameter.default is parameter.empty)
    result = _result(function, hints, mark, f"{place}, in its return hint")
    return Route(cls, attr, declaration.acl, mark.method, path, mark.sse, mark.durable, types, body, result)


def _result(function: Callable[..., object], hints: dict[str, Any], mark: Mark, place: str) -> Node | None:
    if "return" not in hints:
        raise SchemaError(
            f"{place}: there is none. Add one, such as `-> {'AsyncIterator[str]' if mark.sse else 'str'}`"
        )
    hint, function = hints["return"], inspect.unwrap(function)
    if mark.sse:
        if get_origin(hint) not in _ITERATORS or not get_args(hint) or inspect.isgeneratorfunction(function):
            raise SchemaError(f"{place}: an @sse handler is `async def`, and gives AsyncIterator[T] or AgentStream[T]")
        return _node(get_args(hint)[0], place)
    if get_origin(hint) in _ITERATORS or inspect.isasyncgenfunction(function):
        raise SchemaError(f"{place}: @{mark.method.lower()} answers once. For a stream, use @sse")
    if not inspect.iscoroutinefunction(function):
        raise SchemaError(f"{place.partition(',')[0]}: a handler must be `async def`. Add `async`")
    return None if inspect.isclass(hint) and issubclass(hint, Response) else _node(hint, place)


def _node(hint: object, place: str) -> Node:
    node = type_of(hint, place)
    if has_streams(node):
        raise SchemaError(f"{place}: JSON cannot hold a stream. Use a list, or an @sse handler of its own")
    return node
