"""The SQLite store's statements. They run in its thread."""

import json
import sqlite3
from collections.abc import Collection, Iterable, Mapping
from typing import Any, assert_never

import cbor2

from agentstream.store import _records as records
from agentstream.store._records import ALL_READ, CallKey, CallRecord, Items, Step, StoredError, StreamPage

_CALL = "(SELECT number FROM calls WHERE owner = ? AND id = ?)"
_BRIEF = (
    "owner, id, agent, identity, session, method, streaming, inputs, fingerprint, context, reader, state, created, "
    "due, deadline, finished, outputs, error"
)
_WHOLE = f"{_BRIEF}, arguments, result"
_AMONG = "agent IN (SELECT value FROM json_each(?))"
_FORGET_AT_ONCE = 200


def apply(db: sqlite3.Connection, change: records.Change) -> None:
    run = db.execute
    match change:
        case records.SaveState():
            run("INSERT INTO states VALUES (?, ?) ON CONFLICT DO UPDATE SET data = excluded.data", change)
        case records.AppendItems(key, ordinal, (seq, items, first_child, children), size):
            row = ordinal, seq + len(items), size, first_child, children, cbor2.dumps(items)
            run(f"INSERT INTO items VALUES ({_CALL}, ?, ?, ?, ?, ?, ?)", (*key, *row))
        case records.EndStream(key, ordinal, length, error):
            run(
                f"INSERT OR REPLACE INTO endings VALUES ({_CALL}, ?, ?, ?)",
                (*key, ordinal, length, error_to_text(error)),
            )
        case records.AddCall(call):
            run("DELETE FROM calls WHERE owner = ? AND id = ?", call.key)
            run(f"INSERT INTO calls ({_WHOLE}) VALUES ({', '.join('?' * 20)})", _row(call))
        case records.SetReader(key, reader):
            run("UPDATE calls SET reader = ? WHERE owner = ? AND id = ?", (reader, *key))
        case records.StartCall(key):
            run("UPDATE calls SET state = 'running' WHERE owner = ? AND id = ? AND finished IS NULL", key)
        case records.SaveResult(key, result, outputs):
            run("UPDATE calls SET result = ?, outputs = ? WHERE owner = ? AND id = ?", (result, outputs, *key))
        case records.FinishCall(key, state, error, at):
            run(
                "UPDATE calls SET state = ?, error = ?, finished = ?, arguments = x'' "
                "WHERE owner = ? AND id = ? AND finished IS NULL",
                (state, error_to_text(error), at, *key),
            )
            run(f"DELETE FROM steps WHERE call = {_CALL}", key)
        case records.SaveStep(key, name, occurrence, step):
            run(f"INSERT OR REPLACE INTO steps VALUES ({_CALL}, ?, ?, ?, ?)", (*key, name, occurrence, *step))
        case records.AppendHistory():
            run("INSERT INTO history (session, data) VALUES (?, ?)", change)
        case records.ClearHistory(session, keep):
            newest = "SELECT seq FROM history WHERE session = ? ORDER BY seq DESC LIMIT 1 OFFSET ?"
            run(f"DELETE FROM history WHERE session = ? AND seq <= ({newest})", (session, session, keep))
        case records.DeleteSession():
            run("DELETE FROM states WHERE session = ?", change)
            run("DELETE FROM history WHERE session = ?", change)
        case _:
            assert_never(change)


def state(db: sqlite3.Connection, session: str) -> bytes | None:
    row = db.execute("SELECT data FROM states WHERE session = ?", (session,)).fetchone()
    return None if row is None else bytes(row[0])


def history(db: sqlite3.Connection, session: str, last: int | None) -> list[bytes]:
    query = "SELECT data FROM history WHERE session = ? ORDER BY seq DESC LIMIT ?"
    return [data for (data,) in db.execute(query, (session, -1 if last is None else last))][::-1]


def call(db: sqlite3.Connection, key: CallKey) -> CallRecord | None:
    row = db.execute(f"SELECT {_WHOLE} FROM calls WHERE owner = ? AND id = ?", key).fetchone()
    return None if row is None else _record(row)


def calls(db: sqlite3.Connection, owner: str, after: str, limit: int, finished_since: int) -> list[CallRecord]:
    query = (
        f"SELECT {_BRIEF}, x'', NULL FROM calls WHERE owner = ? AND id > ? AND (finished IS NULL OR finished >= ?) "
        "ORDER BY id LIMIT ?"
    )
    return [_record(row) for row in db.execute(query, (owner, after, finished_since, limit))]


def interrupted(db: sqlite3.Connection, agents: Collection[str]) -> list[CallRecord]:
    query = f"SELECT {_WHOLE} FROM calls WHERE state IN ('running', 'queued') AND {_AMONG} ORDER BY state DESC, number"
    return [_record(row) for row in db.execute(query, (json.dumps(list(agents)),))]


