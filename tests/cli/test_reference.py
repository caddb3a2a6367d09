"""docs/cli.md names every command and option, and its examples print what it says."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import click
import pytest

from agentstream.cli import main
from agentstream.cli.invoke._endings import STATUSES
from tests.cli.conftest import COMMAND
from tests.support import server_process

PAGE = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", PAGE, re.DOTALL | re.MULTILINE))
CONTEXT = click.Context(main)
NAMES = main.list_commands(CONTEXT)


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)


def options_of(name):
    params = main.get_command(CONTEXT, name).params
    return {max(each.opts, key=len) for each in params if isinstance(each, click.Option) and not each.hidden}


def test_each_command_has_a_section():
    assert {name for name in SECTIONS if name.islower()} == set(NAMES)
    assert [name for name in NAMES if f"[`{name}`](#{name})" not in PAGE.partition("\n## ")[0]] == []


@pytest.mark.parametrize("name", NAMES)
def test_its_section_has_its_options_and_no_others(name):
    assert options_of(name) <= set(re.findall(r"`(--[\w-]+)", SECTIONS[name]))
    assert set(re.findall(r"^\| `(--[\w-]+)", SECTIONS[name], re.MULTILINE)) <= options_of(name)


def test_each_status_is_listed():
    assert [each for each, status in STATUSES.items() if f"| {status} | `{each}` |" not in PAGE] == []


def steady(text):
    text = re.sub(r"\w{8}(-\w{4}){3}-\w{12}", "ID", text)
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]+[+-][\d:]+", "TIME", text)


def test_the_examples_print_what_the_page_says(tmp_path):
    (tmp_path / "numbers_app.py").write_text(blocks("python")[0], encoding="utf-8")
    examples = [each.split("\n", 1) for block in blocks("console") for each in re.split(r"(?m)^\$ ", block)[1:]]
    assert len(examples) > 10
    with server_process("numbers_app.py", cwd=tmp_path) as server:
        for command, printed in examples:
            ran = subprocess.run(
                ["sh", "-c", f'agentstream() {{ {shlex.join(COMMAND)} "$@"; }}; {command}'],
                cwd=tmp_path,
                env={**os.environ, "AGENTSTREAM_URL": server.url},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            assert (command, ran.returncode, steady(ran.stdout)) == (command, 0, steady(printed))
