"""A client moves to new credentials without a failed call, and nothing outlasts the old ones."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from time import time

import httpx
import pytest

from agentstream import App, CommandError, Principal, connect, serve
from agentstream.host import _expiry
from tests.core.support import background, fails, on_asyncio_and_trio
from tests.http.support import first_events, parse_events, shown, site
from tests.security.support import Inbox, Mail
from tests.support import assert_no_leaks, eventually

pytestmark = pytest.mark.anyio


class Clock:
    """Tokens last an hour, and the test says when that has passed."""

    def __init__(self):
        self.ahead, self.issued = 0, 0

    async def token(self):
        self.issued += 1
        return str(self.issued)

    async def auth(self, headers):
        return Principal("ada", expires=datetime.now(UTC) + timedelta(seconds=self.ahead + 3600))


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(_expiry, "time", lambda: time() + clock.ahead)
    monkeypatch.setattr(_expiry, "_LONGEST_SLEEP", 0.002)
    return clock


@asynccontextmanager
async def connected(clock):
    app = App([Inbox], auth=clock.auth)
    async with serve(app, port=0) as server, connect(server.url, token=clock.token) as client:
        yield app._host, client
        await assert_no_leaks(app._host, client)


@on_asyncio_and_trio
async def test_calls_in_flight_never_fail_across_renewals(clock):
    async with connected(clock) as (_, client), background() as start:

        async def call_on(user):
            while clock.issued < 5:
                assert await client.get(Inbox, user).whoami() == "ada"

        callers = [await start(call_on(user)) for user in "abcdefgh"]
        for issued in range(2, 6):
            # The connection before the last has only idled since, and is closed by this step.
            clock.ahead += 3400
            await eventually(lambda n=issued: clock.issued == n and client._dialer.connection)
            await client.manifest()
            await eventually(lambda: sum(bool(each.core.calls) for each in client._dialer.connections) <= 1)
        for caller in callers:
            await caller.result()


async def test_ordinary_calls_run_until_the_expiry_and_durable_ones_past_it(clock):
    async with connected(clock) as (host, client), background() as start:
        ordinary, durable = client.get(Inbox).count(), client.durable().get(Inbox).count()
        waiting = [await start(client.get(Inbox).hang()) for _ in range(2)]
        assert await ordinary.pull() == await durable.pull() == 0
        (first,) = host.connections

        clock.ahead = 3301
        await eventually(lambda: client._dialer.connection is None, "the notice")
        assert await client.get(Inbox, "other").whoami() == "ada" and clock.issued == 2
        assert await ordinary.pull() == 1 and not waiting[0].done

        clock.ahead = 3600
        for ending in (ordinary.collect, *(call.result for call in waiting)):
            with fails(CommandError, "UNAUTHORIZED", "have expired"):
                await ending()
        await eventually(lambda: first not in host.connections, "the close")
        (run,) = host.running
        made = run.root.log.stable
        assert await durable.take(made + 5).collect() == list(range(1, made + 6))
        assert clock.issued == 2


async def test_a_client_with_no_newer_token_is_not_sent_off_at_once(clock):
    expires = datetime.now(UTC) + timedelta(seconds=3600)

    async def auth(headers):
        return Principal("ada", expires=expires)

    clock.auth = auth
    async with connected(clock) as (_, client):
        clock.ahead = 3400
        await eventually(lambda: client._dialer.connection is None, "the notice")
        assert await client.get(Inbox).count().take(5).collect() == [0, 1, 2, 3, 4]
        assert await client.get(Inbox).whoami() == "ada" and clock.issued == 2


async def brief(headers):
    return Principal("ada", expires=datetime.now(UTC) + timedelta(seconds=float(headers["x-seconds"])))


async def until_expiry(http, path, **headers):
    """The text of an event stream whose credentials expire soon after it starts, and whether it was cut."""
    for seconds in (0.2, 1, 5, 20):  # On a slow machine they may expire before it starts.
        async with http.stream("GET", path, headers={"x-seconds": str(seconds), **headers}) as response:
            if response.status_code == 200:
                text = ""
                try:
                    async for chunk in response.aiter_text():
                        text += chunk
                except httpx.TransportError:
                    return text, True
                return text, False
    raise AssertionError("the stream never started")


async def test_an_event_stream_ends_with_its_credentials():
    async with site([Inbox, Mail], auth=brief) as http:
        text, cut = await until_expiry(http, "/count/ada")
    assert not cut and shown(text)[-1] == ("error", "UNAUTHORIZED: the credentials have expired")


async def test_a_durable_event_stream_is_cut_and_resumes():
    lasting = {"x-seconds": "1e9"}
    async with site([Inbox, Mail], auth=brief) as http:
        (first,) = await first_events(http, "/durable/ada", 1, headers=lasting)
        text, cut = await until_expiry(http, "/durable/ada", **{"last-event-id": first.id})
        last = [first, *parse_events(text)][-1]
        (following,) = await first_events(http, "/durable/ada", 1, headers={**lasting, "last-event-id": last.id})
        assert cut and following.data == last.data + 1
        async with connect(http.server.url, headers=lasting) as client:
            await client.cancel(first.id.partition(":")[0])
