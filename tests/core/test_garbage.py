"""A finished call leaves nothing for the cycle collector, whose pauses hold up every stream."""

import gc

import pytest

from agentstream import AgentStream
from tests.core.test_round_trip import Researcher, Writer
from tests.support import assert_no_leaks

pytestmark = pytest.mark.anyio


async def test_finished_calls_leave_no_reference_cycles(serving):
    async with serving([Writer, Researcher]) as client:
        gc.collect()
        gc.set_debug(gc.DEBUG_SAVEALL)
        try:
            await (await client.get(Writer).doubled(AgentStream.of([1, 2]))).collect()
            await client.get(Researcher, "tides").explain().collect()
            await assert_no_leaks(serving.app._host, client)
            gc.collect()
            layers = "agentstream.streams", "agentstream.transport", "agentstream.host", "agentstream.client"
            assert [each for each in gc.garbage if type(each).__module__.startswith(layers)] == []
        finally:
            gc.set_debug(0)
            gc.garbage.clear()
