import os

import pytest

from tests.support import Serving


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serving():
    return Serving("socket")


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """No test may find a real key, or reach a provider through one."""
    for name in list(os.environ):
        if name.upper().startswith(("OPENAI_", "ANTHROPIC_", "ASSISTANT_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
