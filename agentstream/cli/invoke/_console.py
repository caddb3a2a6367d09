"""What the commands share: their connection, their output, their signals and their exit."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn

import click

from agentstream.cli._run import run
from agentstream.cli.invoke._endings import CLOSED_PIPE, STATUSES, Ending
from agentstream.cli.invoke._formats import FORMATS
from agentstream.cli.invoke._pipes import OutputFailed, Stdout
from agentstream.errors import AgentStreamError

DEFAULT_URL = "ws://127.0.0.1:7878"
URL_VARIABLE = "AGENTSTREAM_URL"
SECONDS_TO_ANSWER = 30.0
"""For questions about the server itself, such as its manifest."""

_SECONDS_FOR_LAST_WORDS = 1.0


def printable(text: str) -> str:
    """A peer's text as one line that a terminal will not obey."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def note(text: str) -> None:
    with suppress(OSError):  # After a hang-up there is no terminal.
        click.echo(printable(text), err=True)


class Console:
    def __init__(self, format: str, *, events: bool = True) -> None:
        if sys.stdout is None:
            raise click.ClickException("stdout is closed")
        self.format = FORMATS[format]
        self.stdout = Stdout()
        self.signal = 0
        """The one that is stopping the command."""
        self.accepted = False
        self.last_events: list[bytes] = []
        self.left_as = Ending("cancelled", "CANCELLED", "the command was interrupted")
        """What became of the call, if the command is stopped."""
        self._events = events
        self._reported: list[str] = []

    async def accept(self, call_id: str | None, *, resumed: bool = False) -> None:
        self.accepted = True
        await self.stdout.write([self.format.event("accepted", call_id=call_id, resumed=resumed)])

    def report(self, ending: Ending, where: str = "") -> None:
        """Says what went wrong. A failure that ends many streams, and then the command, is said once."""
        if ending.message and ending.message not in self._reported:
            self._reported[1:] = [ending.message]
            code = "" if ending.outcome in ("invalid", "bad-input") else f" ({ending.code})"
            note(f"Error: {where}{ending.message}{code}")

    def run(self, work: Callable[[], Awaitable[Ending]]) -> NoReturn:
        """Runs a command and exits. A signal cancels `work`."""
        sys.exit(run(self._main(work)))

    async def _main(self, work: Callable[[], Awaitable[Ending]]) -> int:
        task = asyncio.ensure_future(work())
        self._on_signal(task.cancel)
        try:
            try:
                ending = await task
            except AgentStreamError as error:
                ending = Ending.of(error)
            except asyncio.CancelledError:
                with suppress(TimeoutError, OutputFailed):
                    await asyncio.wait_for(self._finish(self.left_as), _SECONDS_FOR_LAST_WORDS)
                return 128 + (self.signal or signal.SIGINT)
            self.report(ending)
            if not self.accepted and ending.outcome in ("invalid", "refused"):
                self.last_events.append(self.format.event("rejected", code=ending.code, message=ending.message))
            finish = asyncio.ensure_future(self._finish(ending))
            self._on_signal(finish.cancel)
            with suppress(asyncio.CancelledError):
                await finish
            return 128 + self.signal if self.signal else STATUSES[ending.outcome]
        except OutputFailed as failure:
            if isinstance(failure.cause, ConnectionError):
                return CLOSED_PIPE
            raise click.ClickException(f"cannot write to stdout: {failure.cause.strerror}") from None

    async def _finish(self, ending: Ending) -> None:
        if self._events:
            records = [*self.last_events, self.format.event("finished", **ending.fields())]
            await self.stdout.write([record for record in records if record])

    def _on_signal(self, stop: Callable[[], object]) -> None:
        loop, numbers = asyncio.get_running_loop(), [signal.SIGINT, signal.SIGTERM]
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
            numbers.append(signal.SIGHUP)

        def handle(number: int, frame: object) -> None:
            self.signal = number
            for each in numbers:  # A second one ends the process at once.
                signal.signal(each, signal.SIG_DFL)
            if not loop.is_closed():
                loop.call_soon_threadsafe(stop)

        for number in numbers:
            signal.signal(number, handle)
