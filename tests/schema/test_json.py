"""The JSON form, JSON Schema and the canonical form."""

import dataclasses
import datetime as dt
import enum
import json
import math
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID

import pytest

from agentstream import I64, U8, AgentStream, Err, JsonValue, Named, Result, agent
from agentstream.schema import definition_of, from_json, json_schema, to_json, type_of, type_text
from tests.schema.support import echo_agent, refused

NOON = dt.datetime(2026, 3, 1, 12, tzinfo=dt.timezone(dt.timedelta(hours=2)))


class Tone(enum.Enum):
    PLAIN = "plain"


@dataclasses.dataclass
class Cat:
    """Purrs."""

    name: str
    kitten: "Cat | None" = None


@dataclasses.dataclass
class Dog:
    name: str


@pytest.mark.parametrize(
    ("hint", "value", "form"),
    [
        (int, 2**53 + 1, 2**53 + 1),
        (I64, 5, "5"),
        (list[float], [1.0, -0.0, -math.inf], [1.0, -0.0, "-Infinity"]),
        (bytes, b"\xfb\xff", "+/8="),
        (dt.datetime, NOON, "2026-03-01T12:00:00+02:00"),
        (list[dt.timedelta], [dt.timedelta(seconds=each) for each in (100, -0.25, 0)], ["PT100S", "-PT0.25S", "PT0S"]),
        (set[str], {"b", "a"}, ["a", "b"]),
        (dict[int, Tone], {-1: Tone.PLAIN}, {"-1": "plain"}),
        (dict[Tone, int], {Tone.PLAIN: 1}, {"plain": 1}),
        (dict[bool, int], {True: 1}, [[True, 1]]),
        (list[int | float | str], [1, 1.5, "a"], [1, 1.5, "a"]),
        (int | float, 1.0, {"$type": "float", "value": 1.0}),
        (str | bytes, b"a", {"$type": "bytes", "value": "YQ=="}),
        (Cat | Dog, Cat("a"), {"name": "a", "kitten": None}),
        (Cat | Dog, Dog("a"), {"$type": "Dog", "value": {"name": "a"}}),
        (Result[int, str], Err("no"), {"err": "no"}),
    ],
)
def test_json_form(hint, value, form):
    assert json.dumps(to_json(type_of(hint), value)) == json.dumps(form)
    assert from_json(type_of(hint), form, "v") == value


@pytest.mark.parametrize(
    ("hint", "form", "value"),
    [
        (int, 3.0, 3),
        (I64, 5, 5),
        (float, 1, 1.0),
        (bytes, "-_8", b"\xfb\xff"),
        (dt.datetime, "2026-03-01 10:00z", NOON),
        (dt.timedelta, "p1dt2h30m", dt.timedelta(days=1, hours=2.5)),
        (dt.timedelta, 0.1, dt.timedelta(milliseconds=100)),
        (Decimal, 3, Decimal(3)),
        (UUID, "00000000-0000-0000-0000-0000000000FF", UUID(int=255)),
        (int | str, {"$type": "int", "value": 1}, 1),
    ],
)
def test_forms_that_people_type(hint, form, value):
    read = from_json(type_of(hint), form, "v")
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize(
    ("hint", "form", "message"),
    [
        (int, "1", "v: expected int, got str"),
        (int, 1e300, "v: expected int, got float"),
        (list[U8], [1, 256], "v[1]: 256 is out of range"),
        (str, "\ud800", "lone surrogate"),
        (bytes, "not base64!", "v: expected bytes in base64"),
        (Decimal, 0.1, 'write a decimal as a string, such as "0.1"'),
        (dt.datetime, "2026-03-01T10:00", "has no time zone"),
        (dt.timedelta, "P1M", "v: expected a duration such as"),
        (dt.timedelta, math.nan, "v: NaN is not a duration"),
        (Tone, "PLAIN", 'v: expected one of "plain", got "PLAIN"'),
        (dict[int, int], {"x": 1}, 'v[key "x"]: expected int, got str'),
        (dict[int, int], {"1": 1, "01": 1}, "v: one key is there twice"),
        (Cat, {"name": "a", "kitten": {"Name": "b"}}, 'v.kitten: unknown field "Name"; did you mean "name"?'),
        (Cat | Dog, {"name": "a"}, 'v: this fits both Cat and Dog; write {"$type": "Dog", "value": ...}'),
        (Cat | Dog, {"$type": "dog", "value": {}}, 'v: unknown member "dog"; did you mean "Dog"?'),
        (Result[int, str], {"ok": 1, "err": ""}, 'v: expected {"ok": ...} or {"err": ...}'),
        (AgentStream[int], [1, "2"], "v[1]: expected int, got str"),
    ],
)
def test_bad_json(hint, form, message):
    with refused(message):
        from_json(type_of(hint), form, "v")


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_streams(anyio_backend):
    node = type_of(list[AgentStream[AgentStream[bytes]]])
    value = from_json(node, [[["YQ=="], []]], "v")
    assert to_json(node, value, lambda stream, item: type_text(item)) == ["stream[bytes]"]
    with refused("a stream has no JSON form here"):
        to_json(node, value)
    assert [await inner.collect() async for inner in value[0]] == [[b"a"], []]


