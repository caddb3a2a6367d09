from collections.abc import AsyncIterator

from agentstream import agent, stream


@agent
class Bench:
    @stream
    async def words(self, count: int) -> AsyncIterator[str]:
        for index in range(count):
            yield f"token {index}"

    async def add(self, a: int, b: int) -> int:
        return a + b
