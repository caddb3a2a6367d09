import pytest

from tests.durable.agents import world
from tests.support import Serving


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def serving():
    world.reset()
    return Serving("socket")


@pytest.fixture
def store(tmp_path):
    return f"sqlite:///{tmp_path}/store.db"
