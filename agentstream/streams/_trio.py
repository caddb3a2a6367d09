"""The loop primitives on trio. Imported only when trio is running."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context
from typing import Any

import trio

from agentstream.streams._loop import Loop, Timer

log = logging.getLogger("agentstream")


class _Waiter:
    def __init__(self) -> None:
        self._event = trio.Event()

    def done(self) -> bool:
        return self._event.is_set()

    def set_result(self, result: None, /) -> None:
        self._event.set()

    def __await__(self) -> Generator[Any, None, None]:
        return self._event.wait().__await__()


def _guarded(callback: Callable[[], object]) -> None:
    # An exception in a system task would end the whole trio run.
    try:
        callback()
    except Exception:
        log.exception("a callback failed")


class TrioLoop(Loop):
    def __init__(self, token: trio.lowlevel.TrioToken) -> None:
        super().__init__()
        self._token = token
        self._scopes: dict[object, tuple[trio.CancelScope, trio.CancelScope]] = {}
        self.waiter = _Waiter
        self.soon = self.soon_threadsafe
        self.later = self._later
        self.current_task = trio.lowlevel.current_task

    def soon_threadsafe(self, callback: Callable[[], object]) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(_guarded, callback)

    def _later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        scope = trio.CancelScope()
        deadline = trio.current_time() + seconds

        async def wait() -> None:
            with scope:
                await trio.sleep_until(deadline)
                if not scope.cancel_called:
                    _guarded(callback)

        trio.lowlevel.spawn_system_task(wait, name="agentstream timer")
        return scope

    def spawn(self, body: Callable[[], Coroutine[Any, Any, None]], context: Context) -> object:
        outer, inner = trio.CancelScope(), trio.CancelScope()

        async def run() -> None:
            try:
                with outer, inner:
                    await body()
            except Exception:
                log.exception("a task failed")
            finally:
                del self._scopes[task]

        task = trio.lowlevel.spawn_system_task(run, name="agentstream", context=context)
        self._scopes[task] = outer, inner
        return task

    def cancel(self, task: object, *, final: bool) -> bool:
        outer, inner = self._scopes[task]
        if final:
            inner.cancel()
            return True
        # A cancelled scope fails every await in it, so it is shielded again once it has woken the task. A task
        # that was about to run anyway is not woken.
        runnable = trio.lowlevel.current_statistics().tasks_runnable
        inner.shield = False
        outer.cancel()
        inner.shield = True
        return trio.lowlevel.current_statistics().tasks_runnable != runnable

    def sleep(self, seconds: float) -> Awaitable[None]:
        return trio.sleep(seconds)
