"""Starts triggers and scheduled calls when they are due, and forgets calls that have expired."""

from __future__ import annotations

from typing import TYPE_CHECKING

from agentstream.errors import InvocationFailed
from agentstream.host._stored_call import now
from agentstream.streams import Timer

if TYPE_CHECKING:
    from agentstream.host._durable_calls import DurableCalls

_LONGEST_SLEEP = 60.0  # The wall clock may be set, or the machine may sleep, and a timer would not notice.
_RETRY = 1.0
_BATCH = 256


class Scheduler:
    """Calls that are not due stay in the store, and take no memory here."""

    def __init__(self, calls: DurableCalls) -> None:
        self._behind = False  # Some calls are due and not loaded. A new trigger must not pass them.
        self._put_off = 0  # How many triggers have been left in the store for that reason.
        self._calls, self._host = calls, calls.host
        self._timer: Timer | None = None
        self._at = 0
        self._busy = self._again = self._stopped = False

    def admits(self, due: int) -> bool:
        """Whether a trigger that has just been stored may join its session's queue now. If not, a round loads it."""
        if due <= now():
            if self._has_room() and not self._behind and not self._stopped:
                return True
            self._behind = True
            self._put_off += 1
        self.wake_at(due if self._has_room() else max(due, now() + int(_RETRY * 1000)))
        return False

    def call_left(self) -> None:
        # Not at each call, for a round costs as much as the calls that are loaded.
        if self._behind and len(self._calls.live) <= self._host.limits.max_calls // 4:
            self.wake_at(0)

    def wake_at(self, at: int | None) -> None:
        """Makes sure of a round by then. With None, of one in time to forget what expires."""
        latest = now() + int(1000 * max(_RETRY, min(_LONGEST_SLEEP, self._host.limits.resume_window)))
        at = latest if at is None else min(at, latest)
        if self._stopped or (self._timer is not None and self._at <= at):
            return
        if self._timer is not None:
            self._timer.cancel()
        self._at, self._timer = at, self._host.loop.later(max(0, at - now()) / 1000, self._wake)

    def stop(self) -> None:
        self._stopped = True
        if self._timer is not None:
            self._timer.cancel()

    def _has_room(self) -> bool:
        # Half, so that a backlog of triggers leaves room for the durable calls that somebody waits for.
        return 2 * len(self._calls.live) < self._host.limits.max_calls

    def _wake(self) -> None:
        self._timer, self._again = None, True
        if not self._busy:
            self._busy = True
            self._calls.spawn(self._work)

    async def _work(self) -> None:
        try:
            while self._again and not self._stopped:
                self._again = False
                await self.round()
        except InvocationFailed:  # The store has logged why.
            self.wake_at(now() + int(_RETRY * 1000))
        finally:
            self._busy = False

    async def round(self) -> None:
        calls, store, limits = self._calls, self._host.store, self._host.limits
        await calls.record_failures()
        while not self._stopped:
            # Those that are loaded and wait for their turn are still listed, so it asks for that many more.
            asked, put_off = len(calls.live) + max(_BATCH, len(calls.live)), self._put_off
            keys, later = await store.due(self._host.served, now(), asked)
            for key in filter(calls.is_waiting, keys):
                self._behind = True
                if self._stopped or not self._has_room():
                    self.wake_at(now() + int(_RETRY * 1000))
                    break
                await calls.run_due(key)
            else:
                if len(keys) == asked or put_off != self._put_off:
                    continue
                self._behind = False
                self.wake_at(later)
            break
        if await store.forget(now() - int(limits.resume_window * 1000), set(calls.live)):
            self.wake_at(0)
