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
        self.behind = False
        """Some calls are due and not loaded. A new trigger must not pass them."""
        self._calls, self._host = calls, calls.host
        self._timer: Timer | None = None
        self._at = 0
        self._busy = self._again = self._stopped = False

    def wake_at(self, at: int) -> None:
        at = min(at, now() + int(1000 * max(_RETRY, min(_LONGEST_SLEEP, self._host.limits.resume_window))))
        if self._stopped or (self._timer is not None and self._at <= at):
            return
        if self._timer is not None:
            self._timer.cancel()
        self._at, self._timer = at, self._host.loop.later(max(0, at - now()) / 1000, self._wake)

    def stop(self) -> None:
        self._stopped = True
        if self._timer is not None:
            self._timer.cancel()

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
        self.behind = True
        while not self._stopped:
            # Those that are loaded and wait for their turn are still listed, so it asks for that many more.
            asked = len(calls.live) + max(_BATCH, len(calls.live))
            keys, later = await store.due(now(), asked)
            for key in keys:
                if calls.is_waiting(key) and calls.has_room() and not self._stopped:
                    await calls.run_due(key)
            self.behind = not calls.has_room()
            if self.behind or len(keys) < asked:
                self.wake_at(now() + int(_RETRY * 1000) if self.behind else later or 1 << 62)
                break
            self.behind = True
        if await store.forget(now() - int(limits.resume_window * 1000), set(calls.live)):
            self.wake_at(0)
