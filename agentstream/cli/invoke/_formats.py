"""The output formats. Each turns what happens in a call into records for stdout."""

import json
from collections.abc import Callable
from typing import Any

from agentstream.cli.invoke._values import json_former, required, unaliased
from agentstream.errors import InvalidValue
from agentstream.schema import MethodDef, Node, StreamType, to_json, type_text
from agentstream.streams import AgentStream

ROOT = "$"
"""The path of the result. A `@stream` method's result is its stream."""

Render = Callable[[list[Any], int], list[bytes]]
"""From consecutive items, and the number of the first, to a record for each."""
Inner = tuple[str, AgentStream[Any], Node]
"""A stream that was in a value: its path, and the type of its items."""

_readable = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_ascii = json.JSONEncoder(separators=(",", ":")).encode  # Some readers take U+2028 or U+0085 for a line's end.


class Format:
    def check(self, method: MethodDef) -> None:
        """Refuses a method whose output it cannot show."""

    def event(self, name: str, **fields: object) -> bytes:
        return b""

    def result(self, node: Node, value: object, form: object) -> bytes:
        raise NotImplementedError

    def items(self, path: str, node: Node) -> Render:
        """For items that hold no stream."""
        forms, render = json_former(node), self.forms(path, node)
        return lambda values, seq: render(forms(values), seq)

    def forms(self, path: str, node: Node) -> Render:
        """For items in their JSON form."""
        raise NotImplementedError


class Text(Format):
    def result(self, node: Node, value: object, form: object) -> bytes:
        if unaliased(node).kind == "null" or isinstance(value, AgentStream):
            return b""
        return self.forms(ROOT, node)([form], 0)[0]

    def forms(self, path: str, node: Node) -> Render:
        prefix = "" if path == ROOT else f"{path}: "
        bare = () if unaliased(node).kind == "json" else (str, int)
        return lambda forms, seq: [
            f"{prefix}{form if type(form) in bare else _readable(form)}\n".encode() for form in forms
        ]


class Raw(Format):
    def check(self, method: MethodDef) -> None:
        node = required(method.result_type)
        if isinstance(node, StreamType) and method.kind != "stream":
            node = required(node.item)
        if node.kind not in ("str", "bytes", "null"):
            raise InvalidValue(
                f"--format raw prints text or bytes, and {method.name} gives {type_text(method.result_type)}. "
                "Use --format text or jsonl"
            )

    def result(self, node: Node, value: object, form: object) -> bytes:
        return b"" if isinstance(value, AgentStream) else self.items(ROOT, node)([value], 0)[0]

    def items(self, path: str, node: Node) -> Render:
        return lambda values, seq: [each.encode() if type(each) is str else each or b"" for each in values]


class JsonLines(Format):
    def event(self, name: str, **fields: object) -> bytes:
        return f"{_ascii({'event': name, **fields})}\n".encode()

    def result(self, node: Node, value: object, form: object) -> bytes:
        return self.event("result", value=form)

    def forms(self, path: str, node: Node) -> Render:
        head = f'{{"event":"item","stream":{_ascii(path)},"seq":'
        return lambda forms, first: [
            f'{head}{seq},"value":{form if type(form) is int else _ascii(form)}}}\n'.encode()
            for seq, form in enumerate(forms, first)
        ]


FORMATS: dict[str, Format] = {"text": Text(), "raw": Raw(), "jsonl": JsonLines()}


class _Place:
    def __init__(self, stream: AgentStream[Any], item: Node) -> None:
        self.stream, self.item = stream, item


def take_streams(node: Node, value: object, path: str) -> tuple[Any, list[Inner]]:
    """A value's JSON form, with `{"$stream": path}` for each of its streams, and those streams."""
    found: list[Inner] = []

    def name(form: object, path: str) -> object:
        match form:
            case _Place():
                found.append((path, form.stream, form.item))
                return {"$stream": path}
            case list():
                return [name(each, f"{path}[{index}]") for index, each in enumerate(form)]
            case dict():
                return {
                    key: name(each, f"{path}.{key}" if key.isidentifier() else f"{path}[{_ascii(key)}]")
                    for key, each in form.items()
                }
        return form

    return name(to_json(node, value, _Place), path), found