def test_json_schema_of_parameters():
    @agent
    class Vet:
        async def visit(
            self, from_: Annotated[Cat, Named("from")], doses: tuple[U8, Literal["ml"]] = (1, "ml")
        ) -> None: ...

    cat = {"$ref": "#/$defs/Cat"}
    doses = [{"type": "integer", "minimum": 0, "maximum": 255}, {"type": "string", "enum": ["ml"]}]
    assert json_schema(definition_of(Vet).methods["visit"].params.type) == {
        "type": "object",
        "properties": {
            "from": cat,
            "doses": {"type": "array", "prefixItems": doses, "minItems": 2, "maxItems": 2, "default": [1, "ml"]},
        },
        "required": ["from"],
        "additionalProperties": False,
        "$defs": {
            "Cat": {
                "type": "object",
                "description": "Purrs.",
                "properties": {
                    "name": {"type": "string"},
                    "kitten": {"anyOf": [cat, {"type": "null"}], "default": None},
                },
                "required": ["name"],
                "additionalProperties": False,
            }
        },
    }


# Stored state is kept under these. A row that has to change means that users lose their sessions.
@pytest.mark.parametrize(
    ("hint", "value", "form"),
    [
        (tuple[None, bool, int], (None, True, -12), "[null, true, -12]"),
        (list[float], [1, -0.0, 1e16, 2.5e-7, 1e-4, math.nan], "[1.0, -0.0, 1e+16, 2.5e-07, 0.0001, nan]"),
        (str, 'é"\\\n\x00\x1f\x7f', '"é\\"\\\\\\n\\u0000\\u001f\x7f"'),
        (bytes, b"\x00\xff", "0x00ff"),
        (dt.datetime, NOON, "2026-03-01T10:00:00Z"),
        (dt.date, dt.date(2026, 3, 1), "2026-03-01"),
        (dt.timedelta, dt.timedelta(seconds=1), "1000000us"),
        (UUID, UUID(int=255), "00000000-0000-0000-0000-0000000000ff"),
        (list[Decimal], list(map(Decimal, ["1.50", "-0.0", "-100", "7" * 40])), f"[15e-1, 0, -1e2, {'7' * 40}]"),
        (Tone, Tone.PLAIN, '"plain"'),
        (set[int], {9, 10}, "{10, 9}"),
        (JsonValue, {"b": [1, 1.0], "a": None}, '{"a": null, "b": [1, 1.0]}'),
        (dict[int, str], {2: "b", 1: "a"}, '{1: "a", 2: "b"}'),
        (list[int | list[int]], [7, []], '[int:7, "list[int]":[]]'),
        (Result[int, str], Err("no"), 'err:"no"'),
        (Cat, Cat("a", Cat("b")), '(kitten=(name="b"), name="a")'),
        (AgentStream[int], AgentStream.of([]), "<stream>"),
    ],
)
def test_canonical_form(hint, value, form):
    params = definition_of(echo_agent(hint)).methods["echo"].params
    assert params.canonical({"value": value}) == f"(value={form})"


def test_one_identity_however_it_is_given():
    @agent
    class Room:
        def __init__(self, tags: set[str], name: str = "main", floor: float = 1.0) -> None: ...

    identity = definition_of(Room).identity
    calls = [(({"a", "b"},), {}), ((), {"floor": 1, "tags": frozenset("ba")}), ((set("ba"), "main"), {})]
    assert {identity.canonical(identity.bind(*call)) for call in calls} == {'(tags={"a", "b"})'}
    assert identity.canonical({"tags": set(), "name": "x"}) == '(name="x", tags={})'
    with refused("Room.name: expected str, got int"):
        identity.canonical({"tags": set(), "name": 1})
