"""A server that offers no durable calls, as the TypeScript one does not."""

import signal

import pytest

from tests.cli.conftest import AGENTS
from tests.support import server_process

WITHOUT_THE_FEATURE = """
from agentstream_rpc import Endpoint
from agents import app

hello = Endpoint.hello
Endpoint.hello = lambda self, **options: hello(self, **options | {"features": []})
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    target = tmp_path_factory.mktemp("plain") / "plain.py"
    target.write_text(WITHOUT_THE_FEATURE)
    with server_process(target, cwd=AGENTS.parent) as process:
        yield process


def test_the_call_is_an_ordinary_one(shell):
    assert shell.invoke("doubled", "[1, 2]") == (0, "2\n4\n", "")
    assert shell.invoke("report", 1, 1).out.splitlines()[1:] == ["$[0].body: 0"]
    assert shell.invoke("refuse").status == 3
    assert shell.calls() == []


def test_ctrl_c_ends_it(shell):
    process = shell.begin("gated")
    assert process.stdout.readline() == b"before\n"
    process.send_signal(signal.SIGINT)
    assert shell.finish(process) == (130, "", "")
    assert shell.invoke("add", 1).out == "1\n"


def test_its_session_cannot_be_saved(shell, tmp_path):
    ran = shell.invoke("add", 1, "--save-session", "s.json")
    assert (ran.status, "no durable calls" in ran.err, list(tmp_path.iterdir())) == (3, True, [])
