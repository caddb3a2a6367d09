"""Wire forms, strictness and error paths."""

import dataclasses
import datetime as dt
import enum
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar
from uuid import UUID

import attrs
import cbor2
import pydantic
import pytest
from typing_extensions import TypeAliasType

from agentstream import I8, I64, U8, U64, AgentStream, Err, InvalidValue, JsonValue, Named, Ok, Result, StreamClosed
from tests.schema.support import codec, refused, round_trip

T = TypeVar("T")
UserId = NewType("UserId", int)
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))
Tree = TypeAliasType("Tree", "list[Tree] | int")


class Tone(enum.StrEnum):
    PLAIN = "plain"


class Planet(enum.Enum):
    EARTH = (5.97, 6.37)


@dataclasses.dataclass
class Point:
    x: int
    y: int = 0


@dataclasses.dataclass
class Point3(Point):
    z: int = 0


@dataclasses.dataclass
class Page(Generic[T]):
    items: list[T]
    next: "Page[T] | None" = None


@dataclasses.dataclass
class Words(Page[str]):
    date: "dt.date | None" = None


@attrs.frozen
class Secret:
    _key: str = attrs.field(validator=attrs.validators.min_len(2))
    size: int = attrs.field(init=False, default=2)


class Span(NamedTuple):
    start: int
    end: "int" = 9


class Cat(TypedDict):
    name: str
    kind: Literal["cat"]


class Dog(TypedDict):
    name: str
    kind: Literal["dog"]
    age: NotRequired[U8]


class Model(pydantic.BaseModel):
    count: U8 = pydantic.Field(alias="Count", gt=0)
    later: "Later | None" = None


class Later(pydantic.BaseModel):
    text: str


class Box(pydantic.BaseModel, Generic[T]):
    item: T


@dataclasses.dataclass
class Section:
    body: AgentStream[str]


@pytest.mark.parametrize(
    ("hint", "value", "plain"),
    [
        (None, None, None),
        (int, 2**53 + 1, 2**53 + 1),
        (I64, -(2**63), -(2**63)),
        (I64, 2**63 - 1, 2**63 - 1),
        (U64, 2**64 - 1, 2**64 - 1),
        (UserId, 7, 7),
        (str, "\ufeff\U0001f600\x00\u2028e\u0301", "\ufeff\U0001f600\x00\u2028e\u0301"),
        (dt.datetime, dt.datetime(1, 2, 3, 4, 5, 6, 70, dt.UTC), "0001-02-03T04:05:06.000070Z"),
        (dt.datetime, dt.datetime(1900, 1, 1, tzinfo=dt.timezone(dt.timedelta(seconds=-30))), "1900-01-01T00:00:30Z"),
        (dt.date, dt.date(2026, 3, 1), "2026-03-01"),
        (dt.timedelta, dt.timedelta(microseconds=-1), -1),
        (UUID, UUID(int=255), "00000000-0000-0000-0000-0000000000ff"),
        (Decimal, Decimal("1.50"), "1.50"),
        (Tone, Tone.PLAIN, "plain"),
        (Planet, Planet.EARTH, "EARTH"),
        (Literal[Tone.PLAIN, None], Tone.PLAIN, "plain"),
        (JsonValue, {"a": [1, 1.5, None, True]}, {"a": [1, 1.5, None, True]}),
        (Sequence[int], [1], [1]),
        (Mapping[Tone, int], {Tone.PLAIN: 1}, [["plain", 1]]),
        (tuple[()], (), []),
        (float | int, 1, ["int", 1]),
        (int | bool, True, ["bool", True]),
        (str | Tone, Tone.PLAIN, ["Tone", "plain"]),
        (str | Tone, "plain", ["str", "plain"]),
        (list[int] | list[str] | None, ["a"], ["list[str]", ["a"]]),
        (Literal["a"] | Literal["b"] | int, "b", ["literal", "b"]),
        (Annotated[int, Named("count")] | str, 1, ["count", 1]),
        (Point | Point3, Point3(1), ["Point3", {"x": 1, "y": 0, "z": 0}]),
        (Cat | Dog, {"name": "a", "kind": "dog"}, ["Dog", {"name": "a", "kind": "dog"}]),
        (Result[None, None], Err(None), ["err", None]),
        (Result[int, str] | str, Ok(1), ["result[int, str]", ["ok", 1]]),
        (Pair[int], (1, 2), [1, 2]),
        (Tree, [1], ["list[Tree]", [["int", 1]]]),
        (Page[int], Page([1], Page([])), {"items": [1], "next": {"items": [], "next": None}}),
        (Words, Words(["a"]), {"items": ["a"], "next": None, "date": None}),
        (Secret, Secret("ab"), {"_key": "ab"}),
        (Span, Span(1), {"start": 1, "end": 9}),
        (Model, Model(Count=1, later=Later(text="a")), {"count": 1, "later": {"text": "a"}}),
        (Box[int], Box[int](item=1), {"item": 1}),
    ],
)
def test_wire_form(hint, value, plain):
    assert repr(cbor2.loads(codec(hint).encode(value, None))) == repr(plain)
    decoded = codec(hint).decode(cbor2.dumps(plain), None)
    assert (decoded, type(decoded)) == (value, type(value))


