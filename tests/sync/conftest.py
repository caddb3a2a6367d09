import threading

import pytest
from anyio.from_thread import start_blocking_portal

from agentstream import serve, sync
from tests.sync.agents import Shelf


@pytest.fixture
def url():
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(serve([Shelf], port=0)) as server:
        yield server.url


@pytest.fixture
def client(url):
    before = set(threading.enumerate())
    with sync.connect(url) as client:
        [loop_thread] = [thread for thread in set(threading.enumerate()) - before if "portal" in thread.name]
        yield client
    assert not loop_thread.is_alive()


@pytest.fixture
def shelf(client):
    return client.get(Shelf, "main")
