"""Drives a protocol endpoint over a link: when to flush, heartbeats, and what a lost link does."""

import logging
from collections.abc import Callable
from contextvars import Context
from functools import partial
from time import monotonic
from typing import Any

from agentstream.errors import AgentStreamError, Disconnected
from agentstream.limits import Limits
from agentstream.streams import SLICE, Timer, current_loop
from agentstream.transport._failures import LOST, from_failure
from agentstream.transport._link import NORMAL, PROTOCOL_ERROR, Link
from agentstream_rpc import REFUSED, TICKS, Endpoint, Failure, ProtocolError, Request, Resume

log = logging.getLogger("agentstream")


class Connection:
    """The part that clients and servers share."""

    def __init__(self, link: Link, limits: Limits, *, client: bool, debug: bool = False) -> None:
        self.loop = current_loop()
        self.limits = limits
        self.debug = debug
        self.core = Endpoint(self, limits, client=client)
        self.name = ""
        self.error: Disconnected | None = None
        """Set once the connection is lost or closed."""
        self.parting: Failure | None = None
        """The peer's GOODBYE."""
        self.opened = monotonic()
        self.broken = False
        """This side closed it for a fault that a new connection would meet again."""
        self._link = link
        self._busy = 1  # The link itself, and each piece of work that must be over before the connection is.
        self._when_over: list[Callable[[], None]] = []
        self._timer: Timer | None = None
        self._flush_due = self._flushing = False
        self._filled = 0
        self._first_output = 0.0
        link.receiver = self

    # ---- For subclasses

    def greeted(self, options: dict[str, Any]) -> None:
        raise NotImplementedError

    def requested(self, request: Request | Resume) -> None:
        raise NotImplementedError

    def renewal(self, headers: dict[str, str]) -> None:
        raise NotImplementedError

    def parted(self, failure: Failure | None) -> None:
        self.parting = failure or LOST

    def _lost(self, error: Disconnected) -> None:
        for call in list(self.core.calls.values()):
            call.lost(error)

    def _start_heartbeat(self) -> None:
        self._set_timer(self.core.heartbeat / 1000 / TICKS, self._tick)

    def _set_timer(self, seconds: float, callback: Callable[[], None]) -> None:
        self._stop_timer()
        # In a context of its own, or the timer would keep alive the call during which it was first set.
        self._timer = Context().run(self.loop.later, seconds, callback)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    # ---- For calls and streams

    def error_of(self, failure: Failure) -> AgentStreamError:
        if failure is LOST and self.error is not None:
            return Disconnected(self.error.message)
        return from_failure(failure)

    def begin_work(self) -> None:
        self._busy += 1

    def end_work(self) -> None:
        self._busy -= 1
        if not self._busy:
            callbacks, self._when_over = self._when_over, []
            for callback in callbacks:
                callback()

    def when_over(self, callback: Callable[[], None]) -> None:
        """Calls back once the link is gone and every producer has cleaned up."""
        if self._busy:
            self._when_over.append(callback)
        else:
            callback()

    def close(self, reason: str, code: int = NORMAL) -> None:
        """Sends what can be sent, and closes."""
        if self.error is None:
            while (message := self.core.writer.next_message()) is not None:
                self._link.send(message)
            self._link.close(code)
            self._fail(reason)

    def abort(self, reason: str) -> None:
        """Closes, and sends nothing more."""
        self._link.abort()
        self._fail(reason)

    def flush(self) -> None:
        if self._flushing or self.error is not None:
            return
        self._flushing = True
        try:
            link, next_message = self._link, self.core.writer.next_message
            while link.writable and (message := next_message()) is not None:
                link.send(message)
        finally:
            self._flushing = False

    # ---- For the endpoint

    def has_output(self, urgent: bool) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._filled, self._first_output = 0, monotonic()
            self.loop.soon(self._flush_when_quiet)
        if urgent:
            self.flush()

    def _flush_when_quiet(self) -> None:
        # A producer that yields to the loop between items is not waiting, nor is a session that works through its
        # queue. While each turn of the loop adds to the message, it stays open, for one time slice at most.
        writer = self.core.writer
        filled = writer.gathered()
        if filled > self._filled and monotonic() - self._first_output < SLICE:
            self._filled = filled
            self.loop.soon(self._flush_when_quiet)
            return
        self.flush()
        self._flush_due = False
        if writer.held and self._link.writable and self.error is None and writer.wake_producers():
            self.has_output(False)

    # ---- For the link

    def message_received(self, message: bytes | str) -> None:
        if self.error is not None:
            return
        try:
            if isinstance(message, str):
                raise ProtocolError("a message is text, and must be binary")
            self.core.receive(message)
        except ProtocolError as error:
            log.warning("closing connection %s: %s", self.name or "from a new peer", error)
            self._give_up(Failure(REFUSED, "BAD_REQUEST", f"protocol error: {str(error)[:500]}"))
        except Exception:
            log.exception("closing connection %s after an internal error", self.name)
            self._give_up(Failure(REFUSED, "INTERNAL", "internal error"))

    def link_writable(self) -> None:
        self.has_output(False)

    def link_lost(self, reason: str) -> None:
        self._fail(reason if self.parting is None else self.parting.message)
        self.end_work()

    def _give_up(self, failure: Failure) -> None:
        self.broken = True
        self._link.send(self.core.last_words(failure))
        self._link.close(PROTOCOL_ERROR)
        self._fail(failure.message)

    def _tick(self) -> None:
        core = self.core
        if self.parting is not None and not (core.calls or core.reader.streams or core.writer.streams):
            self.close(self.parting.message)
        elif core.tick():
            self._start_heartbeat()
        else:
            self.abort(f"the other side was silent for two heartbeats of {self.core.heartbeat / 1000:g} s")

    def _fail(self, reason: str) -> None:
        if self.error is not None:
            return
        self.error = Disconnected(f"disconnected: {reason}")
        self._stop_timer()
        self.core.lose(LOST, partial(self._lost, self.error))
