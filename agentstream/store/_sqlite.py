"""The embedded store: SQLite in one thread of its own, which commits all the writes that wait as one transaction."""

import contextlib
import logging
import queue
import secrets
import sqlite3
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from agentstream.errors import InvocationFailed
from agentstream.store import _format, _queries
from agentstream.store._records import CallKey, CallRecord, Change, Step, StreamPage
from agentstream.store._store import Store, store_error
from agentstream.streams import Loop, current_loop, wake

log = logging.getLogger("agentstream")

T = TypeVar("T")

_BUSY_SECONDS = 2.0
_MOST_IN_GROUP = 1024


class _Task(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    writes: bool
    done: Callable[[Any, InvocationFailed | None], None]


class SqliteStore(Store):
    def __init__(self, path: Path | None, *, lazy: bool = False) -> None:
        """With no path it is in memory. A `lazy` one makes no file until it is used."""
        self.id = secrets.token_hex(8)
        self._path = path and path.resolve()
        self._lazy = lazy or path is None
        self._tasks: queue.SimpleQueue[_Task | Callable[[], None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._db: sqlite3.Connection | None = None
        self._lock: sqlite3.Connection | None = None
        self._closed = False

    async def open(self, *, needed: bool) -> None:
        if self._path is not None and (needed or not self._lazy or self._path.exists()):
            await self._ask(lambda db: None, detailed=True)

    async def close(self) -> None:
        self._closed = True
        if (thread := self._thread) is not None:
            await current_loop().until(self._tasks.put)
            thread.join()
            self._thread = None

    def write(self, changes: Sequence[Change], done: Callable[[InvocationFailed | None], None]) -> None:
        def work(db: sqlite3.Connection) -> None:
            for change in changes:
                _queries.apply(db, change)

        self._submit(_Task(work, True, lambda _, error: done(error and _for_callers(error))))

    async def state(self, session: str) -> bytes | None:
        return await self._ask(lambda db: _queries.state(db, session))

    async def history(self, session: str, last: int | None = None) -> list[bytes]:
        return await self._ask(lambda db: _queries.history(db, session, last))

    async def call(self, key: CallKey) -> CallRecord | None:
        return await self._ask(lambda db: _queries.call(db, key))

    async def calls(self, owner: str, after: str, limit: int, finished_since: int) -> list[CallRecord]:
        return await self._ask(lambda db: _queries.calls(db, owner, after, limit, finished_since))

    async def interrupted(self, agents: Collection[str]) -> list[CallRecord]:
        return await self._ask(lambda db: _queries.interrupted(db, agents), detailed=True)

    async def due(self, agents: Collection[str], now: int, limit: int) -> tuple[list[CallKey], int | None]:
        return await self._ask(lambda db: _queries.due(db, agents, now, limit))

    async def stream(self, key: CallKey, ordinal: int, seq: int, size: int) -> StreamPage:
        return await self._ask(lambda db: _queries.stream(db, key, ordinal, seq, size))

    async def trim(self, key: CallKey, read: Mapping[int, int], size: int, outputs: int) -> tuple[int, list[int]]:
        return await self._ask(lambda db: _queries.trim(db, key, read, size, outputs), writes=True)

    async def steps(self, key: CallKey) -> dict[tuple[str, int], Step]:
        return await self._ask(lambda db: _queries.steps(db, key))

    async def forget(self, finished_before: int, spare: Collection[CallKey]) -> bool:
        return await self._ask(lambda db: _queries.forget(db, finished_before, spare), writes=True)

    async def _ask(self, work: Callable[[sqlite3.Connection], T], *, writes: bool = False, detailed: bool = False) -> T:
        waiter = current_loop().waiter()
        outcomes: list[tuple[T, InvocationFailed | None]] = []

        def done(value: T, error: InvocationFailed | None) -> None:
            outcomes.append((value, error))
            wake(waiter)

        self._submit(_Task(work, writes, done))
        await waiter
        value, error = outcomes.pop()
        if error is not None:
            raise error if detailed else _for_callers(error)
        return value

    def _submit(self, task: _Task) -> None:
        if self._closed:
            current_loop().soon(partial(task.done, None, store_error("the store is closed")))
            return
        if self._thread is None:
            self.in_use = True
            self._thread = threading.Thread(
                target=self._run, args=(current_loop(),), name="agentstream store", daemon=True
            )
            self._thread.start()
        self._tasks.put(task)

    # ---- In the thread

    def _run(self, loop: Loop) -> None:
        while True:
            group = [self._tasks.get()]
            while len(group) < _MOST_IN_GROUP and not self._tasks.empty():
                group.append(self._tasks.get())
            tasks = [task for task in group if isinstance(task, _Task)]
            if tasks:
                loop.soon_threadsafe(partial(_report, tasks, self._perform(tasks)))
            if not isinstance(closed := group[-1], _Task):
                self._disconnect()
                loop.soon_threadsafe(closed)
                return

    def _perform(self, tasks: list[_Task]) -> list[tuple[Any, InvocationFailed | None]]:
        try:
            db = self._db or self._connect()
            if any(task.writes for task in tasks):
                db.execute("BEGIN IMMEDIATE")
            with db:
                return [(task.work(db), None) for task in tasks]
        except Exception as raised:
            reason = raised.strerror if isinstance(raised, OSError) else raised
            error = store_error(f"cannot use the store {self._path or 'in memory'}: {reason}")
            error.__cause__ = raised
            locked = getattr(raised, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
        if self._db is None:
            self._disconnect()
        elif len(tasks) > 1:
            # One bad task must not fail the others. But each write would wait for a lock all over again.
            return [(None, error) if locked and task.writes else self._perform([task])[0] for task in tasks]
        return [(None, error)] * len(tasks)

    def _connect(self) -> sqlite3.Connection:
        if self._path is not None:
            self._path.parent.mkdir(exist_ok=True)
            if self._path.is_dir():
                raise sqlite3.OperationalError("it is a directory. Name a file in it, such as store.db")
            if not self._path.exists():
                self._path.touch(mode=0o600)  # It holds what agents were told.
            self._take_lock(self._path)
        db = sqlite3.connect(self._path or ":memory:", timeout=_BUSY_SECONDS, isolation_level=None)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(db.close)
            version = _format.check(db)
            # FULL: a commit is on the disk before anybody is told of it, so it survives a power cut too.
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
            _format.migrate(db, version)
            db.execute("INSERT INTO store SELECT ? WHERE NOT EXISTS (SELECT 1 FROM store)", (self.id,))
            (self.id,) = db.execute("SELECT id FROM store").fetchone()
            on_failure.pop_all()
        self._db = db
        return db

    def _take_lock(self, path: Path) -> None:
        # A lock on a file beside the database leaves the database itself free for a backup to read.
        self._lock = sqlite3.connect(f"{path}-lock", timeout=0, isolation_level=None)
        try:
            self._lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise sqlite3.OperationalError(
                "another server is using it. Stop that one, or give this one a store of its own"
            ) from None

    def _disconnect(self) -> None:
        for connection in (self._db, self._lock):
            if connection is not None:
                connection.close()
        self._db = self._lock = None


def _report(tasks: list[_Task], outcomes: list[tuple[Any, InvocationFailed | None]]) -> None:
    for task, (value, error) in zip(tasks, outcomes, strict=True):
        try:
            task.done(value, error)
        except Exception:
            log.exception("a callback of the store failed")


def _for_callers(error: InvocationFailed) -> InvocationFailed:
    """Logs a failure, and leaves the server's paths out of what its callers hear."""
    log.error("%s", error.message)
    cause = error.__cause__
    return store_error(f"the server's store failed: {cause.strerror if isinstance(cause, OSError) else cause or error}")
