"""What a server must not say, and the names under which it must not answer."""

import logging
import socket

import pytest

from agentstream import Disconnected, connect
from tests.core.support import fails
from tests.http.support import raw, site
from tests.security.support import Inbox, Mail

pytestmark = pytest.mark.anyio

own_listener_and_asgi = pytest.mark.parametrize("components", [[Inbox], [Inbox, Mail]], ids=["socket", "asgi"])


async def careless(headers):
    return {}[headers["authorization"].split()[-1], headers.get("cookie")]


async def upgrade(port, headers):
    request = (
        "GET / HTTP/1.1\nConnection: Upgrade\nUpgrade: websocket\nSec-WebSocket-Version: 13\n"
        f"Sec-WebSocket-Key: {'A' * 22}==\nSec-WebSocket-Protocol: agentstream.v1\n{headers}\n\n"
    )
    async with raw(port, request) as reader:
        return int((await reader.readline()).split()[1])


@own_listener_and_asgi
async def test_credentials_stay_out_of_errors_and_of_a_debug_log(components, caplog):
    caplog.set_level(logging.DEBUG)
    token, cookie = "hunter" + "2000", "id=crumb" + "1234"
    async with site(components, auth=careless, debug=True) as http:
        with fails(Disconnected, match=r"auth raised KeyError \(error id \w+\)$"):
            async with connect(http.server.url, token=token, headers={"cookie": cookie}):
                pass
        assert await upgrade(http.server.port, f"Host: localhost\nAuthorization: Bearer {token}") == 101
        if Mail in components:
            response = await http.get("/inbox/ada", headers={"authorization": f"Bearer {token}"})
            assert response.status_code == 500 and token not in response.text
    assert "in careless" in caplog.text and "KeyError: ('***', 'id=***')" in caplog.text
    assert token not in caplog.text and cookie not in caplog.text


@own_listener_and_asgi
async def test_rpc_on_loopback_answers_only_to_its_own_names(components):
    ours = ["LOCALHOST:1", "127.0.0.1", "[::1]:7878", "app.test", socket.gethostname()]
    others = ["rebound.test", "localhost.rebound.test", "127.0.0.1.rebound.test", "[::1"]
    async with site(components, auth=careless, origins=["https://app.test"]) as http:
        statuses = [await upgrade(http.server.port, f"Host: {name}") for name in ours + others]
    assert statuses == [101] * len(ours) + [421] * len(others)
