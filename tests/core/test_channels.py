import pytest

from agentstream import END, AgentStream, CommandError, Outcome, ProducerFailed, StreamClosed, agent, context
from tests.core.support import Probe, background, fails

pytestmark = pytest.mark.anyio


async def test_send_waits_for_demand_and_senders_keep_their_order():
    writer, stream = AgentStream.channel()
    async with background() as start, writer, stream:
        sends = [await start(writer.send(number)) for number in range(3)]
        assert not any(send.done for send in sends)
        await sends[1].cancel()
        assert [await stream.pull(), await stream.pull()] == [0, 2]


async def test_the_writer_gets_its_capacity_ahead():
    writer, stream = AgentStream.channel(2)
    async with background() as start:
        async with writer:
            await writer.send(0)
            await writer.send(1)
            third = await start(writer.send(2))
            assert not third.done
            assert await stream.pull() == 0
            await third.result()
        assert await stream.collect() == [1, 2]


async def test_send_nowait_past_the_capacity_fails_the_stream_after_its_items():
    writer, stream = AgentStream.channel(2)
    writer.send_nowait(0)
    writer.send_nowait(1)
    with fails(ProducerFailed, "LIMIT_EXCEEDED", r"capacity \(2\)"):
        writer.send_nowait(2)
    assert [await stream.pull(), await stream.pull()] == [0, 1]
    with fails(ProducerFailed, "LIMIT_EXCEEDED"):
        await stream.pull()


async def test_the_writer_hears_that_the_reader_is_gone():
    writer, stream = AgentStream.channel(1)
    unread = Probe()
    await writer.send(unread.stream())
    async with background() as start:
        waiting = await start(writer.send(None))
        await stream.close()
        for send in waiting.result, lambda: writer.send(None):
            with fails(StreamClosed):
                await send()
    with fails(StreamClosed):
        writer.send_nowait(None)
    await unread.closed_with(Outcome.CLOSED)


async def test_the_first_ending_stands():
    writer, stream = AgentStream.channel(1)
    writer.end()
    writer.fail(ValueError())
    with fails(StreamClosed, match="has ended"):
        await writer.send(1)
    assert await stream.pull() is END


@pytest.mark.parametrize("raised, kind", [(KeyError(), ProducerFailed), (CommandError("no"), CommandError)])
async def test_an_exception_in_the_block_fails_the_stream(raised, kind):
    writer, stream = AgentStream.channel(1)
    with pytest.raises(type(raised)):
        async with writer:
            await writer.send(1)
            raise raised
    assert await stream.pull() == 1
    with fails(kind):
        await stream.pull()


async def test_a_dropped_writer_is_no_clean_end():
    stream = AgentStream.channel()[1]
    with fails(ProducerFailed, match="dropped"):
        await stream.pull()


async def test_a_conversation_over_two_channels(serving):
    @agent
    class Echo:
        async def talk(self, heard: AgentStream[str]) -> AgentStream[str]:
            writer, said = AgentStream.channel()

            async def answer():
                async with writer:
                    async for word in heard:
                        await writer.send(word.upper())

            context().spawn(answer)
            return said

    async with serving([Echo]) as client:
        writer, words = AgentStream.channel(1)
        answers = await client.get(Echo).talk(words)
        async with writer:
            for word in "ab":
                await writer.send(word)
                assert await answers.pull() == word.upper()
        assert await answers.pull() is END
