"""`serve --reload`: runs the server in a child process, and starts it again when a source file changes."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import click
import watchfiles


def serve_and_reload(arguments: Sequence[str], folders: Sequence[Path]) -> None:
    # -B: Python would take a cached module for current after an edit in the same second that keeps the file's size.
    command = [sys.executable, "-B", "-m", "agentstream", "serve", *arguments]
    sources = watchfiles.PythonFilter(
        extra_extensions=("pyproject.toml",), ignore_paths=[each / ".agentstream" for each in folders]
    )
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        signal.signal(getattr(signal, name), signal.default_int_handler)
    server = None
    with suppress(KeyboardInterrupt):
        try:
            # The first, empty, answer says that the watch has begun, so no edit after the server's start is missed.
            for changes in watchfiles.watch(*folders, watch_filter=sources, yield_on_timeout=True, rust_timeout=200):
                if server is not None and changes:
                    click.echo(f"{min(path for _, path in changes)} changed; starting again", err=True)
                    _stop(server)
                if server is None or changes:
                    # In a session of its own, so that Ctrl-C reaches it once, from here.
                    server = subprocess.Popen(command, start_new_session=True)
        finally:
            if server is not None:
                _stop(server)


def _stop(server: subprocess.Popen[bytes]) -> None:
    try:
        server.terminate()
        server.wait()
    finally:
        server.kill()