def test_the_documented_bytes():
    page = (Path(__file__).parents[2] / "docs/values.md").read_text()
    documented = re.findall(r"\| `((?:[0-9a-f]{2} ?)+)` \|$", page, re.M)
    examples = [
        (int, -2),
        (U64, 2**64 - 1),
        (float, 1.0),
        (dt.timedelta, dt.timedelta(seconds=1.5)),
        (dict[str, int], {"a": 1}),
        (dict[int, str], {1: "a"}),
        (int | str, 7),
        (Result[int, str], Err("no")),
        (Section, Section(AgentStream.of([]))),
    ]
    assert [codec(hint).encode(value, []).hex(" ") for hint, value in examples] == documented


@pytest.mark.parametrize("value", [1.0, -0.0, math.nan, math.inf, -math.inf, 5e-324])
def test_floats_are_kept(value):
    assert repr(round_trip(float, value)) == repr(value)
    assert repr(codec(float).decode(cbor2.dumps(value, canonical=True), None)) == repr(value)


def test_an_int_is_a_float():
    assert repr(round_trip(list[float], [1])) == repr(codec(list[float]).decode(b"\x81\x01", None)) == "[1.0]"


def test_buffers_are_copied_as_bytes():
    assert round_trip(list[bytes], [bytearray(b"a"), memoryview(b"abcd").cast("H")]) == [b"a", b"abcd"]


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (int, True, "v: expected int, got bool"),
        (int, "1", "v: expected int, got str"),
        (int, 1.0, "v: expected int, got float"),
        (int, 2**63, "v: 9223372036854775808 is out of range for int"),
        (U64, -1, "v: -1 is out of range for u64"),
        (I8, 128, "v: 128 is out of range for i8 (-128 to 127)"),
        (float, 2**53 + 1, "v: a float cannot hold 9007199254740993 exactly"),
        (float, False, "v: expected float, got bool"),
        (bool, 1, "v: expected bool, got int"),
        (None, 0, "v: expected null, got int"),
        (str, b"a", "v: expected str, got bytes"),
        (bytes, "a", "v: expected bytes, got str"),
        (Literal[1], True, "v: expected one of 1, got true"),
        (Literal["a"], "b" * 9999, 'v: expected one of "a", got "bbb'),
        (list[str], "abc", "v: expected list, got str"),
        (list[str], ["a", "b", 3], "v[2]: expected str, got int"),
        (dict[str, list[int]], {"k": [None]}, 'v["k"][0]: expected int, got null'),
        (JsonValue, {"k": [math.nan]}, 'v["k"][0]: JSON has no nan'),
        (JsonValue, [b""], "v[0]: expected a JSON value, got bytes"),
        (Dog, {"kind": "dog"}, 'v: missing field "name"'),
        (Dog, {"kind": "dog", "name": "a", "age": 256}, "v.age: 256 is out of range"),
    ],
)
def test_refused_in_both_directions(hint, value, message):
    with refused(message):
        codec(hint).encode(value, None)
    with refused(message):
        codec(hint).decode(cbor2.dumps(value), None)


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (list[str], ["a", "b\ud800"], "v[1]: the text has a lone surrogate at index 1"),
        (str, "\udc00", "v: the text has a lone surrogate"),
        (dict[str, int], {"\udc00": 1}, r'v[key "\udc00"]: the text has a lone surrogate'),
        (dict[str, int], {1: 1}, "v[key 1]: expected str, got int"),
        pytest.param(int, 10**5000, "an integer of 16610 bits is out of range", id="huge"),
        (dt.datetime, dt.datetime(2026, 1, 1), "v: the datetime has no time zone"),
        (dt.date, dt.datetime(2026, 1, 1), "v: expected date, got datetime"),
        (dt.timedelta, dt.timedelta.max, "longer than 2**63 microseconds"),
        (Decimal, Decimal("NaN"), "a decimal must be finite"),
        (Tone, "plain", "v: expected Tone, got str"),
        (tuple[int, int], (1,), "v: expected a tuple of 2, got one of 1"),
        (Point, {"x": 1}, "v: expected Point, got dict"),
        (Page[int], Page([], Page(["a"])), "v.next.items[0]: expected int, got str"),
        (Result[int, str], 1, "v: expected Ok or Err, got int"),
        (Result[int, str], Err(1), "v.error: expected str, got int"),
        (int | str, 1.5, "v: expected int | str, got float"),
        (int | Point, Point(None), "v.x: expected int, got null"),
        (Cat | Dog, {"name": 1, "kind": "dog"}, "v.name: expected str, got int"),
        (Cat | Dog, {"name": "a", "kind": "eel"}, "v: this dict fits no member of Cat | Dog"),
        (Section, Section(["a"]), "v.body: expected AgentStream, got list; wrap it in AgentStream.of(...)"),
    ],
)
def test_refused_when_sent(hint, value, message):
    with refused(message):
        codec(hint).encode(value, [])


