"""Each limit at its value and one past it, when sending, receiving and reading a batch."""

import dataclasses
from typing import TypedDict

import pytest

from agentstream import AgentStream, ErrorCode, JsonValue, Limits, Ok, Result
from agentstream.schema import from_json, to_json, type_of
from tests.schema.support import codec, refused


@dataclasses.dataclass
class Link:
    next: "Link | None" = None


class Left(TypedDict):
    child: "Left | Right | None"
    value: int


class Right(TypedDict):
    child: "Left | Right | None"
    value: str


def chain(depth):
    return Link(chain(depth - 1) if depth > 1 else None)


def past(name):
    return refused(name, ErrorCode.LIMIT_EXCEEDED)


@pytest.mark.parametrize(
    ("name", "size", "hint", "value"),
    [
        ("max_value_bytes", 4, str, "abc"),
        ("max_value_bytes", 303, str, "a" * 300),
        ("max_value_bytes", 5003, bytes, b"a" * 5000),
        ("max_value_bytes", 3, int, 256),
        ("max_value_bytes", 5, list[str], ["a", "b"]),
        ("max_value_bytes", 7, Link, Link()),
        ("max_depth", 2, list[list[int]], [[]]),
        ("max_depth", 2, list[list[int]], [[1]]),
        ("max_depth", 2, dict[int, int], {1: 1}),
        ("max_depth", 2, int | set[int], {1}),
        ("max_depth", 2, Result[tuple[()], int], Ok(())),
        ("max_depth", 3, JsonValue, {"a": [{}]}),
        ("max_depth", 64, Link, chain(64)),
        ("max_depth", 200, Link, chain(200)),
        ("max_elements", 3, dict[str, list[int]], {"a": [7, 8]}),
        ("max_elements", 3, dict[int, int], {1: 1}),
        ("max_elements", 3, Link, chain(3)),
        ("max_elements", 2, Left, {"child": None, "value": 1}),
        ("max_elements", 5, list[int] | list[str], ["a", "b", "c"]),
        ("max_elements", 10_000, list[None], [None] * 10_000),
    ],
    ids=lambda each: str(each)[:20] if isinstance(each, str | int) else "",
)
def test_at_the_limit_and_one_past(name, size, hint, value):
    roomy, tight = (codec(hint, Limits(**{name: each})) for each in (size, size - 1))
    wire = roomy.encode(value, None)
    assert roomy.encode(roomy.decode(wire, None), None) == wire
    items, error = roomy.decode_batch(wire * 2, 2)
    assert (len(items), error) == (2, None)
    with past(f"{name} ({size - 1})"):
        tight.encode(value, None)
    with past(f"{name} ({size - 1})"):
        tight.decode(wire, None)
    with past(f"{name} ({size - 1})"):
        raise tight.decode_batch(wire * 2, 2)[1]


def test_a_stream_adds_no_depth():
    shallow = codec(list[AgentStream[int]], Limits(max_depth=1))
    assert shallow.decode(shallow.encode([AgentStream.of([])], []), lambda index, item: index) == [0]


def test_a_value_that_holds_itself():
    link, items = Link(), []
    link.next = link
    items.append(items)
    for hint, value in ((Link, link), (JsonValue, items)):
        with past("max_depth"):
            codec(hint).encode(value, None)
        with past("max_depth"):
            to_json(type_of(hint), value)
    with past("max_depth"):
        from_json(type_of(JsonValue), items, "v")


def test_shared_parts_are_refused_before_they_are_multiplied():
    value = []
    for _ in range(40):
        value = [value, value]
    with past("max_elements"):
        codec(JsonValue, Limits(max_elements=1000)).encode(value, None)
    with past("max_value_bytes"):
        codec(list[str]).encode(["a" * (1 << 20)] * 100_000, None)


def test_claimed_sizes_allocate_nothing():
    with past("max_elements"):
        codec(JsonValue).decode(b"\x9b" + b"\x7f" * 8, None)
    with refused("cut short"):
        codec(bytes).decode(b"\x5b" + b"\x7f" * 8, None)
    with past("max_depth"):
        codec(JsonValue).decode(b"\x81" * 100_000, None)


def test_look_alike_unions_do_not_take_exponential_time():
    value, bad = None, 7
    for _ in range(30):
        value, bad = {"child": value, "value": "a"}, {"child": bad, "value": "a"}
    with refused("child: expected Left | Right, got int"):
        codec(Right).encode(bad, None)
    with refused("child: expected Left | Right, got int"):
        from_json(type_of(Right), bad, "v")
    read = from_json(type_of(Right), value, "v")
    assert read == value
    assert codec(Right).decode(codec(Right).encode(value, None), None) == value
    assert to_json(type_of(Right), value) == value
