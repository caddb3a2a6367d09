"""Every hint in this file is text."""

from __future__ import annotations

import dataclasses
import gc
import sys
import weakref
from datetime import date

import pytest

from agentstream import AgentStream, SchemaError, agent
from agentstream.schema import definition_of
from tests.schema.support import LIMITS, codec, manifest, round_trip

Tree = list["Tree"] | int


@agent
class Early:
    state: Tree

    async def get(self, tree: Tree) -> list[Late]: ...


@dataclasses.dataclass
class Late:
    date: date | None = None
    children: list[Late] = dataclasses.field(default_factory=list)
    more: AgentStream[Late] | None = None


def test_a_record_defined_after_the_agent():
    results = definition_of(Early).methods["get"].result_codec(LIMITS)
    value = [Late(date(2026, 1, 1), [Late()])]
    assert results.decode(results.encode(value, []), None) == value
    assert results.decode_batch(results.encode(value, []), 1) == ([value], None)
    assert [(each["name"], each["kind"]) for each in manifest(Early)["types"]] == [
        ("Late", "record"),
        ("Tree", "alias"),
    ]
    assert round_trip(definition_of(Early).state, [1, [2]]) == [1, [2]]


def define_locally():
    @agent
    class Local:
        state: list[Outer]

        async def get(self) -> Outer: ...

    @dataclasses.dataclass
    class Outer:
        inner: Inner

    @dataclasses.dataclass
    class Inner:
        x: int

    unrelated = Late()
    return Local, Outer(Inner(1)), weakref.ref(unrelated)


def test_classes_defined_in_a_function_that_has_returned():
    cls, value, unrelated = define_locally()
    definition = definition_of(cls)
    results = definition.methods["get"].result_codec(LIMITS)
    assert results.decode(results.encode(value, None), None) == value
    assert round_trip(definition.state, [value]) == [value]
    gc.collect()
    assert unrelated() is None


def test_a_local_class_hides_a_global_one():
    @agent
    class Local:
        async def get(self) -> Late: ...

    @dataclasses.dataclass
    class Late:
        x: int

    assert definition_of(Local).methods["get"].result_type.cls is Late


def test_stored_state_opens_after_a_field_is_added():
    @agent
    class Counter:
        @dataclasses.dataclass
        class State:
            count: int
            step: int = 1

        state: State

    assert codec(definition_of(Counter).state).decode(b"\xa1\x65count\x05", None) == Counter.State(5, 1)


def test_a_name_that_never_appears_fails_at_first_use():
    @agent
    class Broken:
        async def get(self, key: Nowhere) -> None: ...  # noqa: F821

    for _ in range(2):
        with pytest.raises(SchemaError, match=r"Broken\.get\(key\): cannot resolve the hint 'Nowhere'"):
            definition_of(Broken)


def test_a_forward_reference_hides_no_other_mistake():
    with pytest.raises(SchemaError, match=r"Broken\.put\(key\): there is no type hint"):

        @agent
        class Broken:
            async def get(self) -> Nowhere: ...  # noqa: F821

            async def put(self, key) -> None: ...


if sys.version_info >= (3, 12):

    def test_type_statements_and_type_parameters():
        names = {"dataclasses": dataclasses, "__name__": __name__}
        exec(
            "type Nest[T] = list[Nest[T]] | Leaf[T]\n@dataclasses.dataclass\nclass Leaf[T]:\n    item: T",
            names,
        )
        value = [names["Leaf"]("a"), [[]]]
        assert round_trip(names["Nest"][str], value) == value
