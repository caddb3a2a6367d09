"""The SQLite store's format. Its version is the number of migrations that it has had."""

import sqlite3

APPLICATION_ID = 0x61675374

MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE store (id TEXT NOT NULL);
    CREATE TABLE states (session TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE history (seq INTEGER PRIMARY KEY, session TEXT NOT NULL, data BLOB NOT NULL);
    CREATE INDEX history_by_session ON history (session, seq);
    CREATE TABLE calls (
        number INTEGER PRIMARY KEY, owner TEXT NOT NULL, id TEXT NOT NULL,
        agent TEXT NOT NULL, identity BLOB NOT NULL, session TEXT NOT NULL, method TEXT NOT NULL,
        streaming INTEGER NOT NULL, inputs INTEGER NOT NULL, fingerprint TEXT NOT NULL, context TEXT NOT NULL,
        reader TEXT NOT NULL, state TEXT NOT NULL, created INTEGER NOT NULL, due INTEGER, deadline INTEGER,
        finished INTEGER, outputs INTEGER NOT NULL, error TEXT, arguments BLOB NOT NULL, result BLOB,
        UNIQUE (owner, id)
    );
    CREATE INDEX calls_by_state ON calls (state, due);
    CREATE INDEX calls_by_end ON calls (finished) WHERE finished IS NOT NULL;
    CREATE TABLE items (
        call INTEGER NOT NULL REFERENCES calls ON DELETE CASCADE, ordinal INTEGER NOT NULL,
        next INTEGER NOT NULL, size INTEGER NOT NULL, first_child INTEGER NOT NULL, children INTEGER NOT NULL,
        items BLOB NOT NULL,
        UNIQUE (call, ordinal, next)
    );
    CREATE TABLE endings (
        call INTEGER NOT NULL REFERENCES calls ON DELETE CASCADE, ordinal INTEGER NOT NULL,
        length INTEGER NOT NULL, error TEXT,
        PRIMARY KEY (call, ordinal)
    ) WITHOUT ROWID;
    CREATE TABLE steps (
        call INTEGER NOT NULL REFERENCES calls ON DELETE CASCADE, name TEXT NOT NULL, occurrence INTEGER NOT NULL,
        raised INTEGER NOT NULL, data BLOB NOT NULL,
        UNIQUE (call, name, occurrence)
    );
    """,
)


def check(db: sqlite3.Connection) -> int:
    """The database's format version. It changes nothing, and refuses what this release must not touch."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    (application,) = db.execute("PRAGMA application_id").fetchone()
    if application != APPLICATION_ID and (version or db.execute("SELECT 1 FROM sqlite_master").fetchone()):
        raise sqlite3.DatabaseError("it is a database of some other program")
    if version > len(MIGRATIONS):
        raise sqlite3.DatabaseError(
            f"it has format {version}, and this release reads formats up to {len(MIGRATIONS)}. Upgrade agentstream"
        )
    return int(version)


def migrate(db: sqlite3.Connection, version: int) -> None:
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
        db.executescript(f"BEGIN IMMEDIATE; {script} {marks} COMMIT")
