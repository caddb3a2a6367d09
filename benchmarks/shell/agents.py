"""The agent that the command line's benchmarks call."""

from agentstream import AgentStream, agent


@agent
class Pipe:
    async def doubled(self, values: AgentStream[int]) -> AgentStream[int]:
        return values.map(lambda value: value * 2)

    async def shouted(self, lines: AgentStream[str]) -> AgentStream[str]:
        return lines.map(str.upper)
