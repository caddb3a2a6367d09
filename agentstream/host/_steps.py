"""The steps of one call to a workflow. How each finished is stored, and is the answer when the call runs again.

A step that raised is stored too. If it ran again it might succeed, and the workflow would leave the path on which its
later steps lie: the second attempt of a retry loop, say, would be done a second time.
"""

from __future__ import annotations

import contextlib
import json
import typing
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from agentstream.errors import AgentStreamError, ErrorCode, InvalidValue, InvocationFailed, SchemaError
from agentstream.limits import Limits
from agentstream.schema import Codec, JsonValue, codec_for
from agentstream.store import CallKey, SaveStep, Step

if TYPE_CHECKING:
    from agentstream.host._durable_run import DurableRun

MOST_STEPS = 100_000
_MOST_TEXT = 4096

_OUTER: ContextVar[tuple[object, ...]] = ContextVar("agentstream.step", default=())
"""The steps that this code runs in. A replayed step skips those inside it, so they are counted apart."""


class Steps:
    def __init__(self, run: DurableRun, key: CallKey) -> None:
        self._run, self._key = run, key
        self._finished: dict[tuple[str, int], Step] = {}
        self._occurrences: Counter[str] = Counter()
        self._count = 0

    async def load(self) -> None:
        self._finished = await self._run.host.store.steps(self._key)

    async def take(self, name: str, work: Callable[[], Awaitable[Any]], function: object) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"context().step() takes the step's name first, not {type(name).__name__}")
        codec = _codec(name, function, self._run.limits)
        self._count += 1
        if self._count > MOST_STEPS:
            raise InvocationFailed(f"a workflow's call may have at most {MOST_STEPS} steps", ErrorCode.LIMIT_EXCEEDED)
        self._check_running()
        path = json.dumps([*_OUTER.get(), name])
        occurrence = self._occurrences[path]
        self._occurrences[path] += 1
        step = self._finished.pop((path, occurrence), None)
        if step is None:
            outer = _OUTER.set((*_OUTER.get(), name, occurrence))
            try:
                value = await work()
            except Exception as raised:
                await self._save(path, occurrence, Step(True, _describe(raised)))
                raise
            finally:
                _OUTER.reset(outer)
            with self._fitting():
                step = Step(False, codec.encode(value, None))
            await self._save(path, occurrence, step)
        if step.raised:
            raise _rebuild(step.data)
        with self._fitting():
            return codec.decode(step.data, None)

    def _check_running(self) -> None:
        # What a workflow does as a shutdown unwinds it is no part of its story, which goes on after the restart.
        if self._run.suspended:
            assert self._run.error is not None
            raise self._run.error

    async def _save(self, path: str, occurrence: int, step: Step) -> None:
        self._check_running()
        if self._run.error is not None or self._run.over:
            return
        try:
            await self._run.host.store.commit(SaveStep(self._key, path, occurrence, step))
        except InvocationFailed as error:
            self._run.fail(error)  # Or the workflow could take this for the step's own failure, and try it again.
            raise

    @contextlib.contextmanager
    def _fitting(self) -> Iterator[None]:
        try:
            yield
        except InvalidValue as error:
            failure = InvocationFailed(f"{error.message}. A step's result must fit its function's return hint")
            self._run.fail(failure)
            raise failure from None


def _codec(name: str, function: object, limits: Limits) -> Codec:
    """By the function's return hint. A function with none must give JSON."""
    if (method := getattr(function, "__remote_method__", None)) is not None:
        hint = method.result_type
    else:
        try:
            hint = typing.get_type_hints(function, include_extras=True).get("return", JsonValue)
        except (NameError, TypeError):
            hint = JsonValue
    codec = codec_for(hint, f"step {name!r}", limits)
    if codec.has_streams:
        raise SchemaError(f"step {name!r}: its result is stored, so it cannot hold a stream")
    return codec


def _name(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _describe(raised: Exception) -> bytes:
    ours = isinstance(raised, AgentStreamError)
    text = raised.message if isinstance(raised, AgentStreamError) else str(raised)
    kinds = [_name(kind) for kind in type(raised).__mro__ if issubclass(kind, Exception)]
    return json.dumps([kinds, text[:_MOST_TEXT], getattr(raised, "code", None) if ours else None]).encode()


def _rebuild(data: bytes) -> Exception:
    """An exception of the same class, or else of its nearest base. Nothing is imported, and no `__init__` runs."""
    kinds, text, code = json.loads(data)
    known: dict[str, type[Exception]] = {}
    waiting = [Exception]
    while waiting:
        kind = waiting.pop()
        known[_name(kind)] = kind
        waiting += kind.__subclasses__()
    for name in kinds:
        with contextlib.suppress(KeyError, TypeError):  # It is gone, or cannot be made without its arguments.
            raised = known[name].__new__(known[name])
            raised.args = (text,)
            if isinstance(raised, AgentStreamError):
                AgentStreamError.__init__(raised, text, ErrorCode(code))
            return raised
    return Exception(text)
