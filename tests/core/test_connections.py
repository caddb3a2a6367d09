"""Dialing, credentials, TLS, origins, heartbeats and shutdown."""

import ssl
import time
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import anyio
import pytest
import trustme
from websockets.asyncio.client import connect as raw_connect
from websockets.exceptions import InvalidStatus

from agentstream import (
    AgentStream,
    AgentStreamError,
    App,
    CommandError,
    Disconnected,
    InvalidValue,
    InvocationFailed,
    Limits,
    Outcome,
    Principal,
    agent,
    connect,
    context,
    serve,
    stream,
)
from tests.core.support import (
    Probe,
    background,
    dead_port,
    fails,
    network,
    on_asyncio,
    on_asyncio_and_trio,
    over_a_socket,
    settle,
    steady,
)
from tests.support import eventually

pytestmark = pytest.mark.anyio


@agent(concurrent=True)
class Who:
    async def ask(self, inner: bool = False) -> str | None:
        if inner:
            return await context().client.get(Who).ask()
        principal = context().principal
        return principal and f"{principal.name} {dict(principal.claims)}"

    async def same(self, blob: bytes) -> bytes:
        return blob


def source_of(probe):
    @agent
    class Source:
        @stream
        async def items(self) -> AgentStream[int]:
            return probe.stream()

        async def total(self, values: AgentStream[int]) -> int:
            return sum(await values.collect())

    return Source


# ---- Dialing


async def test_a_server_that_is_down_gives_one_line_without_secrets():
    with dead_port() as port, fails(Disconnected, "UNAVAILABLE") as caught:
        async with connect(f"ws://user:secret@127.0.0.1:{port}?key=secret"):
            pass
    assert caught.value.message == f"cannot connect to ws://127.0.0.1:{port}: Connection refused"


@pytest.mark.parametrize("url", ["", "127.0.0.1:1", "ftp://127.0.0.1", "ws://", "ws://127.0.0.1:port", "ws://[::1"])
def test_what_is_no_url_is_refused_before_dialing(url):
    with fails(Disconnected, match="not a URL such as"):
        connect(url)


@on_asyncio
@pytest.mark.parametrize("typed", [" ws://{}\r\n", "WS://{}/", "http://{}", "\ufeffws://{}"])
async def test_a_url_may_be_typed_loosely(typed):
    async with serve([Who], port=0) as server, connect(typed.format(f"127.0.0.1:{server.port}")) as client:
        assert await client.get(Who).ask() is None


async def test_a_port_in_use_gives_one_line():
    async with serve([Who], port=0) as server:
        with fails(
            AgentStreamError, "UNAVAILABLE", rf"^cannot listen on 127.0.0.1:{server.port}: Address already in use$"
        ):
            async with serve([Who], port=server.port):
                pass


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n", b"SSH-2.0\r\n"])
async def test_a_server_of_another_kind_is_named_as_the_cause(answer):
    async def reply(socket):
        async with socket:
            await socket.receive()
            await socket.send(answer) if answer else None

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, reply)
        port = listener.extra(anyio.abc.SocketAttribute.local_port)
        with fails(Disconnected, match=f"cannot connect to ws://127.0.0.1:{port}: .*{'404' * (b'404' in answer)}"):
            async with connect(f"ws://127.0.0.1:{port}"):
                pass
        group.cancel_scope.cancel()


async def test_a_client_outlives_its_server_and_not_its_block():
    async with AsyncExitStack() as later:
        async with serve([Who], port=0) as first:
            who = (await later.enter_async_context(connect(first.url))).get(Who)
        async with serve([Who], port=first.port):
            assert await who.ask() is None
            await later.aclose()
            with fails(Disconnected, match="is closed"):
                await who.ask()


async def test_leaving_connect_ends_its_streams_and_waits_for_their_producers():
    made, given = Probe([1], then="hang"), Probe([1], then="hang")
    async with serve([source := source_of(made)], port=0) as server, background() as start:
        async with connect(server.url) as client:
            total = await start(client.get(source).total(given.stream()))
            await eventually(lambda: given.made)
        assert given.outcomes == [Outcome.DISCONNECTED]
        with fails(Disconnected, match="client was closed"):
            await total.result()


