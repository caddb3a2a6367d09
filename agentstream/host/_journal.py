"""A durable call's output stream on the server. An item is in the store before it is sent."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from agentstream.errors import AgentStreamError, InvocationFailed
from agentstream.store import ALL_READ, AppendItems, Change, Items
from agentstream.transport import Entry, Failure, Log, from_failure, to_failure

if TYPE_CHECKING:
    from agentstream.host._stored_call import StoredCall

_PAGE_BYTES = 256 << 10
_ROW_BYTES = 64
_STREAM_BYTES = 1024


class Journal(Log):
    """Keeps in memory only what its reader is about to get. A reader that is further back is served from the store."""

    call: StoredCall

    def __init__(self, call: StoredCall, ordinal: int) -> None:
        super().__init__(call, ordinal)
        self.saves_state = False
        """Its ending is also the end of a turn that succeeded."""
        self._pending: list[Entry] = []
        self._last: list[AgentStreamError | None] = []
        self._writing = self._fetching = self.broken = False

    def allowance(self) -> int:
        if self.expected():
            return super().allowance()
        return sys.maxsize if self.call.space.has_room() else 0

    def unbind(self) -> None:
        super().unbind()
        self._rewind()

    def stop(self, error: AgentStreamError | None, position: int = 0) -> None:
        self._acknowledged(ALL_READ)  # What its reader left unread must not take room for ever.
        super().stop(error, position)

    def detached(self, position: int | None) -> None:
        super().detached(ALL_READ if self.ending and (position or 0) >= self.stable else position)

    def record(self, entry: Entry) -> None:
        self._pending.append(entry)
        self.call.space.used += _size(entry)
        self._write()

    def record_ending(self, error: AgentStreamError | None) -> None:
        self._last = [error]
        self._write()

    def pump(self) -> None:
        if self.recorder is None and not self.ending:
            self._missing()  # It ended before this object was made, and only the store knows how.
        else:
            super().pump()

    def _write(self) -> None:
        # One write at a time, so that a failed one leaves no gap. What is made meanwhile shares the next commit.
        if self._writing:
            return
        entries, self._pending = self._pending, []
        if entries and not self.broken:
            self._writing = True
            key = self.call.stored.key
            changes: list[Change] = [AppendItems(key, self.ordinal, Items(*each), _size(each)) for each in entries]
            self.call.host.store.write(changes, lambda error: self._written(entries, error))
        elif self._last:
            self._writing = True
            assert self.call.run is not None
            self.call.run.end_stream(self, self._last.pop(), self._ended)

    def _written(self, entries: list[Entry], error: InvocationFailed | None) -> None:
        if error is not None:
            self.broken = True
            self.call.fail(error)
        else:
            for entry in entries:
                self.stable = entry.end
                reach = self.entries[-1].end if self.entries else self.cursor
                if self.wire is not None and self._started and entry.seq <= reach:
                    self.entries.append(entry)
                else:
                    self.unsent -= entry.size
        self._writing = False
        self._write()
        self.pump()
        self.call.space.trim()
        self.call.weigh()
        if self.recorder is not None:
            self.recorder.wake()

    def _ended(self, error: AgentStreamError | None) -> None:
        super().record_ending(error)

    def _passed(self, entry: Entry) -> None:
        size = entry.size
        self.unsent -= size
        self.call.space.sent(size + _ROW_BYTES)

    def _acknowledged(self, position: int) -> None:
        self.call.space.was_read(self.ordinal, position)

    def _rewind(self) -> None:
        while self.entries:
            self.unsent -= self.entries.pop().size

    def _orphaned(self) -> None:
        self._rewind()
        if self.recorder is not None:
            self.recorder.wake()
        self.retire()

    def _missing(self) -> None:
        if not self._fetching and self.wire is not None and self._started and not self.wire.finished:
            self._fetching = True
            self.call.host.durable.spawn(self._fetch)

    async def _fetch(self) -> None:
        wire, cursor = self.wire, self.cursor
        try:
            page = await self.call.host.store.stream(self.call.stored.key, self.ordinal, cursor, _PAGE_BYTES)
        except InvocationFailed as error:
            if self.wire is not None:
                self.wire.end(to_failure(error))
            return
        finally:
            self._fetching = False
        if self.recorder is None and not self.ending:
            self.stable = page.length
            recorded = page.error and from_failure(Failure(*page.error))
            self.ending = [recorded or None if page.ended else self.call.unrecorded_ending()]
        if wire is not None and wire is self.wire and cursor == self.cursor and cursor < self.stable:
            if not page.entries or page.entries[0].seq > cursor:
                super()._missing()
                return
            self._rewind()
            self.entries.extend(Entry(*each) for each in page.entries if each.seq < self.stable)
            self.unsent += sum(entry.size for entry in self.entries)
        self.pump()
        if self.recorder is not None:
            self.recorder.wake()


class JournalSpace:
    """Keeps the journals of one call within `max_journal_bytes`, by trimming what has been read."""

    def __init__(self, call: StoredCall) -> None:
        self.used = 0
        self._call, self._bound = call, call.limits.max_journal_bytes
        self._read: dict[int, int] = {}
        self._trimming = False
        self._to_send_before_trim = 0

    def has_room(self) -> bool:
        return self.used < self._bound

    def sent(self, size: int) -> None:
        self._to_send_before_trim -= size

    def was_read(self, ordinal: int, position: int) -> None:
        if self._call.run is not None and position > self._read.get(ordinal, 0):
            self._read[ordinal] = position
            self.trim()

    def reader_left(self) -> None:
        self._to_send_before_trim = 0
        self.trim()

    def trim(self) -> None:
        call = self._call
        if self._read and call.run and not (self.has_room() or self._trimming or self._to_send_before_trim > 0):
            self._trimming = True
            call.host.durable.spawn(self._trim)

    async def _trim(self) -> None:
        call, read = self._call, dict(self._read)
        writing = set(call.logs)  # More of these may follow the trim into the store.
        try:
            # Down to half, so that trims are rare, and a reader that must step back a little still can.
            freed, gone = await call.host.store.trim(call.stored.key, read, self._bound // 2, call.stored.outputs)
        except InvocationFailed as error:
            call.fail(error)
            return
        finally:
            self._trimming = False
        self.used -= freed
        if self.used > self._bound * 3 // 4:  # All that was read is gone, so there is no use in trying again soon.
            self._to_send_before_trim = self._bound // 8
        for ordinal in set(gone) - writing:
            del self._read[ordinal]
        call.review()


def _size(entry: Entry) -> int:
    return entry.size + len(entry.items) + _ROW_BYTES + _STREAM_BYTES * entry.children
