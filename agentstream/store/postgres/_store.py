"""The store's interface on PostgreSQL."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial

import cbor2

from agentstream.errors import InvocationFailed
from agentstream.store._queries import error_from_text, plan_trim
from agentstream.store._records import CallKey, CallRecord, Change, Items, Step, StreamPage
from agentstream.store._shared import Member, Renewal, SharedStore
from agentstream.store._store import store_error
from agentstream.store.postgres._database import Database, Rows
from agentstream.store.postgres._statements import FORGET_AT_ONCE, Statement, call_digest, digest, record_of
from agentstream.store.postgres._worker import Failed, Task, Worker
from agentstream.streams import current_loop, wake

log = logging.getLogger("agentstream")

_NO_LEASE = "this server has no lease on the store"


class PostgresStore(SharedStore):
    id = ""

    def __init__(self, url: str) -> None:
        self._database = Database(url)
        self._worker = Worker(self._database)
        self._joined = 0  # The last epoch, which may still have its row.
        self._logged = ""

    async def open(self, *, needed: bool) -> None:
        await self._ask(("epochs",))
        self.id, self.secret, self.in_use = self._database.id, self._database.secret, True

    async def close(self) -> None:
        await self._worker.close()

    def write(self, changes: Sequence[Change], done: Callable[[InvocationFailed | None], None]) -> None:
        if (epoch := self.epoch) is None:
            current_loop().soon(partial(done, store_error(_NO_LEASE)))
        elif not changes:
            current_loop().soon(partial(done, None))
        else:
            self._worker.submit(Task(lambda outcome: done(self._error_of(outcome, epoch)), (), changes, epoch))

    async def state(self, session: str) -> bytes | None:
        (rows,) = await self._ask(("state", digest(session)))
        return bytes(rows[0][0]) if rows else None

    async def history(self, session: str, last: int | None = None) -> list[bytes]:
        (rows,) = await self._ask(("history", digest(session), last))
        return [data for (data,) in reversed(rows)]

    async def call(self, key: CallKey) -> CallRecord | None:
        (rows,) = await self._ask(("call", call_digest(key)))
        return record_of(rows[0]) if rows else None

    async def calls(self, owner: str, after: str, limit: int, finished_since: int) -> list[CallRecord]:
        (rows,) = await self._ask(("calls", digest(owner), after.encode(), finished_since, limit))
        return [*map(record_of, rows)]

    async def interrupted(self, agents: Collection[str]) -> list[CallRecord]:
        (rows,) = await self._ask(("interrupted", self.epoch, list(agents)))
        return [*map(record_of, rows)]

    async def due(self, agents: Collection[str], now: int, limit: int) -> tuple[list[CallKey], int | None]:
        whose = list(agents), self.epoch, now
        rows, later = await self._ask(("due", *whose, limit), ("next_due", *whose))
        keys = [CallKey(owner.decode(), id.decode()) for owner, id, session in rows if session.decode() in self.serving]
        return keys, later[0][0] if later else None

    async def stream(self, key: CallKey, ordinal: int, seq: int, size: int) -> StreamPage:
        which = call_digest(key), ordinal
        # The ending first: each statement sees later commits, and an ending must not be seen without its items.
        ending, [(length,)], rows = await self._ask(
            ("ending", *which), ("length", *which), ("page", *which, seq, max(size, 1))
        )
        entries = []
        for following, first_child, children, data in rows:
            items = cbor2.loads(data)
            entries.append(Items(following - len(items), items, first_child, children))
        if ending:
            return StreamPage(entries, ending[0][0], True, error_from_text(ending[0][1]))
        return StreamPage(entries, length, False, None)

    async def trim(self, key: CallKey, read: Mapping[int, int], size: int, outputs: int) -> tuple[int, list[int]]:
        call, epoch = call_digest(key), self._own_epoch()
        (rows,) = await self._ask(("sizes", call))
        dropped, freed, gone = plan_trim(rows, sum(row[3] for row in rows) - size, read, outputs)
        await self._ask(("fence", epoch, [], [call]), ("drop_items", call, dropped), ("drop_endings", call, gone))
        return freed, gone

    async def steps(self, key: CallKey) -> dict[tuple[str, int], Step]:
        (rows,) = await self._ask(("steps", call_digest(key)))
        return {(name.decode(), occurrence): Step(raised, data) for name, occurrence, raised, data in rows}

    async def forget(self, finished_before: int, spare: Collection[CallKey]) -> bool:
        (rows,) = await self._ask(("forget", finished_before, self.epoch or 0, [*map(call_digest, spare)]))
        return len(rows) >= FORGET_AT_ONCE

    # ---- Leases

    async def join(self, url: str | None, seconds: float) -> int:
        [[(epoch,)]] = await self._ask(("leave", self._joined), ("enlist", url, seconds))
        self.epoch = self._joined = epoch
        return int(epoch)

    async def renew(self, seconds: float, agents: Collection[str], due_by: int) -> Renewal:
        epochs, orphans = await self._ask(
            ("renew", self.epoch, seconds), ("reap",), ("epochs",), ("orphans", list(agents), due_by)
        )
        return Renewal({epoch for (epoch,) in epochs}, [session.decode() for (session,) in orphans])

    async def leave(self) -> None:
        self.epoch = None
        await self._ask(("leave", self._joined))

    async def claim(self, sessions: Collection[str]) -> tuple[dict[str, Member], list[CallRecord]]:
        names, epoch = {digest(session): session for session in sessions}, self._own_epoch()
        keys = list(names)
        _, owners, calls = await self._ask(
            ("fence", epoch, [], []), ("claim", epoch, keys), ("owners", keys), ("inherited", epoch, keys), epoch=epoch
        )
        return {names[key]: Member(*member) for key, *member in owners}, [*map(record_of, calls)]

    async def release(self, sessions: Collection[str]) -> None:
        await self._ask(("release", self.epoch, [*map(digest, sessions)]))

    async def session_of(self, key: CallKey) -> str | None:
        (rows,) = await self._ask(("session_of", call_digest(key)))
        return str(rows[0][0].decode()) if rows else None

    # ---- Inside

    def _own_epoch(self) -> int:
        if self.epoch is None:
            raise store_error(_NO_LEASE)
        return self.epoch

    async def _ask(self, *statements: Statement, epoch: int | None = None) -> list[Rows]:
        waiter = current_loop().waiter()
        outcomes: list[tuple[list[Rows], InvocationFailed | None]] = []

        def done(outcome: list[Rows] | Failed) -> None:
            outcomes.append(([] if isinstance(outcome, Failed) else outcome, self._error_of(outcome, epoch)))
            wake(waiter)

        self._worker.submit(Task(done, statements, (), epoch))
        await waiter
        rows, error = outcomes.pop()
        if error is not None:
            raise error
        return rows

    def _error_of(self, outcome: list[Rows] | Failed, epoch: int | None) -> InvocationFailed | None:
        if not isinstance(outcome, Failed):
            self._logged = ""
            return None
        message = f"cannot use the PostgreSQL store: {outcome.reason}"
        if not self.in_use:
            return store_error(message)
        if message != self._logged:  # An outage fails every task in the same words.
            self._logged = message
            log.error("%s", message)
        if outcome.in_doubt and epoch == self.epoch and self.in_doubt is not None:
            self.in_doubt()
        return store_error("the server's store failed")  # The reason names hosts and users.
