import importlib
import itertools
import sys

import pytest

from agentstream_codegen import Options, generate, parse_manifest, write_files

_numbers = itertools.count()


@pytest.fixture
def package_of(tmp_path, monkeypatch):
    """Generates a package in `tmp_path` from a manifest, and imports it."""
    monkeypatch.syspath_prepend(tmp_path)

    def make(document):
        name = f"made_{next(_numbers)}"
        write_files(tmp_path / name, generate(parse_manifest(document), "python", Options(sync=True)))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield make
    for name in [name for name in sys.modules if name.startswith("made_")]:
        del sys.modules[name]
