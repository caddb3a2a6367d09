"""Generated types and values, through every form."""

import dataclasses
import datetime as dt
import enum
import functools
import json
import operator
from decimal import Decimal
from typing import Annotated, Literal, NamedTuple, TypedDict
from uuid import UUID

import attrs
import cbor2
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentstream import I8, I64, U16, U64, Err, InvalidValue, JsonValue, Named, Ok, Result, SchemaError
from agentstream.schema import Manifest, definition_of, from_json, json_schema, manifest_of, to_json, type_of
from tests.schema.support import LIMITS, by_name, codec, echo_agent, manifest

quick = settings(
    max_examples=150, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)


class Colour(enum.Enum):
    RED = "red"
    BLUE = 2


ints = st.integers(-(2**63), 2**63 - 1)
texts = st.text(st.characters(codec="utf-8"), max_size=5)
zones = st.integers(-1439, 1439).map(lambda minutes: dt.timezone(dt.timedelta(minutes=minutes)))
json_values = st.recursive(
    st.none() | st.booleans() | ints | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts, inner, max_size=2),
    max_leaves=4,
)
keys = st.sampled_from(
    [
        (bool, st.booleans()),
        (int, ints),
        (I8, st.integers(-128, 127)),
        (U16, st.integers(0, 65535)),
        (I64, ints),
        (U64, st.integers(0, 2**64 - 1)),
        (float, st.floats(allow_nan=False)),
        (str, texts),
        (bytes, st.binary(max_size=5)),
        (dt.datetime, st.datetimes(dt.datetime(2, 1, 1), dt.datetime(9998, 1, 1), timezones=zones)),
        (dt.date, st.dates()),
        (dt.timedelta, ints.map(lambda count: dt.timedelta(microseconds=count))),
        (UUID, st.uuids()),
        (Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
        (Colour, st.sampled_from(Colour)),
        (Literal["a", 7, True], st.sampled_from(["a", 7, True])),
        (tuple[int, str], st.tuples(ints, texts)),
        (frozenset[int], st.frozensets(ints, max_size=2)),
    ]
)


def record(family, parts):
    hints = {f"f{index}": hint for index, (hint, _) in enumerate(parts)}
    cls = {
        "dataclass": lambda: dataclasses.make_dataclass("Item", hints.items()),
        "attrs": lambda: attrs.make_class("Item", {name: attrs.field(type=hint) for name, hint in hints.items()}),
        "named tuple": lambda: NamedTuple("Item", hints.items()),
        "typed dict": lambda: TypedDict("Item", hints),
    }[family]()
    return cls, st.builds(
        lambda **fields: cls(**fields), **dict(zip(hints, (values for _, values in parts), strict=True))
    )


def union(parts):
    # A tuple of its own length around each member keeps them apart, whatever they are.
    members = [Annotated[tuple[(hint, *[None] * index)], Named(f"m{index}")] for index, (hint, _) in enumerate(parts)]
    values = [st.tuples(values, *[st.none()] * index) for index, (_, values) in enumerate(parts)]
    return functools.reduce(operator.or_, members), st.one_of(values)


def containers(inner):
    few = st.lists(inner, max_size=3)
    return st.one_of(
        inner.map(lambda t: (list[t[0]], st.lists(t[1], max_size=3))),
        inner.map(lambda t: (tuple[t[0], ...], st.lists(t[1], max_size=3).map(tuple))),
        inner.map(lambda t: (t[0] | None, t[1] | st.none())),
        keys.map(lambda t: (set[t[0]], st.sets(t[1], max_size=3))),
        st.builds(lambda k, v: (dict[k[0], v[0]], st.dictionaries(k[1], v[1], max_size=3)), keys, inner),
        st.builds(lambda a, b: (Result[a[0], b[0]], a[1].map(Ok) | b[1].map(Err)), inner, inner),
        st.builds(lambda a, b: (a[0] | b[0], a[1] | b[1]), keys, keys),
        few.map(lambda ts: (tuple[tuple(t[0] for t in ts)], st.tuples(*(t[1] for t in ts)))),
        st.lists(inner, min_size=2, max_size=3).map(union),
        st.builds(record, st.sampled_from(["dataclass", "attrs", "named tuple", "typed dict"]), few),
    )


types = st.recursive(keys | st.just((JsonValue, json_values)), containers, max_leaves=6)


@quick
@given(types, st.data())
def test_a_value_survives_every_form(typed, data):
    hint, values = typed
    value = data.draw(values)
    wire = codec(hint).encode(value, None)
    decoded = codec(hint).decode(wire, None)
    assert decoded == value
    assert type(decoded) is type(value)
    assert codec(hint).encode(decoded, None) == wire
    assert codec(hint).decode_batch(wire * 10, 10) == ([value] * 10, None)

    node = type_of(hint)
    text = json.dumps(to_json(node, value), allow_nan=False)
    assert codec(hint).encode(from_json(node, json.loads(text), "v"), None) == wire

    loose = by_name(hint)
    plain = codec(loose).decode(wire, None)
    assert codec(hint).decode(codec(loose).encode(plain, None), None) == value
    assert codec(hint).decode(codec(loose).encode(value, None), None) == value
    assert codec(hint).decode(codec(loose).encode(from_json(loose, json.loads(text), "v"), None), None) == value


@quick
@given(types)
def test_a_manifest_survives_parsing(typed):
    written = manifest(echo_agent(typed[0]))
    parsed = Manifest.parse(written)
    assert manifest_of(list(parsed.agents.values())) == written
    schema = json_schema(parsed.agents["Echo"].methods["echo"].params.type)
    assert json.dumps(schema).count('"$ref"') >= len(schema.get("$defs", {}))


@quick
@given(types, st.data())
def test_only_equal_values_share_a_canonical_form(typed, data):
    params = definition_of(echo_agent(typed[0])).methods["echo"].params
    first, second = ({"value": data.draw(typed[1])} for _ in range(2))
    assert params.canonical(first) != params.canonical(second) or first == second
    arrived = params.codec(LIMITS).decode(params.codec(LIMITS).encode(first, None), None)
    assert params.canonical(arrived) == params.canonical(first)


@quick
@given(types, st.data())
def test_damaged_bytes_give_a_value_or_invalid_value(typed, data):
    hint, values = typed
    wire = bytearray(codec(hint).encode(data.draw(values), None))
    start = data.draw(st.integers(0, len(wire)))
    wire[start : start + data.draw(st.integers(0, 2))] = data.draw(st.binary(max_size=3))
    items, error = codec(hint).decode_batch(bytes(wire), 1)
    try:
        value = codec(hint).decode(bytes(wire), None)
    except InvalidValue:
        assert isinstance(error, InvalidValue)
    else:
        assert error is None
        assert codec(hint).encode(items[0], None) == codec(hint).encode(value, None)


@quick
@given(types, json_values)
def test_any_data_gives_a_fitting_value_or_invalid_value(typed, data):
    hint = typed[0]
    for read in (lambda: from_json(type_of(hint), data, "v"), lambda: codec(hint).decode(cbor2.dumps(data), None)):
        try:
            value = read()
        except InvalidValue as error:
            assert error.message.startswith("v")
        else:
            assert codec(hint).encode(value, None)


@quick
@given(types, json_values, st.data())
def test_a_damaged_manifest_parses_or_gives_one_line(typed, junk, data):
    document = holder = manifest(echo_agent(typed[0]))
    while True:
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
        if not (holder[key] and isinstance(holder[key], dict | list) and data.draw(st.integers(0, 9))):
            break
        holder = holder[key]
    holder[key] = junk
    try:
        agents = Manifest.parse(document).agents
    except SchemaError as error:
        assert "\n" not in error.message
    else:
        assert manifest_of(list(agents.values()))["version"] == 1
