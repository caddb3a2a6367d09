import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.projects.support import cli

ROOT = Path(__file__).parents[2]


def test_a_new_project_passes_its_test_and_requires_this_copy(tmp_path):
    cli(tmp_path, "new", "My Shop", input="y\n")
    folder = tmp_path / "My Shop"
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert (project["name"], project["dependencies"]) == ("my-shop", [f"agentstream-sdk @ {ROOT.as_uri()}"])
    ran = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=folder, capture_output=True, text=True)
    assert "2 passed" in ran.stdout, ran.stdout


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("9lives", "cannot name a Python package"),
        ('a"b', "cannot name a Python package"),
        ("json", "Python already uses the name json. Try json-agents"),
        ("class", "Python already uses the name class"),
        ("full", "full exists and is not an empty folder"),
        ("unconfirmed", "--yes skips the question"),
    ],
)
def test_a_refused_name_leaves_everything_as_it_was(tmp_path, name, message):
    (tmp_path / "full").mkdir()
    (tmp_path / "full/README.md").write_text("mine")
    assert message in cli(tmp_path, "new", name, code=1)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["README.md", "full"]
