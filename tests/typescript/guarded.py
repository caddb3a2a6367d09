"""The agents of agents.py, behind credentials that expire."""

from datetime import UTC, datetime, timedelta

from agentstream import App, Principal
from tests.typescript.agents import Lab


async def auth(headers):
    seconds = 4 if headers["authorization"] == "Bearer briefly" else 3600
    return Principal("ada", expires=datetime.now(UTC) + timedelta(seconds=seconds))


app = App([Lab], auth=auth)
