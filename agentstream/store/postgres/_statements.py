"""The store's SQL. Each statement is prepared once for a connection, and a `Statement` names one with its arguments."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, assert_never

import cbor2

from agentstream.store import _records as records
from agentstream.store._queries import error_from_text, error_to_text
from agentstream.store._records import CallKey, CallRecord, Change
from agentstream.store._shared import home_of

Statement: TypeAlias = tuple[Any, ...]
"""A name in `SQL`, and then the arguments."""

FORGET_AT_ONCE = 200
_PLAIN = (
    "agent, identity, method, streaming, inputs, fingerprint, context, state, created, due, deadline, finished, outputs"
)
_BRIEF = f"owner, id, session, reader, {_PLAIN}, error"
_WHOLE = f"{_BRIEF}, arguments, result"
_OWNER = "(SELECT epoch FROM leases WHERE leases.session_key = calls.session_key)"
_BEGUN = f"SELECT {_WHOLE} FROM calls WHERE state IN ('running', 'queued') AND {_OWNER} = $1"
_WAITING = f"FROM calls WHERE state = 'scheduled' AND agent = ANY($1) AND {_OWNER} = $2"
_STREAM = "call_key = $1 AND ordinal = $2"
_EXPIRY = "clock_timestamp() + make_interval(secs => $2)"

SQL = {
    # Changes
    "fence": "SELECT fence($1, $2, $3)",
    "save_state": "INSERT INTO states VALUES ($1, $2, $3) ON CONFLICT (session_key) DO UPDATE SET data = $3",
    "drop_state": "DELETE FROM states WHERE session_key = $1",
    "append_history": "INSERT INTO history (session_key, data) VALUES ($1, $2)",
    "clear_history": "DELETE FROM history WHERE session_key = $1 AND seq <= "
    "(SELECT seq FROM history WHERE session_key = $1 ORDER BY seq DESC LIMIT 1 OFFSET $2)",
    "drop_finished": "DELETE FROM calls WHERE call_key = $1 AND finished IS NOT NULL",
    "add_call": f"INSERT INTO calls (call_key, owner_key, session_key, {_WHOLE}) "
    f"VALUES ({', '.join(f'${number}' for number in range(1, 24))})",
    "set_reader": "UPDATE calls SET reader = $2 WHERE call_key = $1",
    "start_call": "UPDATE calls SET state = 'running' WHERE call_key = $1 AND finished IS NULL",
    "save_result": "UPDATE calls SET result = $2, outputs = $3 WHERE call_key = $1",
    "finish_call": "WITH dropped AS (DELETE FROM steps WHERE call_key = $1) "
    "UPDATE calls SET state = $2, error = $3, finished = $4, arguments = '' WHERE call_key = $1 AND finished IS NULL",
    "append_items": "INSERT INTO items VALUES ($1, $2, $3, $4, $5, $6, $7)",
    "end_stream": "INSERT INTO endings VALUES ($1, $2, $3, $4) "
    "ON CONFLICT (call_key, ordinal) DO UPDATE SET length = $3, error = $4",
    "save_step": "INSERT INTO steps VALUES ($1, $2, $3, $4, $5, $6) "
    "ON CONFLICT (call_key, name_key, occurrence) DO UPDATE SET raised = $5, data = $6",
    "drop_items": "DELETE FROM items WHERE call_key = $1 AND number IN (SELECT unnest($2::bigint[]))",
    "drop_endings": "DELETE FROM endings WHERE call_key = $1 AND ordinal = ANY($2)",
    # A call that another server has loaded may have a reader, so that server decides.
    "forget": "DELETE FROM calls WHERE call_key = ANY(ARRAY(SELECT call_key FROM calls WHERE finished < $1 "
    f"AND coalesce({_OWNER}, $2) = $2 AND call_key <> ALL($3) LIMIT {FORGET_AT_ONCE} FOR UPDATE SKIP LOCKED)) "
    "RETURNING 1",
    # Reads
    "state": "SELECT data FROM states WHERE session_key = $1",
    "history": "SELECT data FROM history WHERE session_key = $1 ORDER BY seq DESC LIMIT $2",
    "call": f"SELECT {_WHOLE} FROM calls WHERE call_key = $1",
    "session_of": "SELECT session FROM calls WHERE call_key = $1",
    "calls": f"SELECT {_BRIEF}, ''::bytea, NULL FROM calls WHERE owner_key = $1 AND id > $2 "
    "AND (finished IS NULL OR finished >= $3) ORDER BY id LIMIT $4",
    "interrupted": f"{_BEGUN} AND agent = ANY($2) ORDER BY state DESC, number",
    "due": f"SELECT owner, id, session {_WAITING} AND due <= $3 ORDER BY due, number LIMIT $4",
    "next_due": f"SELECT due {_WAITING} AND due > $3 AND due < $3 + 120000 ORDER BY due LIMIT 1",
    "page": "SELECT next, first_child, children, items FROM (SELECT *, sum(size) OVER (ORDER BY next) - size AS before "
    f"FROM (SELECT * FROM items WHERE {_STREAM} AND next > $3 ORDER BY next LIMIT 1024) AS near) AS summed "
    "WHERE before < $4 ORDER BY next",
    "ending": f"SELECT length, error FROM endings WHERE {_STREAM}",
    "length": f"SELECT coalesce(max(next), 0) FROM items WHERE {_STREAM}",
    "sizes": "SELECT number, ordinal, next, size, first_child, children FROM items WHERE call_key = $1 ORDER BY number",
    "steps": "SELECT name, occurrence, raised, data FROM steps WHERE call_key = $1",
    # Leases
    "enlist": f"INSERT INTO servers (url, expires) VALUES ($1, {_EXPIRY}) RETURNING epoch",
    "leave": "DELETE FROM servers WHERE epoch = $1",
    "renew": f"UPDATE servers SET expires = {_EXPIRY} WHERE epoch = $1 AND expires > clock_timestamp()",
    "reap": "DELETE FROM servers WHERE epoch IN "
    "(SELECT epoch FROM servers WHERE expires <= clock_timestamp() FOR UPDATE SKIP LOCKED)",
    "epochs": "SELECT epoch FROM servers WHERE expires > clock_timestamp()",
    "orphans": "SELECT DISTINCT session FROM calls WHERE (state IN ('running', 'queued') OR state = 'scheduled' "
    f"AND due <= $2) AND agent = ANY($1) AND {_OWNER} IS NULL LIMIT 1024",
    "claim": "INSERT INTO leases SELECT key, $1 FROM unnest($2::bytea[]) AS key ORDER BY key ON CONFLICT DO NOTHING",
    "owners": "SELECT session_key, epoch, url FROM leases JOIN servers USING (epoch) WHERE session_key = ANY($1)",
    "inherited": f"{_BEGUN} AND session_key = ANY($2) ORDER BY state DESC, number",
    "release": "DELETE FROM leases WHERE epoch = $1 AND session_key = ANY($2)",
}


def digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()


def call_digest(key: CallKey) -> bytes:
    return digest(json.dumps(key))


def fence(epoch: int, changes: Iterable[Change]) -> Statement:
    """Fails its transaction unless the epoch owns all that the changes touch."""
    sessions, calls = set(), set()
    for change in changes:
        if isinstance(change, records.AddCall):
            sessions.add(_session(change.record, epoch))
        elif isinstance(subject := change[0], str):
            sessions.add(subject)
        else:
            calls.add(subject)
    return "fence", epoch, [*map(digest, sessions)], [*map(call_digest, calls)]


def statements(change: Change, epoch: int) -> Iterator[Statement]:
    match change:
        case records.SaveState(session, data):
            yield "save_state", digest(session), session.encode(), data
        case records.AppendItems(key, ordinal, (seq, items, first_child, children), size):
            row = ordinal, seq + len(items), size, first_child, children, cbor2.dumps(items)
            yield "append_items", call_digest(key), *row
        case records.EndStream(key, ordinal, length, error):
            yield "end_stream", call_digest(key), ordinal, length, error_to_text(error)
        case records.AddCall(call):
            session = _session(call, epoch)
            keys = call_digest(call.key), digest(call.key.owner), digest(session)
            texts = (text.encode() for text in (*call.key, session, call.reader))
            plain = (getattr(call, name) for name in _PLAIN.split(", "))
            yield "drop_finished", keys[0]
            yield "add_call", *keys, *texts, *plain, error_to_text(call.error), call.arguments, call.result
        case records.SetReader(key, reader):
            yield "set_reader", call_digest(key), reader.encode()
        case records.StartCall(key):
            yield "start_call", call_digest(key)
        case records.SaveResult(key, result, outputs):
            yield "save_result", call_digest(key), result, outputs
        case records.FinishCall(key, state, error, at):
            yield "finish_call", call_digest(key), state, error_to_text(error), at
        case records.SaveStep(key, name, occurrence, step):
            yield "save_step", call_digest(key), digest(name), occurrence, name.encode(), *step
        case records.AppendHistory(session, data):
            yield "append_history", digest(session), data
        case records.ClearHistory(session, keep):
            yield "clear_history", digest(session), keep
        case records.DeleteSession(session):
            yield "drop_state", digest(session)
            yield "clear_history", digest(session), 0
        case _:
            assert_never(change)


def record_of(row: Sequence[Any]) -> CallRecord:
    owner, id, session, reader, *plain, error, arguments, result = row
    return CallRecord(
        key=CallKey(owner.decode(), id.decode()),
        session=session.decode(),
        reader=reader.decode(),
        error=error_from_text(error),
        arguments=arguments,
        result=result,
        **dict(zip(_PLAIN.split(", "), plain, strict=True)),
    )


def _session(call: CallRecord, epoch: int) -> str:
    return home_of(epoch) if call.agent.startswith("$") else call.session
