"""Looks inside values and their types, to find the streams."""

import copy
import functools
from collections.abc import Callable
from typing import Any

from agentstream import schema
from agentstream.schema import Err, Node, Ok, attributes_by_wire_name

_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})


def map_parts(value: Any, convert: Callable[[Any, Any], object]) -> Any:
    """A copy of a container or record, with each part replaced by `convert(key, part)`. Anything else is kept."""
    kind: type = type(value)
    if kind in _ATOMS:
        return value
    if kind in (list, tuple):
        return kind(convert(index, part) for index, part in enumerate(value))
    if isinstance(value, dict):
        return {key: convert(key, part) for key, part in value.items()}
    if isinstance(value, Ok):
        return Ok(convert("ok", value.value))
    if isinstance(value, Err):
        return Err(convert("err", value.error))
    attributes = attributes_by_wire_name(kind) or {}
    changed = {
        name: part
        for name in attributes.values()
        if (part := convert(name, original := getattr(value, name))) is not original
    }
    if not changed:
        return value
    if isinstance(value, tuple):
        return value._replace(**changed)  # type: ignore[attr-defined]
    # Not through the constructor, whose validators may insist on an AgentStream.
    value = copy.copy(value)
    for name, part in changed.items():
        object.__setattr__(value, name, part)
    return value


def bare(node: Node | None) -> Node | None:
    """The type under any optionals and aliases."""
    while isinstance(node, schema.OptionalType | schema.AliasType):
        node = node.value if isinstance(node, schema.OptionalType) else node.type
    return node


def part_type(node: Node | None, key: Any) -> Node | None:
    """The type of the part that `map_parts` gives under `key`. None where only the value can tell, as in a union."""
    match node:
        case schema.ListType(inner) | schema.DictType(_, inner):
            return inner
        case schema.TupleType(items) if isinstance(key, int) and key < len(items):
            return items[key]
        case schema.ResultType(ok, err):
            return ok if key == "ok" else err
        case schema.RecordType(fields=fields):
            return next((field.type for field in fields if field.attr == key), None)
    return None


@functools.lru_cache(maxsize=1024)
def may_hold_streams(node: Node | None) -> bool:
    return node is None or schema.has_streams(node)
