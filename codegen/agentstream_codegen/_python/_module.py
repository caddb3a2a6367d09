"""The text of one Python module: its imports, and layout that a formatter leaves alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from agentstream_codegen._text import NOTICE, doc_lines, indented, source

DEFINITIONS, CLIENTS, SUPPORT = "._definitions", "._clients", "._support"
WIDTH = 88  # ruff's default. What is wrapped ends in a comma, so it stays wrapped under any wider setting too.

Lines = list[str]


class Module:
    """Collects the imports that a module's body needs, as the body is written."""

    def __init__(self, summary: str, taken: Collection[str] = (), own: str = "") -> None:
        self._summary = summary
        self._taken = taken
        self._own = own
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._whole: set[str] = set()
        self.members: Collection[str] = ()
        """The names in the body of the class that is being written."""
        self.lint_exceptions: set[str] = set()

    def ref(self, module: str, name: str) -> str:
        """How to spell a name of another module here.

        A record called `Result` or a field called `date` keeps its name. What it hides is reached through its module.
        """
        if module == self._own:
            return name
        if module not in (DEFINITIONS, CLIENTS) and (name in self._taken or name in self.members):
            self._whole.add(module)
            return f"{_alias(module)}.{name}"
        if module != "builtins":
            self._names[module].add(name)
        return name

    def text(self, blocks: Iterable[Lines]) -> str:
        body = [line for block in blocks for line in ("", "", *block)]
        if body and not re.match(r"class |@", body[2]):
            del body[0]
        lines = [f'"""{self._summary}', "", NOTICE, '"""', *self._imports(annotated=bool(self._taken and body)), *body]
        # The manifest's names and docs are kept as they are, whatever a linter thinks of them.
        codes = set(self.lint_exceptions)
        if any(len(line.encode()) > WIDTH for line in lines):
            codes.add("E501")
        if not all(line.isascii() for line in lines):
            codes |= {"I001", "RUF001", "RUF002", "RUF022"}
        if any(re.search(r"\b[lIO](:| =|\()", line) for line in lines):
            codes |= {"E741", "E742", "E743"}
        if codes:
            lines[4:4] = ["", f"# ruff: noqa: {', '.join(sorted({*codes, 'RUF100'}))}"]
        return source(lines)

    def _imports(self, annotated: bool) -> Lines:
        lines = ["", "from __future__ import annotations"] if annotated else []
        for section in range(3):
            found = [_import_whole(name) for name in sorted(self._whole) if _section(name) == section]
            for module in sorted(name for name in self._names if _section(name) == section):
                found += import_from(module, self._names[module])
            lines += ["", *found] if found else []
        return lines


def _alias(module: str) -> str:
    # No name from a manifest starts with an underscore, once it is in Python.
    return "_" + module.rpartition(".")[2].lstrip("_")


def _import_whole(module: str) -> str:
    return f"from . import {_alias(module)}" if module.startswith(".") else f"import {module} as {_alias(module)}"


def _section(module: str) -> int:
    return 2 if module.startswith(".") else 1 if module.startswith("agentstream") else 0


def _natural(text: str) -> list[tuple[str, int]]:
    return [("0", int(part)) if part.isdecimal() else (part, 0) for part in re.findall(r"[0-9]+|.", text)]


def _kind(name: str) -> int:
    return 0 if len(name) > 1 and name.isupper() else 1 if name[0].isupper() else 2


def import_from(module: str, names: Iterable[str], indent: int = 0) -> Lines:
    """An import with its names in isort's order: constants, classes, then the rest."""
    ordered = sorted(names, key=lambda name: (_kind(name), _natural(name.lower()), _natural(name)))
    flat = f"from {module} import {', '.join(ordered)}"
    return [flat] if indent + len(flat) <= WIDTH else _exploded(f"from {module} import (", ordered, ")")


def exports(names: Iterable[str]) -> Lines:
    ordered = sorted(names, key=lambda name: (_kind(name), _natural(name)))
    return wrapped("__all__ = [" if ordered else "__all__: list[str] = [", [literal(name) for name in ordered], "]")


def wrapped(start: str, items: Sequence[str], end: str, indent: int = 0) -> Lines:
    """Items between brackets: on one line if they fit at that indent, and otherwise one a line."""
    flat = start + ", ".join(items) + end
    return [flat] if indent + len(flat) <= WIDTH or not items else _exploded(start, items, end)


def _exploded(start: str, items: Sequence[str], end: str) -> Lines:
    return [start, *indented(f"{item}," for item in items), end]


def literal(value: str | bytes | int | float) -> str:
    """A constant, in double quotes unless it holds some."""
    text = repr(value)
    if text.endswith("'") and '"' not in text:
        return text.replace("'", '"')
    return text.replace("e+", "e") if isinstance(value, float) else text


def docstring(doc: str) -> Lines:
    """No lines for an empty doc."""
    text = "\n".join(doc_lines(doc)).replace("\\", "\\\\").replace('"""', '\\"\\"\\"')
    text = re.sub(r'\A"|(?<!\\)((?:\\\\)*)"\Z', lambda found: f'{found[1] or ""}\\"', text)
    if "\n" in text:
        return f'"""{text}\n"""'.split("\n")
    return [f'"""{text}"""'] if text else []


def class_block(head: Lines, doc: str, members: Iterable[Lines]) -> Lines:
    """A class with a blank line between its docstring and each group of members."""
    groups = [group for group in (docstring(doc), *members) if group] or [["pass"]]
    return [*head, *indented(line for group in groups for line in ("", *group))[1:]]
