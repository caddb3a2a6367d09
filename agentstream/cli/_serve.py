"""`agentstream serve`."""

import asyncio
import gc
import logging
import signal
from pathlib import Path

import click

from agentstream.app import App
from agentstream.app import serve as serving
from agentstream.cli._run import run
from agentstream.cli._target import load_app

DEFAULT_STORE = Path(".agentstream/store.db")
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


@click.command()
@click.argument("target")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", default=7878, show_default=True, type=click.IntRange(0, 65535), help="0 takes any free one.")
@click.option(
    "--store", metavar="URL", help=f"Where state and durable calls are kept.  [default: the app's, or {DEFAULT_STORE}]"
)
@click.option("--mcp", is_flag=True, help="Serve the methods as MCP tools too, at /mcp.")
@click.option("--debug", is_flag=True, help="Send callers the text of unexpected exceptions.")
def serve(target: str, host: str, port: int, store: str | None, mcp: bool, debug: bool) -> None:
    """Serve the agents in TARGET: a file, a module, or module:app.

    With no App there, it serves the agents and endpoints that are defined there. It prints its URL when it is ready.
    On SIGTERM or Ctrl-C it lets running calls finish; a second one stops it at once.
    """
    app = load_app(target)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    app._default_store = DEFAULT_STORE
    app._store = store or app._store
    app._debug |= debug
    app._mcp |= mcp
    gc.freeze()  # What is loaded by now stays for good, so no collection needs to walk it.
    run(_serve(app, host.strip(), port))


async def _serve(app: App, host: str, port: int) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop(number: int, frame: object) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        loop.call_soon_threadsafe(stopping.set)

    async with serving(app, host=host, port=port) as server:
        for each in _STOP_SIGNALS:
            signal.signal(each, stop)
        names = dict.fromkeys([*(each.name for each in app._definitions), *(each.cls.__name__ for each in app._routes)])
        click.echo(f"Serving {', '.join(names)} at {server.url}")
        if app._mcp:
            click.echo(f"MCP is at {server.http_url}/mcp")
        await stopping.wait()
