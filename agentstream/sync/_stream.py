"""The blocking form of a stream, and the conversion of values that hold streams."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

from agentstream.schema import Node, StreamType
from agentstream.streams import END, AgentStream, Outcome, put_back, take_ready
from agentstream.sync._input import ThreadedInput
from agentstream.sync._parts import bare, map_parts, may_hold_streams, part_type
from agentstream.sync._thread import LoopThread

T_co = TypeVar("T_co", covariant=True)


class Stream(Generic[T_co]):
    """A stream as a plain iterator. It has one owner and five outcomes, as an `AgentStream` does.

    A handle that nothing refers to is closed. `with` is the sure way to close one.
    """

    def __init__(self, thread: LoopThread, inner: AgentStream[Any], item_type: Node | None) -> None:
        """Not for users: a blocking client's calls give streams."""
        self._thread, self._inner, self._item_type = thread, inner, item_type
        self._plain = not may_hold_streams(item_type)
        # A change of thread costs as much as hundreds of items, so each brings back all that have arrived.
        self._taken: deque[Any] = deque()

    @property
    def outcome(self) -> Outcome | None:
        """How the stream ended, once a pull has met the ending or the stream is closed."""
        return self._inner.outcome

    @property
    def call_id(self) -> str | None:
        """The id of the call that the stream comes from."""
        return self._inner.call_id

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        if not self._taken and self.outcome is not Outcome.ENDED:
            self._thread.run(self._fill)
        if not self._taken:
            raise StopIteration
        item: T_co = self._taken.popleft()
        return item if self._plain else to_blocking(self._thread, item, self._item_type)

    def close(self) -> None:
        """Stops the producer, and waits for clean-up on this side."""
        if self._thread.closed:
            self._taken.clear()
        else:
            self._thread.run(lambda: self._release().close())

    def detach(self) -> None:
        """Stops reading a stream of a durable call, and lets the call run on."""
        self._thread.run(lambda: self._release().detach())

    def skip(self, count: int) -> "Stream[T_co]":
        """Moves the stream into one without its next `count` items. A durable call skips them on the server."""
        return self._moved("skip", count)

    def with_window(self, items: int) -> "Stream[T_co]":
        """Moves the stream into one whose producer is asked for at most `items` at a time."""
        return self._moved("with_window", items)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc: object) -> None:
        if not self._thread.closed:
            self._thread.run(lambda: self._release().__aexit__(None, None, None))

    def __repr__(self) -> str:
        return repr(self._inner).replace("AgentStream", "Stream")

    async def _fill(self) -> None:
        # The item is stored and not returned, so an interrupt of the waiting thread cannot lose it.
        item = await self._inner.pull()
        if item is not END:
            self._taken.extend((item, *take_ready(self._inner)))

    def _release(self) -> AgentStream[Any]:
        """On the loop's thread: the async stream, with the items that were not handed out."""
        put_back(self._inner, self._taken)
        self._taken.clear()
        return self._inner

    def _moved(self, method: str, count: int) -> "Stream[T_co]":
        async def move() -> Any:
            return getattr(self._release(), method)(count)

        return Stream(self._thread, self._thread.run(move), self._item_type)


def to_blocking(thread: LoopThread, value: Any, node: Node | None) -> Any:
    """A result or an item, with a `Stream` in place of each `AgentStream`."""
    if not may_hold_streams(node):
        return value
    node = bare(node)
    if isinstance(value, AgentStream):
        return Stream(thread, value, node.item if isinstance(node, StreamType) else None)
    return map_parts(value, lambda key, part: to_blocking(thread, part, part_type(node, key)))


def to_async(thread: LoopThread, value: Any, node: Node | None) -> Any:
    """On the loop's thread: an argument or an item, with an `AgentStream` in place of each iterable that means one.

    Where the type says that a stream is due, any iterable does. Where no type is known, only an iterator does.
    """
    if not may_hold_streams(node):
        return value
    node = bare(node)
    if isinstance(value, Stream) and value._thread is thread:
        return value._release()
    item_type = node.item if isinstance(node, StreamType) else None
    is_items = isinstance(value, Iterable) and not isinstance(value, str | bytes | bytearray | memoryview | Mapping)
    if not (isinstance(value, Iterator) or (item_type and is_items)):
        return map_parts(value, lambda key, part: to_async(thread, part, part_type(node, key)))
    # Any other iterable runs the user's code, which may block.
    stream = AgentStream.of(value if isinstance(value, list | tuple | range) else ThreadedInput(value))
    return stream.map(lambda item: to_async(thread, item, item_type)) if may_hold_streams(item_type) else stream
