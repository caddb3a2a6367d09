"""`agentstream store`."""

import click

from agentstream._extras import require
from agentstream.cli._run import run
from agentstream.store import AddCall, AppendHistory, SaveState, store_at


@click.group()
def store() -> None:
    """Work on stores."""


@store.command()
@click.argument("source", metavar="FROM")
@click.argument("target", metavar="TO")
def copy(source: str, target: str) -> None:
    """Copy the store FROM, which is sqlite:///file, into the empty store TO, which is postgresql://...

    It copies all or nothing, and leaves FROM as it is. No server may be using either.
    """
    require("postgres", "copying a store", "psycopg")
    from agentstream.store.postgres import copy_store

    async def work() -> None:
        counts = await copy_store(store_at(source), store_at(target))
        click.echo(
            f"Copied states: {counts[SaveState]:,}, memory entries: {counts[AppendHistory]:,}, "
            f"durable calls: {counts[AddCall]:,}"
        )

    run(work())
