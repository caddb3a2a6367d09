"""Finds the app that a TARGET names: a file, a module, or either with `:name`."""

import importlib
import importlib.util
import sys
import traceback
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import click

from agentstream.app import App
from agentstream.errors import AgentStreamError
from agentstream.http._endpoint import DECLARATION, is_endpoint
from agentstream.schema import definition_of, is_agent, nearest


def load_app(target: str, sources: Path | None = None) -> App:
    """A module is looked for in `sources`, or else in this folder. Raises `click.ClickException` with one line."""
    where, name = target.strip(), ""
    if ":" in where and where.rpartition(":")[2].isidentifier():
        where, _, name = where.rpartition(":")
    module = _import(where, sources or Path.cwd())
    members = vars(module)
    if name:
        if name not in members:
            close = nearest(name, members)
            raise click.ClickException(f"{where} has no {name!r}" + (f". Did you mean {close!r}?" if close else ""))
        if is_agent(members[name]):
            return App([members[name]])
        if not isinstance(members[name], App):
            raise click.ClickException(f"{target} is a {type(members[name]).__name__}, not an App or an agent")
        return members[name]  # type: ignore[no-any-return]
    apps = {value: key for key, value in members.items() if isinstance(value, App)}
    if len(apps) > 1:
        names = list(apps.values())
        raise click.ClickException(f"{where} has several apps ({', '.join(names)}). Name one, as in {where}:{names[0]}")
    if apps:
        return next(iter(apps))
    own = [each for each in members.values() if isinstance(each, type) and each.__module__ == module.__name__]
    defined = [each for each in own if is_agent(each)]
    endpoints = [each for each in own if is_endpoint(each) and DECLARATION in vars(each)]
    if not defined and not endpoints:
        raise click.ClickException(f"{where} defines no App and no class with @agent or @endpoint")
    # A class that another one here implements is only a definition.
    served = [cls for cls in defined if not any(_implements(other, cls) for other in defined)]
    return App([*served, *endpoints])


def _implements(other: type, cls: type) -> bool:
    return other is not cls and issubclass(other, cls) and definition_of(other).name == definition_of(cls).name


def _import(where: str, sources: Path) -> ModuleType:
    path = Path(where).expanduser()
    if path.suffix.lower() == ".py" or len(path.parts) > 1 or where.endswith("/"):
        if not (path.is_file() or (path / "__init__.py").is_file()):
            raise click.ClickException(f"there is no file {where}")
        return _import_file(path.resolve(), where)
    if not all(part.isidentifier() for part in where.split(".")):
        raise click.ClickException(f"{where!r} is neither a .py file nor the name of a module")
    sys.path.insert(0, str(sources))
    return _run_import(where, where)


def _import_file(path: Path, where: str) -> ModuleType:
    # A file inside a package is imported by its full name, so that its relative imports work.
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    sys.path[:0] = [str(root), str(Path.cwd())]
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    if path.parent != root or path.is_dir():
        return _run_import(name, where)
    if name in sys.modules or "." in name:
        name = f"agentstream_target_{name.replace('.', '_')}"
    return _run_import(name, where, path)


def _run_import(name: str, where: str, path: Path | None = None) -> ModuleType:
    try:
        if path is None:
            return importlib.import_module(name)
        spec = importlib.util.spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
    except ModuleNotFoundError as error:
        if path is None and f"{name}.".startswith(f"{error.name}."):
            raise click.ClickException(f"there is no module or file named {where}") from None
        raise _failed(where, error) from None
    except Exception as error:
        raise _failed(where, error) from None


def _failed(where: str, error: Exception) -> click.ClickException:
    ours = str(Path(__file__).parents[1])
    frames = [each for each in traceback.extract_tb(error.__traceback__) if not each.filename.startswith((ours, "<"))]
    place = (
        f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames and not isinstance(error, SyntaxError) else ""
    )
    cause = error.message if isinstance(error, AgentStreamError) else f"{type(error).__name__}: {error}"
    return click.ClickException(f"cannot load {where}: {' '.join(cause.split())}{place}")