async def test_a_cancelled_block_still_cleans_up(serving):
    made = Probe()
    with anyio.CancelScope() as scope:
        async with serving([source := source_of(made)]) as client:
            items = client.get(source).items()
            await items.pull()
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught and made.outcomes == [Outcome.DISCONNECTED]


# ---- Credentials


async def auth(headers):
    match headers.get("authorization"):
        case "Bearer good":
            return Principal("ada", {"team": headers.get("x-team", "none")})
        case "Bearer old":
            return Principal("ada", expires=datetime.now(UTC) - timedelta(seconds=1))
        case "Bearer banned":
            raise CommandError("you are banned", "FORBIDDEN")
        case "Bearer crash":
            raise KeyError("secret")
        case "Bearer true":
            return True


@pytest.mark.parametrize("token", ["good", "\ufeffgood\r\n"])
async def test_the_principal_reaches_the_method_and_the_calls_that_it_makes(token):
    async with (
        serve(App([Who], auth=auth), port=0) as server,
        connect(server.url, token=token, headers={"X-Team": "red"}) as client,
    ):
        assert await client.get(Who).ask() == await client.get(Who).ask(inner=True) == "ada {'team': 'red'}"


@pytest.mark.parametrize(
    "token, kind, code, message",
    [
        (None, CommandError, "UNAUTHORIZED", "credentials"),
        ("wrong", CommandError, "UNAUTHORIZED", "credentials"),
        ("old", CommandError, "UNAUTHORIZED", "expired"),
        ("banned", CommandError, "FORBIDDEN", "^you are banned$"),
        ("crash", Disconnected, "UNAVAILABLE", r"auth raised KeyError \(error id \w+\)$"),
        ("true", Disconnected, "UNAVAILABLE", "auth raised TypeError"),
        ("two\nlines", InvalidValue, "BAD_REQUEST", "^the token must be one line of text$"),
        (b"good", InvalidValue, "BAD_REQUEST", "the token"),
    ],
)
async def test_bad_credentials_are_refused_on_entry(token, kind, code, message):
    async with serve(App([Who], auth=auth, debug=True), port=0) as server:
        with fails(kind, code, message):
            async with connect(server.url, token=token):
                pass


async def test_expired_credentials_refuse_new_calls_and_the_client_asks_for_fresh_ones():
    principals, source = [], source_of(Probe())

    async def timed(headers):
        principals.append(Principal(headers["authorization"], expires=datetime.now(UTC) + timedelta(hours=1)))
        return principals[-1]

    async def token():
        return f"token {len(principals)}"

    async with (
        serve(App([Who, source], auth=timed), port=0) as server,
        connect(server.url, token=token) as client,
        client.get(source).items().with_window(1) as running,
    ):
        await running.pull()
        object.__setattr__(principals[0], "expires", datetime.now(UTC))  # The hour passes.
        with fails(CommandError, "UNAUTHORIZED", "expired"):
            await client.get(Who).ask()
        assert await client.get(Who).ask() == "Bearer token 1 {}"
        assert await running.pull() == 1


# ---- TLS and origins


@pytest.fixture(scope="module")
def tls():
    authority, server, client = (
        trustme.CA(),
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER),
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    )
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    return server, client


async def test_tls(tls):
    async with serve([Who], port=0, ssl=tls[0]) as server:
        assert server.url.startswith("wss://")
        with fails(Disconnected, match="certificate verify failed"):
            async with connect(server.url, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)):
                pass
        with fails(Disconnected, match="cannot connect"):
            async with connect(f"ws://127.0.0.1:{server.port}"):
                pass
        with pytest.raises(ValueError, match="wss://"):
            connect(f"ws://127.0.0.1:{server.port}", ssl=tls[1])
        async with connect(server.url, ssl=tls[1]) as client:
            assert await client.get(Who).same(bytes(1 << 20)) == bytes(1 << 20)


