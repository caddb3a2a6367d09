"""The interface between a host and whatever keeps its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence

from agentstream.errors import ErrorCode, InvocationFailed
from agentstream.store._records import CallKey, CallRecord, Change, Step, StreamPage
from agentstream.streams import current_loop, wake


def store_error(message: str) -> InvocationFailed:
    return InvocationFailed(message, ErrorCode.UNAVAILABLE)


class Store(ABC):
    """Operations take effect in the order in which they were asked for. Each failure is a `store_error`.

    Every change names the session or call that it belongs to, so a backend that several servers share can check who
    owns that.
    """

    id: str
    """Stays the same for as long as the data does."""
    in_use = False
    """Whether it has been opened. A store that nothing needs never is."""

    @abstractmethod
    async def open(self, *, needed: bool) -> None:
        """Opens it now if it is `needed` or holds data. Otherwise that may wait for its first use."""

    @abstractmethod
    async def close(self) -> None:
        """Finishes what was asked for, first."""

    @abstractmethod
    def write(self, changes: Sequence[Change], done: Callable[[InvocationFailed | None], None]) -> None:
        """Makes all of the changes or none, and calls back on the event loop once they would survive a crash."""

    async def commit(self, *changes: Change) -> None:
        """`write`, awaited. A cancelled commit still takes effect."""
        waiter = current_loop().waiter()
        errors: list[InvocationFailed | None] = []

        def done(error: InvocationFailed | None) -> None:
            errors.append(error)
            wake(waiter)

        self.write(changes, done)
        await waiter
        if errors[0] is not None:
            raise errors[0]

    @abstractmethod
    async def state(self, session: str) -> bytes | None: ...

    @abstractmethod
    async def history(self, session: str, last: int | None = None) -> list[bytes]:
        """A session's appended entries, oldest first."""

    @abstractmethod
    async def call(self, key: CallKey) -> CallRecord | None: ...

    @abstractmethod
    async def calls(self, owner: str, after: str, limit: int, finished_since: int) -> list[CallRecord]:
        """By id, and without their arguments and results."""

    @abstractmethod
    async def interrupted(self, agents: Collection[str]) -> list[CallRecord]:
        """These agents' calls that are running, then those that are queued and are no triggers, oldest first."""

    @abstractmethod
    async def due(self, agents: Collection[str], now: int, limit: int) -> tuple[list[CallKey], int | None]:
        """These agents' triggers that are due and have not started, in order, and when the next after `now` is."""

    @abstractmethod
    async def stream(self, key: CallKey, ordinal: int, seq: int, size: int) -> StreamPage:
        """About `size` bytes of a stream, from the entry that holds the item `seq`, or else the next that it has."""

    @abstractmethod
    async def trim(self, key: CallKey, read: Mapping[int, int], size: int, outputs: int) -> tuple[int, list[int]]:
        """Drops the oldest items that were read, until `size` bytes are left.

        `read` has each stream's position, by ordinal. A stream at `ALL_READ` loses its ending too, once it has no items
        left and no item introduces it; the first `outputs` streams never do. It returns the bytes that it dropped, and
        the ordinals of the streams that are gone.
        """

    @abstractmethod
    async def steps(self, key: CallKey) -> dict[tuple[str, int], Step]: ...

    @abstractmethod
    async def forget(self, finished_before: int, spare: Collection[CallKey]) -> bool:
        """Deletes some expired calls. True if there may be more."""
