"""The providers' real clients, against a server on loopback."""

import socket
from contextlib import asynccontextmanager

import pytest
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from agentstream import CommandError, ErrorCode, effects
from agentstream.llm import TextChunk, ToolCall, ToolResult, Usage
from tests.llm.provider import DROP, HANG, ending, event, providing, refusal, text, tool
from tests.llm.support import get_weather, remembered, talking, until_refused
from tests.llm.test_replies import SUNNY, Forecast, Forecaster

pytestmark = pytest.mark.anyio

KEY = "made-up-key-0123456789"


@pytest.fixture
def against(serving, monkeypatch):
    @asynccontextmanager
    async def start(*replies, model="openai-chat:small", base=effects):
        async with providing(*replies) as provider:
            for name in ("OPENAI", "ANTHROPIC"):
                monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
                monkeypatch.setenv(f"{name}_API_KEY", KEY)
            async with talking(serving, model, base) as bot:
                yield bot, provider

    return start


def chat_model(provider, **options):
    return OpenAIChatModel("small", provider=OpenAIProvider(base_url=provider.url, api_key=KEY), **options)


async def test_a_reply_with_a_tool_and_the_history_after_it(against):
    first = [text("Let me look."), tool("", "get_weather"), tool('{"city":'), tool(' "Faro"}'), ending("tool_calls")]
    base = effects.system_message("Be brief.").tools(get_weather).with_model(max_tokens=50)
    async with against(first, [text("Sun"), text("ny."), ending()], [text("Bye."), ending()], base=base) as (
        bot,
        server,
    ):
        assert await bot.events("Faro?").collect() == [
            TextChunk("Let me look."),
            Usage(11, 4),
            ToolCall("call_a", "get_weather", {"city": "Faro"}),
            ToolResult("call_a", "get_weather", "sunny in Faro"),
            TextChunk("Sun"),
            TextChunk("ny."),
            Usage(11, 4),
        ]
        assert await bot.ask("Thanks") == "Bye."
    request = server.requests[2]
    assert server.headers[2]["authorization"] == f"Bearer {KEY}"
    assert (request["stream"], request["max_completion_tokens"]) == (True, 50)
    assert request["tools"][0]["function"]["description"] == "The forecast for a city."
    assert request["tools"][0]["function"]["parameters"]["required"] == ["city"]
    called = {"id": "call_a", "type": "function", "function": {"name": "get_weather", "arguments": '{"city":"Faro"}'}}
    assert request["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Faro?"},
        {"role": "assistant", "content": "Let me look.", "tool_calls": [called]},
        {"role": "tool", "tool_call_id": "call_a", "content": "sunny in Faro"},
        {"role": "assistant", "content": "Sunny."},
        {"role": "user", "content": "Thanks"},
    ]


BAD_ENDINGS = {
    "dropped": [DROP],
    "dropped inside an event": ['data: {"id": "c", "cho', DROP],
    "ended with no finish reason": [],
    "done with no finish reason": [event("[DONE]")],
    "token limit": [ending("length")],
    "content filter": [ending("content_filter")],
    "not JSON": [event("{oops"), ending()],
    "JSON of another shape": [event({"choices": [7]}), ending()],
    "an error event": [event({"error": {"message": f"overloaded, {KEY}"}})],
}


@pytest.mark.parametrize("rest", BAD_ENDINGS.values(), ids=BAD_ENDINGS)
async def test_a_cut_or_malformed_reply_fails_runs_no_tool_and_is_not_retried(against, rest, caplog):
    ran = []

    def note(words: str = "") -> None:
        ran.append(words)

    async with against([text("Half"), tool("{}", "note"), *rest], base=effects.tools(note)) as (bot, server):
        got, error = await until_refused(bot.chat("go"))
        assert (got, error.code) == (["Half"], ErrorCode.UNAVAILABLE)
        assert (ran, len(server.requests), await bot.history()) == ([], 1, [])
    assert KEY not in error.message + caplog.text


async def test_a_retry_before_the_first_chunk_repeats_nothing(against):
    async with against(refusal(503, "busy"), [text("Once."), ending()]) as (bot, _):
        assert await bot.chat("go").collect() == ["Once."]


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (refusal(401, f"Incorrect API key provided: {KEY[:12]}..."), "HTTP 401). Check OPENAI_API_KEY"),
        (refusal(404, "no such model"), "Check its name, and OPENAI_BASE_URL"),
        (refusal(429, "slow down"), "rate limit"),
        (refusal(400, "too long", "context_length_exceeded"), "memory(last=n)"),
        (refusal(500, f"failed for Bearer {KEY}"), "HTTP 500"),
        ((200, "text/html", ["<h1>A router's page</h1>"]), "OPENAI_BASE_URL"),
    ],
)
async def test_a_refusal_names_the_setting_and_no_secret(against, reply, told, caplog):
    async with against(reply, reply, reply) as (bot, _):
        _, error = await until_refused(bot.chat("go"))
    assert error.code is ErrorCode.UNAVAILABLE
    assert told in error.message
    assert KEY[:12] not in error.message + caplog.text


