"""Reads a session, a method's arguments and a time from the command line."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from agentstream.cli.invoke._stdin import Stdin
from agentstream.cli.invoke._values import brief, read_value, required
from agentstream.client import find
from agentstream.errors import CommandError, InvalidValue
from agentstream.schema import (
    AgentDef,
    Field,
    Manifest,
    MethodDef,
    Parameters,
    StreamType,
    from_json,
    has_streams,
    nearest,
    type_text,
)

T = TypeVar("T")

_USE_THE_SDK = "The command line feeds one stream that is a parameter itself. For more, call it through the SDK"
_TOKEN = re.compile(r"""(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|.""")
_OFFSET = re.compile(r"(?i)\+(?=.)(?:(\d+)d)?(?:(\d+)h)?(?:(\d+)m)?(?:(\d+(?:\.\d+)?)s)?")


def named(known: Mapping[str, T], name: str, what: str) -> T:
    try:
        return find(known, name.strip(), what)
    except CommandError as error:
        raise InvalidValue(error.message, error.code) from None


def read_session(manifest: Manifest, text: str) -> tuple[AgentDef, dict[str, object]]:
    """Reads `Agent`, or `Agent(ARG, name=ARG)`."""
    name, bracket, rest = text.strip().partition("(")
    agent = named(manifest.agents, name, "agent")
    if bracket and not rest.endswith(")"):
        raise InvalidValue(f"{brief(text)} has no closing bracket. Write it as in {_example(agent)}")
    words = [word.strip() for word in _between_commas(rest[:-1])]
    try:
        given = _bind(agent.identity, words[:-1] if not words[-1] else words, spaced=True)
    except InvalidValue as error:
        raise InvalidValue(f"{error.message}. Write the session as in {_example(agent)}") from None
    return agent, {field.attr: _identity_value(agent, field, word.strip()) for field, word in given.items()}


def _example(agent: AgentDef) -> str:
    return f"'{agent.name}({', '.join(f'{each.name}=...' for each in agent.identity.fields)})'"


def _between_commas(text: str) -> Iterator[str]:
    depth = start = 0
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "," and not depth:
            yield text[start : token.start()]
            start = token.end()
    yield text[start:]


def _identity_value(agent: AgentDef, field: Field, word: str) -> object:
    label = f"{agent.name}.{field.name}"
    # A stray or curly quote would quietly name another session.
    if word[:1] not in "\"'\u201c\u201d\u2018\u2019":
        return read_value(field.type, word, label)
    with suppress(ValueError, SyntaxError):
        return from_json(field.type, json.loads(word) if word.startswith('"') else ast.literal_eval(word), label)
    raise InvalidValue(f"{label}: expected {type_text(field.type)}, got {brief(word)}. Put text in straight quotes")


def read_arguments(method: MethodDef, words: Sequence[str]) -> tuple[dict[str, object], Stdin | None]:
    """The arguments, and what reads stdin if one of them is `-`."""
    params = method.params
    if words.count("-") > 1:
        raise InvalidValue(f"{params.label}: `-` is given twice, and there is one stdin. {_USE_THE_SDK}")
    _check_streams(params, [each for each in params.fields if each.required])
    given = _bind(params, words)
    _check_streams(params, list(given))
    arguments: dict[str, Any] = {}
    stdin = None
    for field, word in given.items():
        label, node = f"{params.label}.{field.name}", required(field.type)
        if word == "-" and isinstance(node, StreamType):
            stdin = Stdin(node.item)
            arguments[field.attr] = stdin.stream()
        elif word == "-" and f"{field.name}=-" not in words:
            raise InvalidValue(
                f"{label}: `-` feeds stdin to a stream, and this is {type_text(field.type)}. "
                f'Pass "$(cat)" for all of stdin, or {field.name}=- for a dash'
            )
        elif isinstance(node, StreamType) and not word.lstrip().startswith(("[", "null")):
            raise InvalidValue(f"{label} is a stream: pass - to feed it from stdin, or a JSON array of its items")
        else:
            arguments[field.attr] = read_value(field.type, word, label)
    return arguments, stdin


def _check_streams(params: Parameters, fields: Sequence[Field]) -> None:
    streaming = [each for each in fields if has_streams(each.type)]
    for field in streaming:
        node = required(field.type)
        if not isinstance(node, StreamType) or has_streams(node.item):
            raise InvalidValue(f"{params.label}.{field.name} has a stream nested in it. {_USE_THE_SDK}")
    if len(streaming) > 1:
        names = ", ".join(each.name for each in streaming)
        raise InvalidValue(f"{params.label} takes sibling streams ({names}). {_USE_THE_SDK}")


def _bind(params: Parameters, words: Sequence[str], *, spaced: bool = False) -> dict[Field, str]:
    fields = {each.name: each for each in params.fields}
    positional: list[str] = []
    by_name: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        name = name.strip() if spaced else name
        if not equals or not (name in fields or name.isidentifier()):
            positional.append(word)
        elif name not in fields:
            close = nearest(name, fields)
            raise InvalidValue(
                f"{params.label} has no argument {brief(name)}.{f' Did you mean {close!r}?' if close else ''} "
                f"There are: {', '.join(fields) or 'none'}. Text that has a = in it goes after its own NAME="
            )
        elif fields[name].attr in by_name:
            raise InvalidValue(f"{params.label}: argument {brief(name)} is given twice")
        else:
            by_name[fields[name].attr] = value
    try:
        bound = params.bind(tuple(positional), by_name)
    except InvalidValue as error:
        signature = ", ".join(f"{each.name}: {type_text(each.type)}" for each in params.fields)
        raise InvalidValue(f"{error.message} ({signature or 'it has no parameters'})") from None
    return {each: str(bound[each.attr]) for each in params.fields if each.attr in bound}


def read_time(text: str) -> datetime:
    """Reads ISO 8601, in local time if it has no offset, or a wait such as `+1h30m`."""
    try:
        if parts := _OFFSET.fullmatch(text.replace(" ", "")):
            days, hours, minutes, seconds = (float(each or 0) for each in parts.groups())
            return datetime.now().astimezone() + timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
        return datetime.fromisoformat(text.strip().upper()).astimezone()
    except (ValueError, OverflowError):
        raise InvalidValue(
            f"--at: {brief(text)} is neither a time such as 2031-05-17T09:30:00Z nor a wait such as +1h30m"
        ) from None
