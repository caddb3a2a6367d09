from collections.abc import AsyncIterator

import pytest

from agentstream import AgentStream, App, SchemaError
from agentstream.http import Acl, Endpoint, endpoint, get, post, sse


async def takes_name(self, name: str) -> str: ...
async def two_bodies(self, a: int, b: int) -> None: ...
async def no_hint(self, name) -> None: ...
async def no_result(self): ...
async def takes_list(self, name: list[str]) -> None: ...
async def nested(self) -> AsyncIterator[list[AgentStream[str]]]: ...
async def unknown(self) -> "Nowhere": ...  # noqa: F821
async def odd(self) -> complex: ...
def blocking(self) -> str: ...


@pytest.mark.parametrize(
    ("decorator", "function", "message"),
    [
        (get("/"), takes_name, r"Api.handler\(name\): GET has no body"),
        (get("/{other}"), takes_name, r"the path has \{other\}"),
        (get("/{name:int}"), takes_name, "write each parameter once"),
        (get("/{name}/{name}"), takes_name, "write each parameter once"),
        (get("/{name}"), takes_list, r"a path cannot hold list\[str\]"),
        (post("/"), two_bodies, "a is the body already"),
        (post("/"), no_hint, "a name and a type hint"),
        (post("/"), no_result, "return hint: there is none"),
        (post("/"), unknown, "Nowhere"),
        (post("/"), odd, "complex"),
        (get("/"), blocking, "must be `async def`"),
        (get("/"), nested, "For a stream, use @sse"),
        (sse("/"), nested, "JSON cannot hold a stream"),
        (sse("/{name}"), takes_name, r"gives AsyncIterator\[T\]"),
    ],
)
def test_a_handler_that_cannot_be_served(decorator, function, message):
    copy = type(function)(function.__code__, globals())
    copy.__annotations__ = function.__annotations__
    with pytest.raises(SchemaError, match=message):
        App([endpoint(acl=Acl.ANYONE)(type("Api", (Endpoint,), {"handler": decorator(copy)}))])


def test_mistakes_in_the_decorators():
    with pytest.raises(TypeError, match="acl"):
        endpoint("/a")
    for mistake, message in [
        (lambda: endpoint("/a", acl="anyone"), "Acl.ANYONE or Acl.AUTHENTICATED"),
        (lambda: endpoint(acl=Acl.ANYONE)(type("Api", (), {})), r"class Api\(Endpoint\)"),
        (lambda: get(takes_name), r'write @get\("/path"\)'),
        (lambda: get("/a?q={q}"), "self.request.query"),
        (lambda: sse("/a", method="PUT"), '"GET" or "POST"'),
        (lambda: App([type("Api", (Endpoint,), {})]), "Api lacks its decorator"),
        (lambda: App([endpoint(acl=Acl.ANYONE)(type("Api", (Endpoint,), {}))]), "Api has no handler"),
    ]:
        with pytest.raises(SchemaError, match=message):
            mistake()


def test_two_handlers_of_one_route():
    @endpoint("/a", acl=Acl.ANYONE)
    class Api(Endpoint):
        @get("/{x}")
        async def one(self, x: int) -> None: ...

        @sse("/{y}/")
        async def other(self, y: str) -> AsyncIterator[str]: ...

    with pytest.raises(SchemaError, match=r"Api.one and Api.other both serve GET /a/\{y\}"):
        App([Api])
