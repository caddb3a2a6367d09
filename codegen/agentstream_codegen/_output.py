"""Brings a folder up to date with generated files, and leaves every other file alone.

A file is ours if it carries the notice, or is still as the folder's record says we wrote it. The record also finds the
files of an earlier run that are no longer wanted. It may have been edited, so its paths are checked like any other.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

from agentstream_codegen._errors import CodegenError
from agentstream_codegen._text import NOTICE

RECORD = ".agentstream-codegen.json"
_RECORD_VERSION = 1
_NOTICE_WITHIN = 500  # characters from the start


def stale_files(folder: Path, files: Mapping[str, str]) -> list[str]:
    """The paths that are missing, differ, or are left over from an earlier run."""
    changed = [name for name, text in files.items() if _read(_inside(folder, name)) != text]
    return sorted(changed + _leftovers(folder, files, _recorded(folder)))


def write_files(folder: Path, files: Mapping[str, str]) -> list[str]:
    """Write what is stale and return those paths. If another's file is in the way, nothing is written."""
    recorded = _recorded(folder)
    stale = stale_files(folder, files)
    for name in stale:
        in_the_way = [folder / parent for parent in Path(name).parents if (folder / parent).is_file()]
        if (folder / name).exists() and not _is_ours(folder, name, recorded):
            in_the_way.append(folder / name)
        if in_the_way:
            raise CodegenError(f"{in_the_way[0]} was not made by agentstream codegen; move it, or pick another folder")
    # Removals come first: where case is ignored, an old name and a new one may be the same file.
    for name in stale:
        if name not in files:
            _remove(folder, name)
    record = {"version": _RECORD_VERSION, "files": {name: _digest(files[name]) for name in sorted(files)}}
    for name, text in {**files, RECORD: json.dumps(record, indent=2) + "\n"}.items():
        if _read(path := folder / name) != text:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8", newline="\n")
    return stale


def _inside(folder: Path, name: str) -> Path:
    root = folder.resolve()
    path = root / name
    if "\0" in name or not path.is_relative_to(root) or path.resolve() != path:
        raise CodegenError(f"{name!r} is a link, or lies outside {folder}; agentstream codegen will not touch it")
    return path


def _read(path: Path) -> str | None:
    # Text mode, so that a checkout which turned line ends into CRLF is not stale.
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _recorded(folder: Path) -> dict[str, object]:
    text = _read(_inside(folder, RECORD))
    if text is None:
        return {}
    try:
        record = json.loads(text)
    except ValueError:
        record = None
    match record:
        case {"version": version, "files": dict(files)} if version == _RECORD_VERSION:
            return files
    raise CodegenError(f"{folder / RECORD} is damaged, or comes from a newer agentstream; delete it and generate again")


def _is_ours(folder: Path, name: str, recorded: Mapping[str, object]) -> bool:
    text = _read(_inside(folder, name))
    return text is not None and (NOTICE in text[:_NOTICE_WITHIN] or _digest(text) == recorded.get(name))


def _leftovers(folder: Path, files: Mapping[str, str], recorded: Mapping[str, object]) -> list[str]:
    return [name for name in recorded if name not in files and _is_ours(folder, name, recorded)]


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink()
    for parent in Path(name).parents[:-1]:
        if any((folder / parent).iterdir()):
            break
        (folder / parent).rmdir()
