"""Runs mypy or pyright on a program whose wrong lines end in `# wrong`."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

each_checker = pytest.mark.parametrize("checker", ["mypy", "pyright"])


def assert_rejects_just_the_wrong_lines(checker, source, folder):
    file = folder / "uses.py"
    file.write_text(source)
    options = ["--strict"] if checker == "mypy" else ["--outputjson", "--pythonpath", sys.executable]
    env = {**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it asks a registry for its latest version
    command = [sys.executable, "-m", checker, *options, file]
    report = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True).stdout
    if checker == "mypy":
        rejected = set(map(int, re.findall(r"uses\.py:(\d+): error", report)))
    else:
        found = json.loads(report)["generalDiagnostics"]
        rejected = {each["range"]["start"]["line"] + 1 for each in found if each["severity"] == "error"}
    assert rejected == {number for number, line in enumerate(source.splitlines(), 1) if line.endswith("# wrong")}, (
        report
    )
