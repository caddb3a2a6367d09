"""Replies through endpoints: the smallest assistant, and the example as its page says to run it."""

from collections.abc import AsyncIterator
from pathlib import Path

import anyio
import pytest

from agentstream import AgentEffect, Limits, agent, command, effects, stream
from agentstream.http import Acl, Endpoint, endpoint, post, sse
from agentstream.testing import ScriptedModel
from tests.http.support import first_events, http_client, parse_events, problem_of, raw, shown, site
from tests.llm.provider import ending, providing, text
from tests.llm.support import get_weather, said
from tests.support import eventually, server_process

pytestmark = pytest.mark.anyio

ROOT = Path(__file__).parents[2]
PLAIN = {"content-type": "text/plain"}


@agent("assistant")
class Assistant:
    def __init__(self, session: str) -> None: ...

    @command("ask")
    def ask(self, question: str) -> AgentEffect[str]:
        return self._describe(question)

    @stream("chat")
    def chat(self, question: str) -> AgentEffect[str]:
        return self._describe(question)

    def _describe(self, question: str) -> AgentEffect[str]:
        return effects.system_message("You know the weather.").user_message(question).tools(get_weather).then_reply()


@endpoint("/assistant", acl=Acl.ANYONE)
class Api(Endpoint):
    @post("/ask/{session}")
    async def ask(self, session: str, question: str) -> str:
        agent = self.client.with_metadata(self.request.metadata).for_agent("assistant", session)
        return await agent.call("ask").invoke(question, reply=str)

    @sse("/chat/{session}")
    async def chat(self, session: str) -> AsyncIterator[str]:
        question = dict(self.request.query).get("q", "")  # query is a list of pairs
        async for token in self.client.for_agent("assistant", session).call("chat").stream(question):
            yield token


async def test_a_reply_as_events_and_as_one_answer():
    model = ScriptedModel(ScriptedModel.call("get_weather", city="Lisbon"), ["Lisbon is", " sunny."], "Yes.")
    async with site([Assistant, Api], model=model) as http:
        events = (await http.get("/assistant/chat/s", params={"q": "Lisbon?"})).text
        assert 'data:"Lisbon is"\n' in events
        assert shown(events) == ["Lisbon is", " sunny.", ("end", "")]
        again = await http.get("/assistant/chat/s?q=Lisbon", headers={"last-event-id": parse_events(events)[-1].id})
        assert (again.status_code, len(model.requests)) == (204, 2)
        assert (await http.post("/assistant/ask/s", json="Sure?")).json() == "Yes."
    assert said(model.requests[2])[-2:] == [("assistant", "Lisbon is sunny."), ("user", "Sure?")]


async def test_a_failure_is_a_status_before_the_first_chunk_and_an_event_after_it():
    gate = anyio.Event()
    model = ScriptedModel(ScriptedModel.fail(), ["Half", ScriptedModel.pause(gate), ScriptedModel.token_limit()])
    async with site([Assistant, Api], model=model) as http:
        assert problem_of(await http.get("/assistant/chat/s"))[:2] == (400, "BAD_REQUEST")
        assert problem_of(await http.get("/assistant/chat/s?q=hi"))[:2] == (503, "UNAVAILABLE")
        async with http.stream("GET", "/assistant/chat/s?q=hi") as response:
            gate.set()
            half, (kind, why) = shown((await response.aread()).decode())
    assert (half, kind, why.partition(":")[0]) == ("Half", "error", "UNAVAILABLE")


async def test_a_client_that_leaves_aborts_the_model_and_frees_the_session():
    model = ScriptedModel(["Half", ScriptedModel.pause()], "Free.")
    async with site([Assistant, Api], model=model) as http:
        await first_events(http, "/assistant/chat/s?q=one", 1)
        assert (await http.post("/assistant/ask/s", json="two")).json() == "Free."
    assert model.requests[0].state == "aborted"
    assert said(model.requests[1]) == [("user", "one"), ("assistant", "Half"), ("user", "two")]


async def test_a_client_that_stops_reading_aborts_the_model_and_frees_the_session():
    # Control characters take six bytes each in JSON, which fills the socket's buffers well within a reply's limit.
    model = ScriptedModel(iter(lambda: "\x01" * 4096, None), "Free.")
    async with site([Assistant, Api], model=model, limits=Limits(send_timeout=0.5)) as http:
        async with raw(http.server.port, "GET /assistant/chat/s?q=one HTTP/1.1\nHost: localhost\n\n"):
            await eventually(lambda: model.requests and model.requests[0].state == "aborted")
            assert model.requests[0].chunks_sent < 1024
        assert (await http.post("/assistant/ask/s", json="two")).json() == "Free."


async def test_the_example_runs_with_no_key_and_says_that_it_is_scripted():
    with server_process("examples/assistant/app.py", cwd=ROOT) as server:
        async with http_client(server.url.replace("ws:", "http:")) as http:
            assert "Scripted replies" in (await http.get("/")).text
            *chunks, end = shown((await http.get("/assistant/chat/s", params={"q": " and OSLO?\r\n"})).text)
            assert ("Oslo is snowy" in "".join(chunks), end) == (True, ("end", ""))
            answer = await http.post("/assistant/ask/s", content="Which city was that?", headers=PLAIN)
            assert answer.json().startswith("You last asked about Oslo.")
            refused = await http.post("/assistant/ask/s", json="My card is 4111 1111 1111 1111")
            assert problem_of(refused) == (403, "FORBIDDEN", "Please leave out card numbers.")


async def test_one_setting_gives_the_example_a_provider(monkeypatch):
    async with providing([text("From the provider."), ending()]) as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setenv("ASSISTANT_MODEL", "openai-chat:small\r\n")
        with server_process("examples/assistant/app.py", cwd=ROOT) as server:
            async with http_client(server.url.replace("ws:", "http:")) as http:
                assert ">openai-chat:small<" in (await http.get("/")).text
                assert (await http.post("/assistant/ask/s", json="Hello")).json() == "From the provider."
