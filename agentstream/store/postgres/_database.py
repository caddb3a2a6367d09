"""One blocking connection to PostgreSQL.

A transaction goes as a single message. That is one round trip, and a server that is paused in the middle of its work
holds no lock that would keep the others from taking its sessions.
"""

import contextlib
import selectors
from collections.abc import Iterable
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from agentstream.errors import AgentStreamError, ErrorCode
from agentstream.store.postgres import _format
from agentstream.store.postgres._statements import SQL, Statement

Rows = list[tuple[Any, ...]]

_DEFAULTS: dict[str, Any] = {
    "application_name": "agentstream",
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 5,
    "keepalives_interval": 1,
}
_SETTINGS = """
    SET search_path = agentstream;
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '10s';
    SET jit = off;
    SET enable_seqscan = off; -- A plan that was made while a table was empty is kept when it has grown.
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""


class Database:
    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(f"postgresql://{url.partition('://')[2]}")
            if "@" in str(self._options.get("host"))[1:]:  # The rest of a password, which an error would show.
                raise psycopg.ProgrammingError
        except psycopg.Error:  # Its text may quote the password.
            raise AgentStreamError(
                "the store's URL is not of the form postgresql://user:password@host:port/database?option=value, with "
                "options that libpq knows. Write a character such as % or @ in a password as %25 or %40",
                ErrorCode.BAD_REQUEST,
            ) from None
        self._options["client_encoding"] = "utf8"
        self.id, self.secret = "", b""
        self._db: psycopg.Connection[Any] | None = None

    def connection(self) -> psycopg.Connection[Any]:
        """Connects if need be, as after PostgreSQL has restarted."""
        if self._db is not None and (self._db.closed or _has_spoken(self._db)):
            self.close()
        if self._db is None:
            with contextlib.ExitStack() as on_failure:
                db = psycopg.connect(**self._options, autocommit=True, prepare_threshold=None)
                on_failure.callback(db.close)
                db.execute(_SETTINGS)
                id, self.secret = _format.prepare(db)
                if self.id not in ("", id):
                    raise psycopg.DatabaseError("it is not the store that this server started with. Restart the server")
                db.execute(";".join(f"PREPARE {name} AS {text}" for name, text in SQL.items()).encode())
                on_failure.pop_all()
            self._db, self.id = db, id
        return self._db

    def close(self) -> None:
        if self._db is not None:
            self._db.close()
            self._db = None


def execute(db: psycopg.Connection[Any], statements: Iterable[Statement]) -> list[Rows]:
    """Runs them as one transaction, and returns the rows of those that give any."""
    templates, arguments = [], []
    for name, *given in statements:
        templates.append(f"EXECUTE {name}({','.join(['%s'] * len(given))})" if given else f"EXECUTE {name}")
        arguments += given
    with psycopg.ClientCursor(db) as cursor:
        cursor.execute(";".join(templates).encode(), arguments)
        return [each.fetchall() for each in cursor.results() if each.rownumber is not None]


def reason_of(error: Exception) -> str:
    """Without the details, in which PostgreSQL quotes rows."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return primary or str(error).partition("\n")[0]


def _has_spoken(db: psycopg.Connection[Any]) -> bool:
    # PostgreSQL says nothing on an idle connection but its farewell. Found only after a write, that would leave the
    # write in doubt.
    with selectors.DefaultSelector() as selector:
        selector.register(db.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))