async def test_an_unreachable_model_names_the_setting_and_no_secret(serving, caplog):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        provider = OpenAIProvider(base_url=f"http://ana:swordfish@127.0.0.1:{unheard.getsockname()[1]}", api_key=KEY)
        provider.client.max_retries = 0
        async with talking(serving, OpenAIChatModel("small", provider=provider)) as bot:
            with pytest.raises(CommandError, match=r"cannot be reached.*OPENAI_BASE_URL") as caught:
                await bot.ask("go")
    assert all(secret not in caught.value.message + caplog.text for secret in (KEY, "swordfish"))


async def test_a_missing_key_names_the_setting_at_the_start_and_in_each_reply(serving, monkeypatch, caplog):
    async with providing() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        async with talking(serving, "anthropic:small") as bot:
            assert "ANTHROPIC_API_KEY" in caplog.text
            _, error = await until_refused(bot.chat("go"))
    assert error.code is ErrorCode.UNAVAILABLE
    assert "ANTHROPIC_API_KEY" in error.message


async def test_a_close_aborts_the_request(against):
    async with against([text("Half"), HANG]) as (bot, server):
        assert await bot.chat("go").take(1).collect() == ["Half"]
        await server.abandoned.wait()
        assert await remembered(bot) == [("go", "Half", True)]


async def test_a_silent_model_times_out(against):
    async with against(*[[text("Half"), HANG]] * 3, base=effects.with_model(timeout=0.3)) as (bot, _):
        _, error = await until_refused(bot.chat("go"))
    assert "did not answer in time" in error.message


async def test_a_profile_can_allow_a_server_that_sends_no_finish_reason(serving):
    async with providing([text("Whole."), event("[DONE]")]) as server:
        model = chat_model(server, profile={"openai_chat_streaming_requires_finish_reason": False})
        async with talking(serving, model) as bot:
            assert await bot.ask("go") == "Whole."


async def test_a_fallback_model_is_checked_as_any_other(serving, caplog):
    denied = refusal(400, f"no to {KEY}")
    async with providing(denied, [text("Second."), ending()], [text("Half")], denied, denied) as server:
        model = FallbackModel(chat_model(server), chat_model(server))
        async with talking(serving, model) as bot:
            assert await bot.ask("go") == "Second."
            for told in ("broke off", "HTTP 400"):
                with pytest.raises(CommandError, match=told):
                    await bot.ask("go")
    assert KEY not in caplog.text


async def test_a_json_reply_sends_its_schema(serving):
    async with providing([text(SUNNY), ending()]) as server, serving([Forecaster], model=chat_model(server)) as client:
        assert await client.get(Forecaster).one() == Forecast("sunny", 21)
    assert server.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["sky", "degrees"]


def typed(kind, **data):
    return event({"type": kind, **data}, kind)


_COUNTS = {"input_tokens": 3, "output_tokens": 1}
_MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "small", "content": [], "usage": _COUNTS}
_RESPONSE = {"id": "r", "object": "response", "created_at": 1, "model": "small", "output": []}
OTHER_FORMATS = {
    "anthropic:small": (
        typed("message_start", message=_MESSAGE)
        + typed("content_block_start", index=0, content_block={"type": "text", "text": ""})
        + typed("content_block_delta", index=0, delta={"type": "text_delta", "text": "Hello"}),
        typed("content_block_stop", index=0)
        + typed("message_delta", delta={"stop_reason": "end_turn"}, usage=_COUNTS)
        + typed("message_stop"),
    ),
    "openai:small": (
        typed("response.created", response={**_RESPONSE, "status": "in_progress"})
        + typed("response.output_text.delta", item_id="i", output_index=0, content_index=0, delta="Hello"),
        typed("response.completed", response={**_RESPONSE, "status": "completed"}),
    ),
}


@pytest.mark.parametrize("model", OTHER_FORMATS)
async def test_other_formats_stream_and_tell_a_whole_reply_from_a_cut_one(against, model):
    start, end = OTHER_FORMATS[model]
    async with against([start, end], [start], model=model, base=effects.with_model(max_tokens=9)) as (bot, _):
        assert await bot.chat("one").collect() == ["Hello"]
        got, error = await until_refused(bot.chat("two"))
        assert (got, error.code) == (["Hello"], ErrorCode.UNAVAILABLE)
