"""Reads stdin and writes stdout without blocking the event loop.

Their descriptors are shared with other processes, so they are never made non-blocking.
"""

import asyncio
import os
import select
import stat
import threading
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from itertools import accumulate
from time import monotonic
from typing import TypeVar

T = TypeVar("T")

_STDIN, _STDOUT = 0, 1
_BLOCK = 64 << 10
_SECONDS_TO_FINISH_A_RECORD = 2.0


async def read_block() -> bytes:
    """What stdin has now, or else the first that comes. It is empty at the end."""
    if os.name == "posix" and select.select([_STDIN], [], [], 0)[0]:
        return os.read(_STDIN, _BLOCK)
    return await _in_thread(_wait_and_read)


def _wait_and_read() -> bytes:
    if os.name == "posix":  # Another process may have made it non-blocking.
        select.select([_STDIN], [], [])
    return os.read(_STDIN, _BLOCK)


class OutputFailed(Exception):
    def __init__(self, cause: OSError) -> None:
        self.cause = cause


class Stdout:
    """Writes records, and knows at each moment how many have been written."""

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._may_block = os.name == "posix" and not stat.S_ISREG(os.fstat(_STDOUT).st_mode)
        # A pipe with any room takes this much at once and whole, so even a kill leaves no half line in it.
        self._piece = select.PIPE_BUF if self._may_block else 1 << 30

    async def write(self, records: Sequence[bytes], written: Callable[[int], None] = lambda count: None) -> None:
        """Calls back with each further number of records that are out. A cancel stops it between two."""
        data, ends = memoryview(b"".join(records)), [0, *accumulate(map(len, records))]
        at = count = 0

        def put(most: int) -> None:
            nonlocal at, count
            whole = bisect_right(ends, most) - 1
            try:
                at += os.write(_STDOUT, data[at : ends[whole] if whole > count else most])
            except OSError as error:
                raise OutputFailed(error) from None
            before, count = count, bisect_right(ends, at) - 1
            if count > before:
                written(count - before)

        async with self._lock:
            try:
                while count < len(records):
                    if self._may_block and not _has_room(0):
                        await _in_thread(lambda: _has_room(None))
                    put(at + self._piece)
            except asyncio.CancelledError:
                deadline = monotonic() + _SECONDS_TO_FINISH_A_RECORD
                while at > ends[count] and _has_room(max(0.0, deadline - monotonic())):
                    put(min(at + self._piece, ends[count + 1]))
                raise


def _has_room(timeout: float | None) -> bool:
    return bool(select.select([], [_STDOUT], [], timeout)[1])


async def _in_thread(function: Callable[[], T]) -> T:
    # A pool's thread would keep the process alive for as long as the other end of the pipe does nothing.
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except OSError as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
