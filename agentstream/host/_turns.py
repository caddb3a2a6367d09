"""A session's turns: one holder at a time, and a queue in order of arrival."""

from collections import OrderedDict
from collections.abc import Sequence
from time import monotonic
from typing import Protocol

from agentstream.errors import AgentStreamError, CommandError, ErrorCode, InvocationFailed
from agentstream.limits import Limits
from agentstream.streams import Timer, current_loop


class Taker(Protocol):
    @property
    def call_id(self) -> str | None: ...
    @property
    def label(self) -> str: ...
    @property
    def patient(self) -> bool:
        """Nobody waits for it, so it may queue for any time."""

    def begin(self) -> None: ...
    def fail(self, error: AgentStreamError, /) -> None: ...
    def idle_since(self) -> float | None:
        """Since when it has held the turn only for streams that nobody reads."""


class Turns:
    __slots__ = ("_handing_on", "_limits", "_queue", "_session", "_timer", "holder")

    def __init__(self, session: str, limits: Limits) -> None:
        self.holder: Taker | None = None
        self._session, self._limits = session, limits
        self._queue: OrderedDict[Taker, float] = OrderedDict()
        self._timer: Timer | None = None
        self._handing_on = False

    def take(self, taker: Taker, made_from: Sequence[str]) -> None:
        holder = self.holder
        if holder is None and not self._queue:
            self.holder = taker
            taker.begin()
        elif holder is not None and holder.call_id in made_from:
            taker.fail(
                CommandError(
                    f"{taker.label} would wait for ever: {holder.label} (call {holder.call_id}) holds {self._session}, "
                    "and cannot finish without this call. Call through self, or make one of them concurrent=True",
                    ErrorCode.CONFLICT,
                )
            )
        else:
            self._queue[taker] = monotonic()
            if self._timer is None:
                self._watch()

    def queued_since(self, taker: Taker) -> float | None:
        return self._queue.get(taker)

    def leave(self, taker: Taker) -> None:
        """Gives up the turn, or the place in the queue."""
        if self.holder is taker:
            self.holder = None
        else:
            self._queue.pop(taker, None)
        if self._handing_on:  # A call that fails as it begins comes back here.
            return
        self._handing_on = True
        try:
            while self.holder is None and self._queue:
                self.holder = self._queue.popitem(last=False)[0]
                self.holder.begin()
        finally:
            self._handing_on = False
        if self._timer is not None and not self._queue:
            self._timer.cancel()
            self._timer = None

    def _watch(self) -> None:
        limits, now = self._limits, monotonic()
        idle = None if self.holder is None else self.holder.idle_since()
        wait = limits.stall_timeout - (0 if idle is None else now - idle)
        first = next((since for taker, since in self._queue.items() if not taker.patient), now)
        self._timer = current_loop().later(max(0.001, min(wait, first + limits.queue_timeout - now)), self._check)

    def _check(self) -> None:
        self._timer = None
        limits, now, holder = self._limits, monotonic(), self.holder
        if holder is None:
            return
        overdue = [taker for taker, since in self._queue.items() if now - since >= limits.queue_timeout]
        for taker in overdue:
            if not taker.patient:
                taker.fail(
                    CommandError(
                        f"{taker.label} waited {limits.queue_timeout:g} s (queue_timeout) for {self._session}, "
                        f"which {holder.label} (call {holder.call_id}) holds",
                        ErrorCode.TIMEOUT,
                    )
                )
        idle = holder.idle_since()
        if self._queue and idle is not None and now - idle >= limits.stall_timeout:
            holder.fail(
                InvocationFailed(
                    f"{holder.label} was not read for {limits.stall_timeout:g} s (stall_timeout), "
                    f"while other calls waited for {self._session}",
                    ErrorCode.TIMEOUT,
                )
            )
        if self._queue and self._timer is None:
            self._watch()
