"""Copies a SQLite store into an empty PostgreSQL one, in one transaction."""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import cbor2
import psycopg

from agentstream.errors import AgentStreamError, ErrorCode
from agentstream.store import _queries, _records
from agentstream.store._records import CallKey, Change, Items
from agentstream.store._sqlite import SqliteStore
from agentstream.store._store import Store
from agentstream.store.postgres._database import Database, execute, reason_of
from agentstream.store.postgres._statements import Statement, statements
from agentstream.store.postgres._store import PostgresStore

_BATCH_BYTES = 1 << 20


async def copy_store(source: Store, target: Store) -> Counter[type]:
    """Takes stores that are not open, and returns how many changes of each kind it made."""
    if not isinstance(source, SqliteStore) or source._path is None or not isinstance(target, PostgresStore):
        raise AgentStreamError("a store is copied from sqlite:///file to postgresql://...", ErrorCode.BAD_REQUEST)
    if not source._path.is_file():
        raise AgentStreamError(f"there is no store {source._path}", ErrorCode.NOT_FOUND)

    def work(db: sqlite3.Connection) -> Counter[type] | psycopg.Error:
        try:
            with closing(target._database) as database:
                return _copy(db, source.id, database)
        except psycopg.Error as error:  # Raised, it would be laid to the SQLite store.
            return error

    try:
        outcome = await source._ask(work, detailed=True)
    finally:
        await source.close()
    if isinstance(outcome, psycopg.Error):
        message = f"nothing was copied into the PostgreSQL store: {reason_of(outcome)}"
        raise AgentStreamError(message, ErrorCode.UNAVAILABLE)
    return outcome


def _copy(source: sqlite3.Connection, id: str, database: Database) -> Counter[type]:
    db, counts = database.connection(), Counter[type]()
    with db.transaction():
        db.execute("LOCK servers, store")
        if db.execute("SELECT FROM servers WHERE expires > clock_timestamp()").rowcount:
            raise psycopg.DatabaseError("servers are using it. Stop them first")
        if any(db.execute(f"SELECT FROM {name} LIMIT 1".encode()).rowcount for name in ("states", "history", "calls")):
            raise psycopg.DatabaseError("it holds data already. Copy into an empty database")
        db.execute("UPDATE store SET id = %s", (id,))  # So that a client may send its start again after the move.
        batch: list[Statement] = []
        size = 0
        for change in _contents(source):
            counts[type(change)] += 1
            for statement in statements(change, 0):
                batch.append(statement)
                size += sum(len(each) if isinstance(each, bytes | str) else 64 for each in statement)
            if size > _BATCH_BYTES:
                execute(db, batch)
                batch, size = [], 0
        if batch:
            execute(db, batch)
    return counts


def _contents(db: sqlite3.Connection) -> Iterator[Change]:
    def of_calls(table: str, columns: str, order: str = "") -> Iterator[tuple[CallKey, list[Any]]]:
        rows = db.execute(f"SELECT owner, id, {columns} FROM {table} AS t JOIN calls ON number = call {order}")
        return ((CallKey(owner, id), rest) for owner, id, *rest in rows)

    for row in db.execute("SELECT session, data FROM states"):
        yield _records.SaveState(*row)
    for row in db.execute("SELECT session, data FROM history ORDER BY seq"):
        yield _records.AppendHistory(*row)
    for row in db.execute("SELECT owner, id FROM calls ORDER BY number"):
        record = _queries.call(db, CallKey(*row))
        assert record is not None
        yield _records.AddCall(record)
    items_of_calls = of_calls("items", "ordinal, next, size, items, first_child, children", "ORDER BY t.rowid")
    for key, (ordinal, following, size, data, *children) in items_of_calls:
        items = cbor2.loads(data)
        yield _records.AppendItems(key, ordinal, Items(following - len(items), items, *children), size)
    for key, (ordinal, length, error) in of_calls("endings", "ordinal, length, t.error"):
        yield _records.EndStream(key, ordinal, length, _queries.error_from_text(error))
    for key, (name, occurrence, raised, data) in of_calls("steps", "name, occurrence, raised, data"):
        yield _records.SaveStep(key, name, occurrence, _records.Step(bool(raised), data))
