"""Turns a manifest's names, which may be any text, into identifiers that do not collide.

Each style gives ASCII that starts with a letter, so its result is safe as a file's name too.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable

_WORD = re.compile(r"[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z]+[0-9]*|[0-9]+[a-z]*")
# File systems take 255 bytes, and emitters add suffixes.
_LONGEST = 100


def words(name: str) -> list[str]:
    """Split `getHTTPStatus` or `get-weather` into words. There is at least one, and the first starts with a letter."""
    plain = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    found = _WORD.findall(plain[:_LONGEST]) or ["unnamed"]
    return ["n" + found[0], *found[1:]] if found[0][0].isdigit() else found


def snake(name: str) -> str:
    return "_".join(words(name)).lower()


def constant(name: str) -> str:
    return snake(name).upper()


def pascal(name: str) -> str:
    parts = words(name)
    shouted = len(parts) > 1 and name.isupper()
    return "".join(part.capitalize() if shouted else part[0].upper() + part[1:] for part in parts)


def camel(name: str) -> str:
    first = words(name)[0]
    return first.lower() + pascal(name)[len(first) :]


class Scope:
    """Hands out the identifiers of one namespace, such as a package's types or a record's fields.

    A reserved word gets `_` after it, and a name that is taken gets `_2`, `_3` and so on.
    Use `fold_case` where names become file names, since some file systems ignore case.
    """

    def __init__(self, reserved: Iterable[str] = (), *, fold_case: bool = False) -> None:
        self._reserved = frozenset(reserved)
        self._fold_case = fold_case
        self._taken: set[str] = set()
        self._last_number: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        """Return `wanted`, or the nearest identifier that is free."""
        name = wanted + "_" if wanted in self._reserved else wanted
        while name in self._reserved or self._key(name) in self._taken:
            number = self._last_number[wanted] = self._last_number.get(wanted, 1) + 1
            name = f"{wanted.rstrip('_')}_{number}"
        self._taken.add(self._key(name))
        return name

    def claim_all(self, names: Iterable[str], style: Callable[[str], str]) -> dict[str, str]:
        """Map each name to an identifier in that style. Names that need no change are served first."""
        styled = {name: style(name) for name in names}
        order = sorted(styled, key=lambda name: styled[name] != name or name in self._reserved)
        claimed = {name: self.claim(styled[name]) for name in order}
        return {name: claimed[name] for name in styled}

    def _key(self, name: str) -> str:
        return name.lower() if self._fold_case else name