@pytest.mark.parametrize(
    ("hint", "plain", "message"),
    [
        (dt.datetime, "2026-03-01T09:30:00", "v: expected a datetime such as"),
        (dt.datetime, "2026-03-01T09:30:00.1234567Z", "v: expected a datetime such as"),
        (dt.date, "2026-02-30", "v: expected a date such as"),
        (dt.timedelta, 2**64 - 1, "longer than 2**63 microseconds"),
        (UUID, "0" * 32, "v: expected a uuid such as"),
        (Decimal, "1_0", "v: expected a decimal such as"),
        (Decimal, "1" * 1001, "v: expected a decimal such as"),
        (set[int], [1, 1], "v: one element is there twice"),
        (dict[int, int], [[1, 1], [1, 2]], "v: one key is there twice"),
        (set[UUID], [str(UUID(int=n * (2**61 - 1))) for n in range(65)], "are equal or have one hash"),
        (int | str, 1, "v: expected [tag, value] for int | str, got int"),
        (int | str, ["bytes", b""], 'v: unknown member "bytes"'),
        (Secret, {"_key": "a"}, "v: Secret refused its fields: Length of '_key' must be >= 2"),
        (list[Model], [{"count": 0}], "v[0]: Model refused its fields: count Input should be greater than 0"),
        (int, cbor2.CBORTag(24947, 0), "v: expected int, got a stream"),
        (AgentStream[int], cbor2.CBORTag(24947, 0), "v: the value refers to a stream, but none came with it"),
    ],
)
def test_refused_when_received(hint, plain, message):
    with refused(message):
        codec(hint).decode(cbor2.dumps(plain), None)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "it is cut short"),
        ("8201", "it is cut short"),
        ("69", "it is cut short"),
        ("1b00", "it is cut short"),
        ("0101", "bytes follow its end"),
        ("9f01ff", "lengths must be definite"),
        ("1c", "byte 0x1c starts no item"),
        ("c24101", "tag 2 is not allowed"),
        ("d81c80", "tag 28 is not allowed"),
        ("d9617320", "a stream's index must be an unsigned integer"),
        ("a10101", "a map's keys must be text"),
        ("a1416101", "a map's keys must be text"),
        ("a2616101616102", "error decoding map"),
        ("63eda080", "error decoding text"),
    ],
)
def test_malformed_bytes(data, message):
    with refused(f"v: malformed value: {message}"):
        codec(JsonValue).decode(bytes.fromhex(data), None)


