"""The command line: a token from the environment, TLS, and no open server by accident."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import trustme
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization

from agentstream import AgentStreamError, App, serve
from agentstream.cli import main
from tests.http.support import bearer
from tests.security.support import Inbox
from tests.support import server_process

AGENTS = """
from agentstream import agent, context

@agent
class Door:
    async def whoami(self) -> str:
        return context().principal.name
"""
TOKEN = "a-token-that-no-file-may-hold"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AGENTSTREAM_TOKEN", raising=False)
    (tmp_path / "door.py").write_text(AGENTS)
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path("ca.pem")
    authority.private_key_pem.write_to_path("other.pem")
    issued.cert_chain_pems[0].write_to_path("cert.pem")
    issued.private_key_pem.write_to_path("key.pem")
    return tmp_path


def command(line, **environment):
    """In a process of its own."""
    ran = subprocess.run(
        [sys.executable, "-m", "agentstream", *line.split()],
        env={**os.environ, **environment},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    return ran.returncode, ran.stdout + ran.stderr


@contextmanager
def taken_port():
    """Nothing can listen on every address at this port, so a server that passes the check stops at the next step."""
    with socket.create_server(("127.0.0.1", 0)) as held:
        yield held.getsockname()[1]


@pytest.mark.anyio
@pytest.mark.parametrize("host", ["0.0.0.0", ""])
async def test_serve_beyond_loopback(host):
    with taken_port() as port:
        with pytest.raises(AgentStreamError, match=r"no auth.*allow_anonymous=True"):
            serve([Inbox], host=host, port=port)
        for app, allowed in ((App([Inbox]), True), (App([Inbox], auth=bearer), False)):
            with pytest.raises(AgentStreamError, match="in use"):
                async with serve(app, host="0.0.0.0", port=port, allow_anonymous=allowed):
                    pass


@pytest.mark.parametrize(
    "option, token, cause",
    [("", " ", "add --allow-anonymous"), ("--allow-anonymous", "", "in use"), ("", "t", "in use")],
)
def test_the_command_beyond_loopback(folder, option, token, cause):
    with taken_port() as port:
        status, output = command(f"serve door.py --host 0.0.0.0 --port {port} {option}", AGENTSTREAM_TOKEN=token)
    assert status == 1 and cause in output and output.count("\n") == 1


def test_deploy_refuses_before_it_changes_anything(folder):
    assert command("new shop --yes")[0] == 0
    os.chdir("shop")
    settings = folder / "shop/pyproject.toml"
    with taken_port() as port:
        head, _, rest = settings.read_text().partition("[tool.agentstream]\n")
        rest = "".join(line for line in rest.splitlines(True) if not line.startswith(("host", "port")))
        settings.write_text(f'{head}[tool.agentstream]\nhost = "0.0.0.0"\nport = {port}\n{rest}')
        assert "add --allow-anonymous" in command("deploy --yes")[1]
        assert "must hold, in PEM" in command("deploy --yes --allow-anonymous --tls-cert ../cert.pem")[1]
    assert not (folder / "shop/.agentstream/deploy/releases").exists()


def test_a_token_and_tls_from_end_to_end(folder):
    arguments = ["door.py", "--tls-cert", "cert.pem", "--tls-key", "key.pem", "--store", "sqlite:///store.db"]
    with (
        open("log", "w") as log,
        server_process(*arguments, env={**os.environ, "AGENTSTREAM_TOKEN": f"{TOKEN}\n"}, stderr=log) as server,
    ):
        assert server.url.startswith("wss://")

        def run(line, token=TOKEN, ca="ca.pem"):
            ran = CliRunner().invoke(main, line.split(), env={"AGENTSTREAM_TOKEN": token, "AGENTSTREAM_CA_FILE": ca})
            assert TOKEN not in ran.output
            return ran.exit_code, ran.output

        describe = f"describe {server.url}"
        assert "whoami" in run(describe)[1] and "whoami" in run(f"{describe} --ca-file ca.pem", ca=None)[1]
        assert "certificate verify failed" in run(describe, ca=None)[1]
        assert "door.py holds no certificate" in run(describe, ca="door.py")[1]
        assert "cannot read nothing.pem" in run(describe, ca="nothing.pem")[1]
        for wrong in (None, f"{TOKEN}2"):
            assert "credentials" in run(describe, token=wrong)[1]
        invoke = f"invoke Door whoami --url {server.url}/?key={TOKEN} --save-session call.json --ca-file ca.pem"
        status, output = command(invoke, AGENTSTREAM_TOKEN=TOKEN)
        assert status == 0 and "token" in output.split()
        assert "succeeded" in command(f"calls --url {server.url} --ca-file ca.pem", AGENTSTREAM_TOKEN=TOKEN)[1]
    saved = {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    assert {"log", "call.json", "store.db"} <= set(saved)
    assert [name for name, data in saved.items() if TOKEN.encode() in data] == []


@pytest.mark.parametrize(
    "options, cause",
    [
        ("--tls-key key.pem", "--tls-key needs --tls-cert"),
        ("--tls-cert nothing.pem", "does not exist"),
        ("--tls-cert cert.pem", "or add --tls-key"),
        ("--tls-cert key.pem --tls-key cert.pem", "key.pem must hold, in PEM, a certificate"),
        ("--tls-cert cert.pem --tls-key other.pem", "the key in other.pem is not that of cert.pem"),
        ("--tls-cert cert.pem --tls-key locked.pem", "locked.pem is encrypted"),
    ],
)
def test_a_mistake_in_tls_files_names_its_cause(folder, monkeypatch, options, cause):
    key = serialization.load_pem_private_key((folder / "key.pem").read_bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / "locked.pem").write_bytes(key.private_bytes(*form, serialization.BestAvailableEncryption(b"password")))
    monkeypatch.setattr(sys, "path", list(sys.path))
    with taken_port() as port:
        ran = CliRunner().invoke(main, f"serve tests.security.support --port {port} {options}".split())
    assert ran.exit_code and cause in ran.output
