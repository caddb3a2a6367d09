"""The event loop that a blocking client runs on, in a thread of its own."""

import atexit
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import AbstractAsyncContextManager, ExitStack, suppress
from typing import Generic, TypeVar

from anyio import CancelScope
from anyio.from_thread import start_blocking_portal

from agentstream.errors import Disconnected

T = TypeVar("T")


class _Job(Generic[T]):
    """Work with a scope of its own, since an interrupt can come before the portal has returned its future."""

    def __init__(self, work: Callable[[], Awaitable[T]]) -> None:
        self._work = work
        self._scope: CancelScope | None = None
        self.over = False

    async def run(self) -> T:
        try:
            with CancelScope() as self._scope:
                if not self.over:
                    return await self._work()
            raise CancelledError
        finally:
            self.over = True

    def cancel(self) -> None:
        self.over = True
        if self._scope is not None:
            self._scope.cancel()


class LoopThread:
    """Having its own loop, the client works where one is running already, as in a notebook."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._portal = self._stack.enter_context(start_blocking_portal())
        self.closed = False

    def enter(self, manager: AbstractAsyncContextManager[T]) -> T:
        """Enters a context until `close`. If that fails, the thread is closed."""
        try:
            entered = self._stack.enter_context(self._portal.wrap_async_context_manager(manager))
        except BaseException as error:
            self.closed = True
            self._stack.__exit__(type(error), error, error.__traceback__)
            raise
        # Left to the garbage collector, the portal would wait for a thread that no longer runs.
        atexit.register(self.close)
        return entered

    def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Blocks until `work` is done. If the wait is interrupted, as by Ctrl-C, the work is cancelled."""
        if self.closed:
            raise _closed()
        job = _Job(work)
        try:
            return self._portal.call(job.run)
        except CancelledError:
            raise _closed() from None
        finally:
            if not job.over:
                with suppress(RuntimeError):  # The loop has stopped, and the work with it.
                    self._portal.start_task_soon(job.cancel)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            atexit.unregister(self.close)
            self._stack.close()


def _closed() -> Disconnected:
    return Disconnected("the client is closed; connect again")
