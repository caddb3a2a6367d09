"""Reads `[tool.agentstream]` from a project's pyproject.toml."""

import os
import re
import tomllib
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from agentstream.schema import nearest

T = TypeVar("T")

_REQUIRED: Any = object()
_KINDS: dict[type, str] = {str: "text", int: "a whole number", bool: "true or false", dict: "a table", list: "a list"}


@dataclass(frozen=True)
class Dependency:
    """Another service, whose agents this project calls."""

    name: str
    manifest: Path
    url: str
    folder: Path | None

    @property
    def variable(self) -> str:
        """The start of the names of its environment variables."""
        return f"AGENTSTREAM_{self.name.upper().replace('-', '_')}"

    def address(self) -> str:
        if not (url := os.environ.get(f"{self.variable}_URL", "").strip() or self.url):
            raise click.ClickException(
                f"the dependency {self.name} has no url. Give it one, or set {self.variable}_URL"
            )
        return url


@dataclass(frozen=True)
class OutsideClient:
    language: str
    folder: Path
    package: str | None
    sync: bool


@dataclass(frozen=True)
class Project:
    root: Path
    app: str
    host: str
    port: int
    dependencies: tuple[Dependency, ...]
    clients: tuple[OutsideClient, ...]

    @property
    def sources(self) -> Path:
        """The folder that the app is imported from."""
        source = self.root / "src"
        return source if (source / re.split(r"[.:]", self.app)[0]).exists() else self.root

    def folder_of(self, dependency: Dependency) -> Path:
        """Where a dependency's client is generated: by default, beside the app."""
        package = self.sources.joinpath(*self.app.partition(":")[0].split(".")[:-1][:1])
        return dependency.folder or package / dependency.name.lower().replace("-", "_")


class _Table:
    def __init__(self, data: object, place: str, keys: Collection[str] | None = None) -> None:
        if not isinstance(data, dict):
            raise click.ClickException(f"{place} must be a table")
        self.data: dict[str, Any] = data
        self.place = place
        for key in data if keys is not None else ():
            if keys is not None and key not in keys:
                close = nearest(key, keys)
                hint = f"Did you mean {close!r}?" if close else f"It takes {', '.join(keys)}"
                raise click.ClickException(f"{place} has no setting {key!r}. {hint}")

    def get(self, key: str, kind: type[T], default: T = _REQUIRED) -> T:
        if (value := self.data.get(key, default)) is _REQUIRED:
            raise click.ClickException(f"{self.place} lacks the setting {key!r}")
        if type(value) is not kind:
            raise click.ClickException(f"{self.place}.{key} must be {_KINDS[kind]}")
        return value.strip() if isinstance(value, str) else value  # type: ignore[return-value]


def find_project(start: Path | None = None) -> Project | None:
    """The project of the nearest pyproject.toml, here or above, if that has the table."""
    start = start or Path.cwd()
    path = next((file for folder in (start, *start.parents) if (file := folder / "pyproject.toml").is_file()), None)
    if path is None:
        return None
    try:
        tools = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
    except OSError as error:
        raise click.ClickException(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise click.ClickException(f"{path} is not UTF-8 text. Save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise click.ClickException(f"{path} is not valid TOML: {error}") from None
    if not isinstance(tools, dict) or "agentstream" not in tools:
        return None
    keys = "app", "host", "port", "dependencies", "clients"
    return _project(path.parent, _Table(tools["agentstream"], f"{path}: tool.agentstream", keys))


def require_project() -> Project:
    if (project := find_project()) is None:
        raise click.ClickException(
            "this is no project: no pyproject.toml here or above has a [tool.agentstream] table. "
            "`agentstream new NAME` makes one"
        )
    return project


def _project(root: Path, table: _Table) -> Project:
    app, port = table.get("app", str), table.get("port", int, 7878)
    if not all(part.isidentifier() for part in app.replace(":", ".", 1).split(".")) or app.endswith(".py"):
        raise click.ClickException(f'{table.place}.app must name a module, as in "shop.agents" or "shop.agents:app"')
    if not 0 < port < 65536:
        raise click.ClickException(f"{table.place}.port must be from 1 to 65535")
    dependencies = []
    for name, data in table.get("dependencies", dict, {}).items():
        entry = _Table(data, f"{table.place}.dependencies.{name}", ("manifest", "url", "folder"))
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
            raise click.ClickException(f"{entry.place}: a name has letters, digits, - and _, and starts with a letter")
        folder = entry.get("folder", str, "")
        manifest, url = root / entry.get("manifest", str), entry.get("url", str, "")
        dependencies.append(Dependency(name, manifest, url, root / folder if folder else None))
    clients = []
    for index, data in enumerate(table.get("clients", list, [])):
        entry = _Table(data, f"{table.place}.clients[{index}]", ("language", "folder", "package", "sync"))
        language, package = entry.get("language", str).lower(), entry.get("package", str, "") or None
        clients.append(
            OutsideClient(language, root / entry.get("folder", str), package, entry.get("sync", bool, False))
        )
    return Project(root, app, table.get("host", str, "127.0.0.1"), port, tuple(dependencies), tuple(clients))
