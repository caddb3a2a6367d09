import shutil

import pytest


@pytest.fixture(scope="session", autouse=True)
def _toolchain():
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("the TypeScript tests need Node 20 or later, and npm")
