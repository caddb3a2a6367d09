"""Steps the user's iterator, which may block, in a thread of its own.

A change of thread for each item would cost far more than the item. So the thread runs on in bursts, and hands each item
over as it comes, so that none waits for the next. It stops after an item that the iterator could still change.
"""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

_MOST_ITEMS = 256
_MOST_LENGTH = 1 << 18
_NUMBERS = frozenset({int, float, bool, type(None)})
_PAUSED = object()


class _Ending(NamedTuple):
    error: BaseException


class ThreadedInput:
    def __init__(self, items: Iterable[Any]) -> None:
        self._items = iter(items)
        self._loop = asyncio.get_running_loop()
        self._made: deque[Any] = deque([_PAUSED])
        self._go = threading.Semaphore(0)
        self._arrived, self._finished = asyncio.Event(), asyncio.Event()
        self._started = self._waiting = self._closing = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while True:
            if not self._made:
                self._arrived.clear()
                self._waiting = True
                if not self._made:  # The thread may have added one before it could see the flag.
                    await self._arrived.wait()
            elif (item := self._made.popleft()) is _PAUSED:
                self._resume()
            elif type(item) is _Ending:
                raise item.error
            else:
                return item

    async def aclose(self) -> None:
        self._closing = True
        self._resume()
        # An iterator with nothing to clean up, such as one that is blocked on a queue, is not waited for.
        if hasattr(self._items, "close"):
            await self._finished.wait()

    def _resume(self) -> None:
        if not self._started:
            self._started = True
            threading.Thread(target=self._work, name="agentstream input", daemon=True).start()
        self._go.release()

    def _work(self) -> None:
        burst = 1
        try:
            while self._go.acquire() and not self._closing:
                self._burst(burst)
                self._hand_over(_PAUSED)
                burst = min(2 * burst, _MOST_ITEMS)
        except BaseException as error:
            self._hand_over(_Ending(StopAsyncIteration() if isinstance(error, StopIteration) else error))
        try:
            getattr(self._items, "close", lambda: None)()
        finally:
            self._wake(self._finished)

    def _burst(self, count: int) -> None:
        length = 0
        for _ in range(count):
            self._hand_over(item := next(self._items))
            if type(item) in (str, bytes):
                length += len(item)
            elif type(item) not in _NUMBERS:
                return
            if length >= _MOST_LENGTH or self._closing:
                return

    def _hand_over(self, item: object) -> None:
        self._made.append(item)
        if self._waiting:
            self._waiting = False
            self._wake(self._arrived)

    def _wake(self, event: asyncio.Event) -> None:
        with contextlib.suppress(RuntimeError):  # The client has been closed, and its loop with it.
            self._loop.call_soon_threadsafe(event.set)
