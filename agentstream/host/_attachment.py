"""A reader's hold on a durable call. It exists from the request on, so it hears frames while the call is looked up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from agentstream.errors import AgentStreamError, Disconnected
from agentstream.host._wire_call import cancellation
from agentstream.transport import CallListener, Failure, Log, Producer, Reading, from_failure, to_failure

if TYPE_CHECKING:
    from agentstream.host._connection import ServerConnection
    from agentstream.host._stored_call import StoredCall


class _Early(Producer):
    """Remembers what a reader did to a stream while its resume was being looked up."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.close: tuple[AgentStreamError | None, int] | None = None
        self.detach: int | None = None
        reading.stream.producer = self

    def closed(self, failure: Failure | None, position: int | None) -> None:
        self.close = failure and from_failure(failure), self.reading.position if position is None else position

    def detached(self, position: int | None) -> None:
        self.detach = position or 0


class Attachment(CallListener):
    """One reader's hold on a durable call, on one connection. A `plain` one is an ordinary call to a workflow."""

    def __init__(
        self, connection: ServerConnection, id: int, answered: bool, reading: Sequence[Reading], plain: bool = False
    ) -> None:
        self.connection, self.id, self.has_result, self.reading, self.plain = connection, id, answered, reading, plain
        self.call: StoredCall | None = None
        self.gone = False
        self.for_good = False
        """Its reader has said that it will not come back."""
        self.cancellation: AgentStreamError | None = None
        self._early = [_Early(each) for each in reading]
        connection.core.calls[id] = self

    def is_void(self) -> bool:
        """Whether its connection was lost before the reader had asked for anything that must still be done."""
        return self.gone and not self.for_good and not any(early.close for early in self._early)

    def catch_up(self, logs: Mapping[int, Log]) -> None:
        """Tells the streams what the reader has done to them so far. It has had its closes confirmed already."""
        for early in self._early:
            if (log := logs.get(early.reading.ordinal)) is None:
                continue
            if early.close is not None:
                log.stop(*early.close)
            elif log.wire is early.reading.stream:
                log.granted() if early.detach is None else log.detached(early.detach)

    def end(self, error: AgentStreamError | None = None) -> None:
        if not self.gone:
            self.gone = True
            del self.connection.core.calls[self.id]
            if error is not None:
                self.connection.core.writer.withdraw(self.id)
                self.connection.core.fail(self.id, to_failure(error))
            for each in self.reading:
                each.stream.forget()

    # ---- For the connection

    def cancelled(self, failure: Failure | None) -> None:
        self.cancellation = cancellation(failure)
        if self.call is not None:
            self.call.cancel(self.cancellation)
        self.detached()

    def detached(self) -> None:
        self.for_good = True
        self._leave()

    def lost(self, error: Disconnected) -> None:
        self._leave()

    def _leave(self) -> None:
        if self.call is not None:
            self.call.release()
        self.end()
