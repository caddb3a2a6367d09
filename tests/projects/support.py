import os
import socket
import subprocess
import sys
from contextlib import contextmanager

COMMAND = [sys.executable, "-m", "agentstream"]


def cli(folder, *arguments, code=0, input=None, **variables):
    """Runs the command, and returns all that it printed."""
    ran = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=folder,
        env=os.environ | variables,
        input=input or "",
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )
    assert ran.returncode == code, ran.stdout
    return ran.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        return listening.getsockname()[1]


def new_project(parent, name, agents=None, settings=""):
    cli(parent, "new", name, "--yes")
    folder, port = parent / name, free_port()
    edit(folder / "pyproject.toml", "port = 7878", f"port = {port}\n{settings}")
    if agents is not None:
        (folder / name / "agents.py").write_text(agents)
    return folder, f"ws://127.0.0.1:{port}"


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@contextmanager
def started(folder, *arguments, **variables):
    command = [*COMMAND, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    with subprocess.Popen(command, cwd=folder, env=os.environ | variables, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def read_until(process, text):
    seen = []
    for line in process.stdout:
        if text in line:
            return line
        seen.append(line)
    raise AssertionError(f"{text!r} never came: {''.join(seen)}")
