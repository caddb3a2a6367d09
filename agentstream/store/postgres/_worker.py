"""The store's thread. It keeps the order of its tasks, and commits the writes that wait as one transaction."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

from agentstream.store._records import Change
from agentstream.store.postgres._database import Database, Rows, execute, reason_of
from agentstream.store.postgres._statements import Statement, fence, statements
from agentstream.streams import Loop, current_loop

log = logging.getLogger("agentstream")

_MOST_IN_GROUP = 256


class Failed(NamedTuple):
    reason: str
    in_doubt: bool = False


class Task(NamedTuple):
    done: Callable[[list[Rows] | Failed], None]
    statements: Sequence[Statement] = ()
    changes: Sequence[Change] = ()
    epoch: int | None = None
    """For whom it writes. None if it may fail without a doubt that matters."""


class Worker:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._tasks: queue.SimpleQueue[Task | Callable[[], None]] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._closed = False
        self._doubted = 0

    def submit(self, task: Task) -> None:
        if self._closed:
            current_loop().soon(partial(task.done, Failed("it is closed")))
            return
        if self._thread is None:
            self._thread = threading.Thread(
                target=self._run, args=(current_loop(),), name="agentstream store", daemon=True
            )
            self._thread.start()
        self._tasks.put(task)

    async def close(self) -> None:
        self._closed, thread, self._thread = True, self._thread, None
        if thread is not None:
            await current_loop().until(self._tasks.put)
            thread.join()

    def _run(self, loop: Loop) -> None:
        while True:
            waiting = [self._tasks.get()]
            while len(waiting) < _MOST_IN_GROUP and not self._tasks.empty():
                waiting.append(self._tasks.get())
            if tasks := [task for task in waiting if isinstance(task, Task)]:
                self._serve(loop, tasks)
            if not isinstance(closed := waiting[-1], Task):
                self._database.close()
                loop.soon_threadsafe(closed)
                return

    def _serve(self, loop: Loop, tasks: list[Task]) -> None:
        unreachable: Failed | None = None  # Once is enough: each try may take connect_timeout.
        for _, each in groupby(tasks, lambda task: task.epoch if task.changes else object()):
            group = list(each)
            try:
                outcomes = [unreachable] * len(group) if unreachable else self._perform(group)
            except Exception as raised:
                unreachable = Failed(reason_of(raised))
                outcomes = [unreachable] * len(group)
            loop.soon_threadsafe(partial(_report, group, outcomes))

    def _perform(self, group: list[Task], *, connect: bool = True) -> Sequence[list[Rows] | Failed]:
        """Raises if it cannot connect, and has then sent nothing."""
        first = group[0]
        if first.epoch == self._doubted:
            return [Failed("an earlier write may or may not have been made")] * len(group)
        if connect:
            self._db = self._database.connection()
        try:
            work = first.statements
            if (epoch := first.epoch) is not None and first.changes:
                changes = [change for task in group for change in task.changes]
                work = [fence(epoch, changes), *(each for change in changes for each in statements(change, epoch))]
            return [execute(self._db, work)] * len(group)
        except Exception as raised:
            if self._db.closed and first.epoch is not None:
                self._doubted = first.epoch
                return [Failed(reason_of(raised), in_doubt=True)] * len(group)
            if len(group) == 1:
                return [Failed(reason_of(raised))]
        return [self._perform([task], connect=False)[0] for task in group]  # One bad write must not fail the others.


def _report(tasks: list[Task], outcomes: Sequence[list[Rows] | Failed]) -> None:
    for task, outcome in zip(tasks, outcomes, strict=True):
        try:
            task.done(outcome)
        except Exception:
            log.exception("a callback of the store failed")
