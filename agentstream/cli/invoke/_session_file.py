"""The file of `--save-session`: which call it is, and how far each of its streams has been printed."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import click

from agentstream.cli.invoke._endings import STATUSES, Ending
from agentstream.errors import InvalidValue
from agentstream.schema import from_json, type_of

VERSION = 1
MOST_BYTES = 16 << 20
_KIND = "agentstream-session"


@dataclass
class Cursor:
    """A stream whose ending has not been printed."""

    path: str
    type: str
    """Of its items."""
    ordinal: int
    position: int = 0
    """How many items have been printed."""


@dataclass
class Progress:
    url: str
    """Without a user or a query, where secrets go. It is empty under `--app`, where no call outlives the command."""
    call_id: str
    format: str
    answered: bool = False
    """The result has been printed, so what is left is in `streams`."""
    stdin_open: bool = False
    streams: list[Cursor] = field(default_factory=list)
    failure: Ending | None = None
    """Of the first stream that failed."""

    @property
    def finished(self) -> bool:
        return self.answered and not self.streams


class SessionFile:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser()

    def read(self) -> Progress:
        with self._errors("read"), self.path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise click.ClickException(f"{self.path} is past the limit of {MOST_BYTES >> 20} MiB for a session file")
        try:
            document = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise click.ClickException(f"{self.path} is not a session file: it is not JSON ({error})") from None
        if not isinstance(document, dict) or document.pop("kind", None) != _KIND:
            raise click.ClickException(f'{self.path} is not a session file: it lacks "kind": "{_KIND}"')
        version = document.pop("version", None)
        if type(version) is int and version > VERSION:
            raise click.ClickException(
                f"{self.path} is a session file of version {version}, and this agentstream reads {VERSION}. Upgrade it"
            )
        try:
            if version != VERSION:
                raise InvalidValue("it has no valid version")
            return _checked(from_json(type_of(Progress, "session"), document, "session"))
        except InvalidValue as error:
            raise click.ClickException(f"{self.path} is a broken session file: {error.message}") from None

    def earlier(self) -> Progress | None:
        """What a new call would overwrite. Raises if that is not a session, or if the folder cannot be written."""
        with self._errors("write"):
            tempfile.TemporaryFile(dir=self.path.resolve().parent).close()
            if self.path.exists() and not self.path.is_file():
                raise click.ClickException(f"cannot write {self.path}: it is not a regular file")
            if not self.path.exists() or not self.path.stat().st_size:
                return None
        try:
            return self.read()
        except click.ClickException as error:
            raise click.ClickException(f"{error.message}. Remove it, or save the session elsewhere") from None

    def write(self, progress: Progress) -> None:
        text = json.dumps({"kind": _KIND, "version": VERSION, **vars(progress)}, default=vars) + "\n"
        with self._errors("write"):
            target = self.path.resolve()
            descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=f".{target.name[:100]}.")
            try:
                with open(descriptor, "w", encoding="utf-8") as file:
                    file.write(text)
                    file.flush()
                    os.fsync(descriptor)
                os.replace(draft, target)
            except BaseException:
                os.unlink(draft)
                raise

    @contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise click.ClickException(f"cannot {verb} {self.path}: {error.strerror}") from None


def _checked(progress: Progress) -> Progress:
    if any(not 0 <= number < 1 << 53 for each in progress.streams for number in (each.ordinal, each.position)):
        raise InvalidValue("a stream's ordinal or position is out of range")
    if len({each.ordinal for each in progress.streams}) < len(progress.streams):
        raise InvalidValue("a stream is listed twice")
    if progress.streams and not progress.answered:
        raise InvalidValue("it lists streams of a call that has not answered")
    if progress.format not in ("text", "raw", "jsonl"):
        raise InvalidValue("its format is not text, raw or jsonl")
    if progress.failure is not None and progress.failure.outcome not in STATUSES:
        raise InvalidValue("its failure has an unknown outcome")
    return progress
