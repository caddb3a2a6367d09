"""The options with which a command proves itself to a server, and checks that server."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, TypeVar

import click

if TYPE_CHECKING:
    from agentstream.client import Client

F = TypeVar("F", bound=Callable[..., object])

_CA_FILE = "agentstream.ca_file"


def credential_options(command: F) -> F:
    """The command gets `token`. `--ca-file` goes straight to `dial`."""
    token = click.option(
        "--token", envvar="AGENTSTREAM_TOKEN", show_envvar=True, help="The bearer token for a server that asks for one."
    )
    ca_file = click.option(
        "--ca-file",
        metavar="FILE",
        envvar="AGENTSTREAM_CA_FILE",
        show_envvar=True,
        expose_value=False,
        callback=lambda context, _, path: context.meta.update({_CA_FILE: path}),
        help="For wss://, trust the certificates in this PEM file in place of the system's.",
    )
    return token(ca_file(command))


def dial(url: str, token: str | None) -> AbstractAsyncContextManager[Client]:
    import ssl

    from agentstream.client import connect

    path, tls = click.get_current_context().meta.get(_CA_FILE), None
    if path and url.strip().lower().startswith(("wss:", "https:")):
        try:
            tls = ssl.create_default_context(cafile=path)
        except ssl.SSLError:
            raise click.ClickException(f"{path} holds no certificate in PEM") from None
        except OSError as error:
            raise click.ClickException(f"cannot read {path}: {error.strerror}") from None
    return connect(url, token=token, ssl=tls)
