import json
import os
import signal
import subprocess
import sys
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from agentstream.cli import main
from tests.support import PATIENCE, server_process

AGENTS = Path(__file__).with_name("agents.py")
COMMAND = [sys.executable, "-m", "agentstream"]


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def events(self):
        return [json.loads(line) for line in self.out.splitlines()]


class Shell:
    """Runs the command against one server. `session` is one that no other test uses."""

    def __init__(self, stack, capfd):
        self.session = f'Numbers("{uuid.uuid4()}")'
        self._stack, self._capfd = stack, capfd

    def start(self, *words, **popen):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*COMMAND, *map(str, words)], **{"bufsize": 0, **pipes, **popen})
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def finish(self, process, stdin=None):
        out, err = process.communicate(stdin, timeout=3 * PATIENCE)
        return Ran(process.returncode, (out or b"").decode(errors="surrogateescape"), err.decode())

    def run(self, *words, stdin=b""):
        return self.finish(self.start(*words), stdin)

    def here(self, *words, stdin=None):
        """Runs it in this process, which spares a table of cases the start of an interpreter for each."""
        with ExitStack() as stack:
            for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
                stack.callback(signal.signal, number, signal.getsignal(number))
            if stdin is not None:
                stack.callback(os.close, saved := os.dup(0))
                stack.callback(os.dup2, saved, 0)
                os.dup2(stack.enter_context(open(stdin, "rb")).fileno(), 0)
            self._capfd.readouterr()
            with pytest.raises(SystemExit) as exit:
                main(list(map(str, words)), prog_name="agentstream")
            return Ran(exit.value.code, *self._capfd.readouterr())

    def invoke(self, *words, **options):
        return self.here("invoke", self.session, *words, **options)

    def begin(self, *words, **popen):
        return self.start("invoke", self.session, *words, **popen)

    def calls(self):
        """Those of this test's session."""
        name = self.session.split('"')[1]
        return [each for each in self.here("calls", "--format", "jsonl").events if name in each["session"]]

    def states(self):
        return [each["state"] for each in self.calls()]

    def serve(self, app, *arguments):
        return self._stack.enter_context(server_process(f"{AGENTS}:{app}", *arguments, stderr=subprocess.DEVNULL))


@pytest.fixture(scope="package")
def server():
    with server_process(f"{AGENTS}:app", stderr=subprocess.DEVNULL) as process:
        yield process


@pytest.fixture
def shell(server, monkeypatch, tmp_path, capfd):
    monkeypatch.setenv("AGENTSTREAM_URL", server.url)
    monkeypatch.delenv("AGENTSTREAM_TOKEN", raising=False)
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield Shell(stack, capfd)
