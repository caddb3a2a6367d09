"""Runs the tools that users will run on generated code."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SOURCES = [str(ROOT), str(ROOT / "rpc")]


def _run(folder, *args, **env):
    done = subprocess.run(
        [sys.executable, "-m", *args], cwd=folder, env={**os.environ, **env}, capture_output=True, text=True
    )
    return (done.stdout + done.stderr or "failed") if done.returncode else ""


def ruff(folder, *args):
    return _run(folder, "ruff", *args, "--isolated", "--no-cache", "--no-respect-gitignore", "--target-version=py311")


def mypy(folder, *paths):
    options = [
        "--strict",
        "--config-file=",
        "--follow-imports=silent",
        "--explicit-package-bases",
        f"--cache-dir={ROOT / '.mypy_cache' / 'made'}",
    ]
    return _run(folder, "mypy", *options, *paths, MYPYPATH=os.pathsep.join([str(folder), *_SOURCES]), PYTHONPATH="")


def pyright(folder):
    settings = {"extraPaths": _SOURCES, "reportUnnecessaryTypeIgnoreComment": "error"}
    (folder / "pyrightconfig.json").write_text(json.dumps(settings))
    return _run(folder, "pyright", "--pythonpath", sys.executable, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