def due(db: sqlite3.Connection, agents: Collection[str], now: int, limit: int) -> tuple[list[CallKey], int | None]:
    waiting, args = f"FROM calls WHERE state = 'scheduled' AND {_AMONG}", (json.dumps(list(agents)), now)
    rows = db.execute(f"SELECT owner, id {waiting} AND due <= ? ORDER BY due, number LIMIT ?", (*args, limit))
    keys = [CallKey(*row) for row in rows]
    later = db.execute(f"SELECT due {waiting} AND due > ? ORDER BY due LIMIT 1", args).fetchone()
    return keys, later and later[0]


def stream(db: sqlite3.Connection, key: CallKey, ordinal: int, seq: int, size: int) -> StreamPage:
    where, args = f"call = {_CALL} AND ordinal = ?", (*key, ordinal)
    entries = []
    query = f"SELECT next, size, first_child, children, items FROM items WHERE {where} AND next > ? ORDER BY next"
    rows = db.execute(query, (*args, seq))
    for following, used, first_child, children, data in rows:
        items = cbor2.loads(data)
        entries.append(Items(following - len(items), items, first_child, children))
        if (size := size - used) <= 0:
            break
    rows.close()
    if ending := db.execute(f"SELECT length, error FROM endings WHERE {where}", args).fetchone():
        return StreamPage(entries, ending[0], True, error_from_text(ending[1]))
    return StreamPage(
        entries, db.execute(f"SELECT max(next) FROM items WHERE {where}", args).fetchone()[0] or 0, False, None
    )


def trim(
    db: sqlite3.Connection, key: CallKey, read: Mapping[int, int], size: int, outputs: int
) -> tuple[int, list[int]]:
    (total,) = db.execute(f"SELECT total(size) FROM items WHERE call = {_CALL}", key).fetchone()
    query = f"SELECT rowid, ordinal, next, size, first_child, children FROM items WHERE call = {_CALL} ORDER BY rowid"
    dropped, freed, gone = plan_trim(db.execute(query, key), total - size, read, outputs)
    db.executemany("DELETE FROM items WHERE rowid = ?", zip(dropped))
    db.executemany(f"DELETE FROM endings WHERE call = {_CALL} AND ordinal = ?", [(*key, ordinal) for ordinal in gone])
    return freed, gone


def plan_trim(
    rows: Iterable[tuple[int, ...]], excess: float, read: Mapping[int, int], outputs: int
) -> tuple[list[int], int, list[int]]:
    """The rows to drop, their size, and the ordinals of the streams that are then gone."""
    freed, dropped, kept = 0, [], set(range(outputs))
    for rowid, ordinal, following, used, first_child, children in rows:
        if freed < excess and following <= read.get(ordinal, 0):
            dropped.append(rowid)
            freed += used
        else:
            kept.update((ordinal,), range(first_child, first_child + children))
    gone = [ordinal for ordinal, position in read.items() if position == ALL_READ and ordinal not in kept]
    return dropped, freed, gone


def steps(db: sqlite3.Connection, key: CallKey) -> dict[tuple[str, int], Step]:
    rows = db.execute(f"SELECT name, occurrence, raised, data FROM steps WHERE call = {_CALL}", key)
    return {(name, occurrence): Step(bool(raised), data) for name, occurrence, raised, data in rows}


def forget(db: sqlite3.Connection, finished_before: int, spare: Collection[CallKey]) -> bool:
    query = "SELECT number, owner, id FROM calls WHERE finished < ? LIMIT ?"
    rows = db.execute(query, (finished_before, _FORGET_AT_ONCE + len(spare))).fetchall()
    expired = [(number,) for number, *key in rows if tuple(key) not in spare]
    db.executemany("DELETE FROM calls WHERE number = ?", expired)
    return len(expired) >= _FORGET_AT_ONCE


def error_to_text(error: StoredError | None) -> str | None:
    return None if error is None else json.dumps(error)


def error_from_text(text: str | None) -> StoredError | None:
    if text is None:
        return None
    kind, code, message = json.loads(text)
    return kind, code, message


def _row(call: CallRecord) -> tuple[object, ...]:
    columns = (getattr(call, name) for name in _BRIEF.split(", ")[2:-1])
    return *call.key, *columns, error_to_text(call.error), call.arguments, call.result


def _record(row: tuple[Any, ...]) -> CallRecord:
    fields = dict(zip(_WHOLE.split(", "), row, strict=True))
    key = CallKey(fields.pop("owner"), fields.pop("id"))
    fields.update(streaming=bool(fields["streaming"]), error=error_from_text(fields["error"]))
    return CallRecord(key=key, **fields)
