"""The models of one app, which keep their connections open for as long as it runs."""

from __future__ import annotations

import logging
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Final

from anyio import to_thread

from agentstream._extras import require
from agentstream.errors import AgentStreamError, CommandError, ErrorCode

if TYPE_CHECKING:
    from pydantic_ai.models import Model

log = logging.getLogger("agentstream")

_MOST_KEPT: Final = 64
"""A name beyond these is opened for each reply."""


class Models:
    def __init__(self, default: object) -> None:
        self._default = None if default is None else _checked(default)
        self._kept: dict[str, Model] = {}
        self._stack: AsyncExitStack | None = None
        self._loaded = False

    async def __aenter__(self) -> None:
        """Loads the default now, so that no reply waits for it. A fault in it stops only the replies that need it."""
        stack = self._stack = AsyncExitStack()
        if isinstance(self._default, str):
            try:
                async with self.using(None):
                    pass
            except CommandError as error:
                log.warning("%s", error.message)
        elif self._default is not None:
            await stack.enter_async_context(await self._load(self._default))

    async def __aexit__(self, *exc: object) -> None:
        stack, self._stack = self._stack, None
        self._kept.clear()
        if stack is not None:
            await stack.aclose()

    @asynccontextmanager
    async def using(self, chosen: object) -> AsyncIterator[Model]:
        """The chosen model, or else the default. An object that an effect was given is its owner's to close."""
        choice = self._default if chosen is None else chosen
        if choice is None:
            raise CommandError(
                "no model is set. Pass App(model=...), or add .with_model(...) to the effect", ErrorCode.UNAVAILABLE
            )
        if not isinstance(choice, str):
            yield await self._load(choice)
        elif (model := self._kept.get(choice)) is not None:
            yield model
        else:
            async with await self._load(choice) as model:
                if self._stack is not None and choice not in self._kept and len(self._kept) < _MOST_KEPT:
                    self._kept[choice] = model
                    await self._stack.enter_async_context(model)
                yield model

    async def _load(self, choice: object) -> Model:
        if self._loaded and not isinstance(choice, str):
            return _resolve(choice)
        model = await to_thread.run_sync(_resolve, choice, abandon_on_cancel=True)  # Its imports take seconds.
        self._loaded = True
        return model


def _checked(choice: object) -> object:
    if isinstance(choice, str):
        require("llm", "a model", "pydantic_ai")
    elif (models := sys.modules.get("pydantic_ai.models")) is None or not isinstance(choice, models.Model):
        raise TypeError(f'a model is a pydantic-ai model, or a name such as "openai:NAME", not {type(choice).__name__}')
    return choice


def _resolve(choice: object) -> Model:
    try:
        _checked(choice)
    except AgentStreamError as error:  # As a refusal, the install command reaches the caller.
        raise CommandError(error.message, error.code) from None
    from agentstream.llm._dialogue import model_for

    return model_for(choice)
