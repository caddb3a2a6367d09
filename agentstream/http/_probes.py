"""The health and readiness routes over ASGI."""

from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from agentstream.host import Host
from agentstream.streams import wake


async def answer_probe(host: Host, path: str, scope: Scope, receive: Receive, send: Send) -> None:
    responses: list[PlainTextResponse] = []
    answered = host.loop.waiter()

    def reply(status: int, text: str) -> None:
        responses.append(PlainTextResponse(text, status, {"cache-control": "no-store"}))
        wake(answered)

    host.health.probe(path, reply)
    if not responses:
        await answered
    await responses[0](scope, receive, send)
