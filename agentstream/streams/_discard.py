"""Finds the streams inside a value without its schema, to close those that nobody will read."""

import dataclasses
from collections.abc import Iterable, Iterator

import attrs

_ATOMS = frozenset({str, bytes, int, float, bool, type(None), bytearray})


class Discardable:
    """The base of `AgentStream`, which this module cannot import."""

    __slots__ = ()

    def _discard(self) -> None:
        raise NotImplementedError


def discard(items: Iterable[object]) -> None:
    for stream in streams_in(items):
        stream._discard()


def streams_in(items: Iterable[object]) -> Iterator[Discardable]:
    pending = [item for item in items if type(item) not in _ATOMS]
    seen: set[int] = set()
    while pending:
        value = pending.pop()
        if isinstance(value, Discardable):
            yield value
        elif id(value) not in seen:
            seen.add(id(value))
            pending += [part for part in _parts(value) if type(part) not in _ATOMS]


def _parts(value: object) -> Iterable[object]:
    kind = type(value)
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.values()
    if hasattr(kind, "__pydantic_fields_set__"):
        return vars(value).values()
    if dataclasses.is_dataclass(kind):
        return [getattr(value, field.name, None) for field in dataclasses.fields(kind)]
    if attrs.has(kind):
        return [getattr(value, field.name, None) for field in attrs.fields(kind)]
    return [getattr(value, name, None) for name in getattr(kind, "__match_args__", ())]