def test_records_and_unions_can_grow():
    assert codec(Point).decode(codec(Point3).encode(Point3(1, 2, 3), None), None) == Point(1, 2)
    assert codec(Point3).decode(codec(Point).encode(Point(1, 2), None), None) == Point3(1, 2, 0)
    assert codec(bytes | str | bool | int).decode(codec(int | str).encode("a", None), None) == "a"


def test_two_records_of_one_name_in_a_union():
    other = dataclasses.dataclass(type("Point", (), {"__annotations__": {"x": int}, "__module__": "maps"}))
    assert round_trip(list[Point | other], [other(1), Point(1)]) == [other(1), Point(1)]


@pytest.mark.parametrize("size", [0, 1, 23, 24, 255, 256, 65535, 65536, 1_100_000])
def test_strings_and_batches_of_each_length(size):
    for hint, value in ((str, "a" * size), (bytes, b"a" * size)):
        wire = codec(hint).encode(value, None)
        assert wire == cbor2.dumps(value)
        assert codec(hint).decode_batch(wire * 2, 2) == ([value] * 2, None)
        items, error = codec(hint).decode_batch((wire * 2)[:-1], 2)
        assert (items, error.message) == ([value], "v: malformed value: it is cut short")


@pytest.mark.parametrize(
    ("data", "count", "good", "message"),
    [
        ("0102616103", 4, [1, 2], "v: expected i8, got str"),
        ("01f5", 2, [1], "v: expected i8, got bool"),
        ("01" * 20 + "f5", 21, [1] * 20, "v: expected i8, got bool"),
        ("01" * 20 + "1880", 21, [1] * 20, "v: 128 is out of range for i8 (-128 to 127)"),
        ("011880", 2, [1], "v: 128 is out of range for i8 (-128 to 127)"),
        ("01c101", 2, [1], "v: malformed value: tag 1 is not allowed"),
        ("0102", 2**64, [1, 2], "v: malformed value: it is cut short"),
        ("0102", 1, [1], "v: malformed value: bytes follow the last item of its batch"),
    ],
)
def test_a_batch_gives_the_items_before_the_bad_one(data, count, good, message):
    items, error = codec(I8).decode_batch(bytes.fromhex(data), count)
    assert (items, error.message) == (good, message)


def test_streams_are_numbered_and_claimed_with_their_item_codecs():
    nested = codec(tuple[dict[str, Result[Section, str]], AgentStream[Section] | int | None])
    first, second, found = AgentStream.of([]), AgentStream.of([]), []
    value = ({"a": Ok(Section(first))}, second)
    wire = nested.encode(value, found)
    assert [(each, item.has_streams) for each, item in found] == [(first, False), (second, True)]
    with refused("Section.body[*]: expected str, got int"):
        found[0][1].encode(1, None)
    assert nested.decode(wire, lambda index, item: found[index][0] if item is found[index][1] else None) == value


def test_a_bad_value_finds_no_stream():
    stream, found = AgentStream.of([]), []
    with refused("v[1]: the same stream appears twice"):
        codec(list[AgentStream[int]]).encode([stream, stream], found)
    with refused("v[1]: expected int"):
        codec(tuple[AgentStream[int], int]).encode((stream, ""), found)
    assert found == []
    codec(tuple[AgentStream[int], int] | tuple[AgentStream[int], str]).encode((stream, ""), found)
    assert len(found) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_closed_stream_cannot_be_sent(anyio_backend):
    stream = AgentStream.of([1])
    await stream.close()
    with pytest.raises(StreamClosed):
        codec(AgentStream[int] | int).encode(stream, [])


def test_a_stream_in_an_unknown_field_is_not_claimed():
    wire = cbor2.dumps({"new": [cbor2.CBORTag(24947, 0)], "body": cbor2.CBORTag(24947, 1)})
    assert codec(Section).decode(wire, lambda index, item: index) == Section(1)


def test_a_refused_claim_gets_its_path():
    def claim(index, item):
        raise InvalidValue("no stream 3")

    with refused("v.body: no stream 3"):
        codec(Section).decode(cbor2.dumps({"body": cbor2.CBORTag(24947, 3)}), claim)
