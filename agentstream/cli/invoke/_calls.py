"""`agentstream calls` and `agentstream cancel`."""

import json
from datetime import datetime
from pathlib import Path

import click

from agentstream.cli._credentials import credential_options, dial
from agentstream.cli.invoke._console import SECONDS_TO_ANSWER, Console, printable
from agentstream.cli.invoke._endings import SUCCEEDED, Ending
from agentstream.cli.invoke._options import file_argument, id_option, named_call, server_url, url_option
from agentstream.client import CallStatus
from agentstream.schema import to_json, type_of

_STATES = "scheduled", "queued", "running", "succeeded", "failed", "cancelled"


@click.command()
@url_option
@credential_options
@click.option(
    "--state",
    "states",
    multiple=True,
    type=click.Choice(_STATES, case_sensitive=False),
    help="List only the calls in this state. May be repeated.",
)
@click.option("--format", type=click.Choice(["text", "jsonl"], case_sensitive=False), default="text", show_default=True)
def calls(url: str | None, token: str | None, states: tuple[str, ...], format: str) -> None:
    """List your durable calls that the server still keeps, oldest first."""
    console = Console(format, events=False)

    async def work() -> Ending:
        async with dial(server_url(url), token) as client:
            found = await client.with_timeout(SECONDS_TO_ANSWER).calls()
        found = [each for each in found if not states or each.state in states]
        node = type_of(CallStatus, "call")
        lines = [json.dumps(to_json(node, each)) for each in found] if format == "jsonl" else _table(found)
        await console.stdout.write([f"{line}\n".encode() for line in lines])
        return SUCCEEDED

    console.run(work)


def _table(found: list[CallStatus]) -> list[str]:
    rows = [("ID", "STATE", "CREATED", "CALL")]
    for each in found:
        remark = f"due {_time(each.due)}" if each.state == "scheduled" and each.due else each.error or ""
        what = printable(f"{each.session}.{each.method}  {remark}".rstrip())
        rows.append((printable(each.call_id), each.state, _time(each.created), what))
    widths = [max(len(row[column]) for row in rows) for column in range(3)]
    return ["  ".join([*map(str.ljust, row, widths), row[3]]) for row in rows]


def _time(when: datetime) -> str:
    return when.astimezone().isoformat(timespec="seconds")


@click.command()
@file_argument
@id_option
@url_option
@credential_options
def cancel(file: Path | None, call_id: str | None, url: str | None, token: str | None) -> None:
    """Stop the call whose session was saved in FILE, and wait until it has stopped."""
    progress, _, url = named_call(file, call_id, url)
    console = Console("text")

    async def work() -> Ending:
        async with dial(url, token) as client:
            asking = client.with_timeout(SECONDS_TO_ANSWER)
            await asking.cancel(progress.call_id)
            state = (await asking.status(progress.call_id)).state
        what = "is cancelled" if state == "cancelled" else f"had already {state}"
        await console.stdout.write([f"The call {printable(progress.call_id)} {what}\n".encode()])
        return SUCCEEDED

    console.run(work)