@on_asyncio
@pytest.mark.parametrize(
    "origins, origin, allowed",
    [
        ([], None, True),
        ([], "http://localhost:5173", True),
        ([], "http://[::1]", True),
        ([], "https://page.test", False),
        ([], "http://localhost.page.test", False),
        ([], "null", False),
        ([], "http://[", False),
        (["https://Page.test/ "], "https://page.test", True),
        (["https://page.test"], "http://page.test", False),
        (["*"], "https://page.test", True),
    ],
)
async def test_a_web_page_needs_an_allowed_origin(origins, origin, allowed):
    async with serve(App([Who], origins=origins), port=0) as server:
        try:
            async with raw_connect(server.url, origin=origin, subprotocols=["agentstream.v1"], proxy=None):
                status = 101
        except InvalidStatus as refusal:
            status = refusal.response.status_code
    assert status == (101 if allowed else 403)


# ---- Heartbeats

BRISK = Limits(heartbeat=0.1)


@on_asyncio_and_trio
@over_a_socket
@pytest.mark.parametrize("brisk", ["client", "server"])
async def test_both_sides_notice_a_silent_network(serving, brisk):
    made, given = Probe([1], then="hang"), Probe([], then="hang")
    ours, theirs = (BRISK, Limits())[:: 1 if brisk == "client" else -1]
    async with (
        serving([source := source_of(made)], limits=theirs),
        network(serving.url) as net,
        connect(net.url, limits=ours) as client,
    ):
        items = client.get(source).items()
        await items.pull()
        net.silent = True
        with fails(Disconnected, match="silent for two heartbeats of 0.1 s"):
            await client.get(source).total(given.stream())
        await made.closed_with(Outcome.DISCONNECTED)
        await given.closed_with(Outcome.DISCONNECTED)


@over_a_socket
async def test_heartbeats_keep_a_stalled_connection_up_even_across_a_blocked_loop(serving):
    made = Probe()
    async with serving([source := source_of(made)], limits=BRISK) as client, client.get(source).items() as items:
        await items.pull()
        await anyio.sleep(0.3)
        time.sleep(0.3)
        assert await items.take(3000).collect() == list(range(1, 3001))


# ---- Shutdown


async def test_shutdown_lets_running_calls_finish_and_takes_no_new_one():
    source = source_of(Probe())
    writer, values = AgentStream.channel()
    stop, stopped = anyio.Event(), anyio.Event()

    async def run(task_status):
        async with serve(App([source], limits=Limits(shutdown_grace=60)), port=0) as server:
            task_status.started(server.url)
            await stop.wait()
        stopped.set()

    async with anyio.create_task_group() as group, connect(await group.start(run)) as client, background() as start:
        total = await start(client.get(source).total(values))
        await writer.send(1)
        stop.set()
        await settle()
        with pytest.raises((InvocationFailed, Disconnected)) as refused:
            await client.manifest()
        assert refused.value.code == "UNAVAILABLE" and not stopped.is_set()
        await writer.send(2)
        writer.end()
        assert await total.result() == 3
        await stopped.wait()


async def test_after_the_grace_period_running_and_queued_calls_are_unavailable():
    made, given = Probe([1], then="hang"), Probe()
    source = source_of(made)
    async with background() as start, AsyncExitStack() as later:
        async with serve(App([source], limits=Limits(shutdown_grace=0.01)), port=0) as server:
            client = await later.enter_async_context(connect(server.url))
            items = client.get(source).items()
            await items.pull()
            queued = await start(client.get(source).total(given.stream()))
            await steady(lambda: None, client)
        assert made.outcomes == [Outcome.INVOCATION_FAILED]
        for rest in items.pull, queued.result:
            with fails(InvocationFailed, "UNAVAILABLE", "shutting down"):
                await rest()
    assert given.made == 0
