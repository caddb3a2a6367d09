"""Options that several commands have."""

import os
from pathlib import Path

import click

from agentstream.cli.invoke._console import DEFAULT_URL, URL_VARIABLE
from agentstream.cli.invoke._session_file import Progress, SessionFile

url_option = click.option("--url", metavar="URL", help=f"The server.  [default: ${URL_VARIABLE}, or {DEFAULT_URL}]")
file_argument = click.argument("file", required=False, type=click.Path(path_type=Path))
id_option = click.option("--id", "call_id", metavar="ID", help="Name the call by its id, in place of FILE.")


def server_url(url: str | None) -> str:
    return url if url is not None else os.environ.get(URL_VARIABLE) or DEFAULT_URL


def named_call(file: Path | None, call_id: str | None, url: str | None) -> tuple[Progress, SessionFile | None, str]:
    """The call that FILE or `--id` names, and the URL to dial. A file's own URL comes before the environment's."""
    if file is not None and call_id is None:
        progress = (session := SessionFile(file)).read()
        return progress, session, url or progress.url
    if call_id is not None and file is None:
        return Progress("", call_id.strip(), "text"), None, server_url(url)
    raise click.UsageError("give either a session FILE or --id")
