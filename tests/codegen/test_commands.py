"""`agentstream codegen` and `agentstream describe`, run as people run them."""

import json
import os
import socket
import subprocess
import sys

import pytest

from agentstream.schema import definition_of, manifest_of
from tests.codegen import service
from tests.codegen.manifests import agent, manifest
from tests.support import server_process

MANIFEST = manifest_of([definition_of(service.Numbers)])

DESCRIPTION = """\
agent Numbers(name: str, start: int = 0)
  Counts things.
  add(amount: int = 1, after: duration = "PT1.5S") -> int
      Add to the total.
  doubled(values: stream[int]) -> stream[int]
      (no MCP tool: its argument values holds a stream; @bounded would make it one)
  keep(result: Result) -> Result
  report(topics: list[str], tone: Tone = "plain") yields Section
      (no MCP tool: it yields a stream; @bounded would make it one)

record Result(date: date, until: date | null = null, id: uuid = ...)
  Its name and its first field's name hide ones that generated code needs.

record Section(title: str, body: stream[str])
  One part of a report.

enum Tone = "plain" | "loud"
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps(MANIFEST))

    def run(*args, **env):
        command = [sys.executable, "-m", "agentstream", *args]
        return subprocess.run(command, cwd=tmp_path, env={**os.environ, **env}, capture_output=True, text=True)

    return run


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_every_kind_of_source_gives_the_same_output(run, tmp_path):
    with server_process(service.__file__) as server:
        for number, source in enumerate(["manifest.json", service.__file__, server.url]):
            assert run("describe", source).stdout == DESCRIPTION
            done = run("codegen", source, "--lang", "python", "--out", f"out{number}", PYTHONHASHSEED=str(number))
            assert done.stdout == f"Updated 5 files in out{number}\n"
    assert files_in(tmp_path / "out0") == files_in(tmp_path / "out1") == files_in(tmp_path / "out2")


def test_json_is_the_manifest_whatever_the_module_prints(run, tmp_path):
    (tmp_path / "noisy.py").write_text("from tests.codegen.service import Numbers\nprint('loading')\n")
    done = run("describe", "noisy:Numbers", "--json", PYTHONPATH=os.pathsep.join(map(os.path.abspath, sys.path)))
    assert json.loads(done.stdout) == MANIFEST


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_manifest_as_windows_saves_it(run, tmp_path, encoding):
    (tmp_path / "Saved.JSON").write_text(json.dumps(MANIFEST, indent=2), encoding=encoding, newline="\r\n")
    assert run("describe", "Saved.JSON").stdout == DESCRIPTION


def test_check_writes_nothing_and_tells_when_the_folder_is_stale(run, tmp_path):
    command = ["codegen", "manifest.json", "--out", "out"]
    assert (run(*command, "--check").returncode, (tmp_path / "out").exists()) == (1, False)
    run(*command, "--sync")
    assert run(*command, "--sync", "--check").returncode == 0
    done = run(*command, "--check")
    assert (done.returncode, "out is stale: sync.py." in done.stderr) == (1, True)
    assert run(*command).stdout == "Updated 1 file in out\n"
    assert not (tmp_path / "out" / "sync.py").exists()


def test_a_server_that_asks_for_a_token(run, tmp_path):
    (tmp_path / "guarded.py").write_text(
        "from agentstream import App, Principal, agent\n"
        "@agent\n"
        "class Vault: ...\n"
        "async def auth(headers):\n"
        "    return Principal('me') if headers.get('authorization') == 'Bearer open' else None\n"
        "app = App([Vault], auth=auth)\n"
    )
    with server_process(tmp_path / "guarded.py") as server:
        assert "--token" in run("describe", server.url).stderr
        assert run("describe", server.url, AGENTSTREAM_TOKEN="open").stdout == "agent Vault()\n"


def test_a_doc_cannot_drive_the_terminal(run, tmp_path):
    (tmp_path / "odd.json").write_text(json.dumps(manifest(agent("A", doc="\x1b]0;title\x07 \ud800"))))
    assert run("describe", "odd.json").stdout == "agent A()\n  \\x1b]0;title\\x07 \\ud800\n"


@pytest.mark.parametrize("command", [["describe"], ["codegen", "--out", "out"]])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read bad.json: No such file"),
        ('{"version": 1,', "bad.json is not JSON"),
        pytest.param("[" * 100_000, "bad.json is not JSON", id="deep"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "agents": [7], "types": []}', "agents[0]: expected an object"),
    ],
)
def test_a_bad_manifest_gets_one_line(run, tmp_path, command, text, message):
    if text is not None:
        (tmp_path / "bad.json").write_text(text)
    done = run(*command, "bad.json")
    assert (done.returncode, done.stderr.count("\n"), (tmp_path / "out").exists()) == (1, 1, False)
    assert message in done.stderr


def test_other_mistakes_get_one_line(run, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "__init__.py").write_text("mine")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        for args, message in [
            (["describe", f"ws://{address}"], address),
            (["describe", address], f"ws://{address}"),
            (["codegen", "manifest.json", "--out", "mine"], "__init__.py was not made by agentstream codegen"),
            (["codegen", "manifest.json", "--out", "manifest.json/out"], "manifest.json"),
            (["codegen", "manifest.json", "--out", "out", "--lang", "Java", "--sync"], "--sync does not apply to java"),
        ]:
            done = run(*args)
            assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
            assert message in done.stderr
