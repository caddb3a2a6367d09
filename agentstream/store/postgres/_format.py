"""The tables, in the schema `agentstream`. The format's version is the number of migrations that it has had.

PostgreSQL's text cannot hold NUL, and its indexes take no long values. So callers' text is kept as UTF-8 in bytea, and
rows are found by digests.
"""

import secrets
from typing import Any

import psycopg

_MIGRATION_LOCK = 0x61675374

MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE store (id text NOT NULL, secret bytea NOT NULL, format integer NOT NULL);
    CREATE TABLE servers (epoch bigserial PRIMARY KEY, url text, expires timestamptz NOT NULL);
    CREATE TABLE leases (session_key bytea PRIMARY KEY, epoch bigint NOT NULL REFERENCES servers ON DELETE CASCADE);
    CREATE INDEX leases_by_server ON leases (epoch);
    CREATE TABLE states (session_key bytea PRIMARY KEY, session bytea NOT NULL, data bytea NOT NULL);
    CREATE TABLE history (
        session_key bytea NOT NULL, seq bigserial, data bytea NOT NULL, PRIMARY KEY (session_key, seq)
    );
    CREATE TABLE calls (
        call_key bytea PRIMARY KEY, owner_key bytea NOT NULL, session_key bytea NOT NULL,
        owner bytea NOT NULL, id bytea NOT NULL, session bytea NOT NULL, reader bytea NOT NULL,
        agent text NOT NULL, identity bytea NOT NULL, method text NOT NULL, streaming boolean NOT NULL,
        inputs integer NOT NULL, fingerprint text NOT NULL, context text NOT NULL, state text NOT NULL,
        created bigint NOT NULL, due bigint, deadline bigint, finished bigint, outputs integer NOT NULL, error text,
        arguments bytea NOT NULL, result bytea, number bigserial
    );
    CREATE INDEX calls_by_owner ON calls (owner_key, id);
    CREATE INDEX calls_begun ON calls (session_key) WHERE state IN ('running', 'queued');
    CREATE INDEX calls_by_time ON calls (due, number) WHERE state = 'scheduled';
    CREATE INDEX calls_by_end ON calls (finished) WHERE finished IS NOT NULL;
    CREATE TABLE items (
        call_key bytea NOT NULL REFERENCES calls ON DELETE CASCADE, ordinal bigint NOT NULL, next bigint NOT NULL,
        size bigint NOT NULL, first_child bigint NOT NULL, children integer NOT NULL, items bytea NOT NULL,
        number bigserial,
        PRIMARY KEY (call_key, ordinal, next)
    );
    ALTER TABLE items ALTER items SET STORAGE EXTERNAL;
    CREATE TABLE endings (
        call_key bytea NOT NULL REFERENCES calls ON DELETE CASCADE, ordinal bigint NOT NULL, length bigint NOT NULL,
        error text,
        PRIMARY KEY (call_key, ordinal)
    );
    CREATE TABLE steps (
        call_key bytea NOT NULL REFERENCES calls ON DELETE CASCADE, name_key bytea NOT NULL,
        occurrence integer NOT NULL, name bytea NOT NULL, raised boolean NOT NULL, data bytea NOT NULL,
        PRIMARY KEY (call_key, name_key, occurrence)
    );
    CREATE FUNCTION fence(mine bigint, session_keys bytea[], call_keys bytea[]) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        -- Sessions change hands only when their owner frees them or its row is deleted, which this lock puts off
        -- until the transaction is over.
        PERFORM FROM servers WHERE epoch = mine AND expires > clock_timestamp() FOR KEY SHARE;
        IF NOT FOUND THEN
            RAISE 'this server''s lease has run out';
        END IF;
        PERFORM FROM (
            SELECT unnest(session_keys)
            UNION ALL SELECT (SELECT session_key FROM calls WHERE call_key = given) FROM unnest(call_keys) AS given
        ) AS touched (key)
        WHERE key IS NOT NULL AND (SELECT epoch FROM leases WHERE session_key = key) IS DISTINCT FROM mine;
        IF FOUND THEN
            RAISE 'this server does not own the session';
        END IF;
    END $$;
    """,
)


def prepare(db: psycopg.Connection[Any]) -> tuple[str, bytes]:
    """Makes or upgrades the tables if need be, and returns the store's id and secret."""
    with db.transaction():
        db.execute("SELECT pg_advisory_xact_lock(%s)", (_MIGRATION_LOCK,))
        [(has_schema, has_tables)] = db.execute(
            "SELECT to_regnamespace('agentstream') IS NOT NULL, "
            "EXISTS (SELECT FROM pg_tables WHERE schemaname = 'agentstream' AND tablename = 'store')"
        )
        [(version,)] = db.execute("SELECT format FROM store") if has_tables else [(0,)]
        if version > len(MIGRATIONS):
            raise psycopg.DatabaseError(
                f"it has format {version}, and this release reads formats up to {len(MIGRATIONS)}. Upgrade agentstream"
            )
        if not has_schema:  # IF NOT EXISTS would need the right to make one even so.
            db.execute("CREATE SCHEMA agentstream")
        for script in MIGRATIONS[version:]:
            db.execute(script.encode())
        if not version:
            db.execute("INSERT INTO store VALUES (%s, %s, 0)", (secrets.token_hex(8), secrets.token_bytes(32)))
        db.execute("UPDATE store SET format = %(now)s WHERE format < %(now)s", {"now": len(MIGRATIONS)})
        [(id, secret)] = db.execute("SELECT id, secret FROM store")
    return id, secret
