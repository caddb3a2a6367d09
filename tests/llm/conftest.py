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


def pytest_configure(config):
    config.addinivalue_line("markers", "real_model: needs MODEL_URL, the base URL of an OpenAI-compatible server")


def pytest_collection_modifyitems(config, items):
    if not os.environ.get("MODEL_URL") and (
        absent := [item for item in items if item.get_closest_marker("real_model")]
    ):
        config.hook.pytest_deselected(items=absent)
        items[:] = [item for item in items if item not in absent]
