"""What `deploy` counts as breaking. test_deploy.py runs the command itself."""

import enum
from collections.abc import AsyncIterator
from dataclasses import dataclass, field, make_dataclass
from typing import Literal

import pytest

from agentstream import I8, I64, AgentStream, Result, agent, stream
from agentstream.cli.project._changes import breaking_changes
from agentstream.schema import Manifest, definition_of, manifest_of


def changes(old, new):
    return breaking_changes(*(Manifest.parse(manifest_of([definition_of(cls)])) for cls in (old, new)))


def service(takes=int, gives=int):
    @agent("Shop")
    class Shop:
        async def buy(self, item: takes) -> gives: ...

    return Shop


@dataclass
class Tree:
    children: list["Tree"]


One = make_dataclass("One", [("a", int)])
Two = make_dataclass("Two", [("a", int), ("b", int)])
Padded = make_dataclass("Padded", [("a", int), ("b", int, field(default=0))])
Few, More = enum.StrEnum("Few", "a b"), enum.StrEnum("More", "a b c")


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (int, int | None),
        (I8, int),
        (int, I64),
        (I8, float),
        (Few, More),
        (Literal["a"], str),
        (int | str, int | str | bytes),
        (Two, One),
        (list[I8], list[int]),
        (dict[str, Few], dict[str, More]),
        (tuple[int, I8], tuple[int, int]),
        (Result[int, Few], Result[int, More]),
        (AgentStream[AgentStream[I8]], AgentStream[AgentStream[int]]),
    ],
    ids=str,
)
def test_arguments_may_widen_and_results_may_narrow(narrow, wide):
    assert changes(service(narrow, wide), service(wide, narrow)) == []
    taken, given = changes(service(wide, narrow), service(narrow, wide))
    assert taken.startswith("Shop.buy.item") and given.startswith("Shop.buy()")


@pytest.mark.parametrize(("old", "new"), [(One, Padded), (Padded, One), (Tree, Tree)])
def test_records_may_be_renamed_and_may_gain_or_lose_a_field_with_a_default(old, new):
    assert changes(service(old, old), service(new, new)) == []


def test_each_kind_of_change_is_named():
    @agent("Shop")
    class Old:
        def __init__(self, region: str = "eu") -> None: ...
        async def gone(self) -> None: ...
        async def turned(self) -> int: ...
        async def changed(self, dropped: int, kept: int = 1) -> int: ...

    @agent("Shop")
    class New:
        def __init__(self, region: str = "us") -> None: ...
        @stream
        async def turned(self) -> AsyncIterator[int]:
            yield 1

        async def changed(self, kept: int, extra: int = 0) -> str: ...
        async def added(self) -> None: ...

    assert sorted(changes(Old, New)) == [
        "Shop.changed(): it was int, and is now str",
        "Shop.changed.dropped: the parameter is gone",
        "Shop.changed.kept: it is now required",
        "Shop.gone: the method is gone",
        "Shop.region: its default changed, so the same arguments now name another session",
        "Shop.turned: it is now a @stream method",
    ]
    assert changes(Old, agent("Other")(type("Other", (), {}))) == ["Shop: the agent is gone"]
