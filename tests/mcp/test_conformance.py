"""The server scenarios of @modelcontextprotocol/conformance that apply to a server of tools whose results are JSON.

Its version is the last that runs on Node 20.
"""

import json
import shutil
import subprocess
from pathlib import Path

import anyio
import pytest

from agentstream import App
from tests.http.support import under_uvicorn
from tests.mcp.agents import Fixture

HERE = Path(__file__).parent
SCENARIOS = [
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-error",
    "tools-call-with-progress",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]


def with_plain_names(app):
    """The scenarios call tools by fixed names, and ours start with their agent's."""

    async def renaming(scope, receive, send):
        async def renamed():
            message = await receive()
            if message["type"] == "http.request":
                message["body"] = message["body"].replace(b'"name":"test_', b'"name":"Fixture-test_')
            return message

        await app(scope, renamed, send)

    return renaming


@pytest.mark.anyio
async def test_the_scenarios_pass(tmp_path):
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("the conformance scenarios need Node 20 or later, and npm")
    for name in ("package.json", "package-lock.json", ".npmrc"):
        shutil.copy(HERE / name, tmp_path)
    install = ["npm", "ci", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run(install, cwd=tmp_path, check=True)
    async with under_uvicorn(with_plain_names(App([Fixture], mcp=True))) as address:
        # One run of all takes less time than a run of each that applies.
        options = ["--url", f"http://{address}/mcp", "--output-dir", "results"]
        await anyio.run_process(
            [tmp_path / "node_modules/.bin/conformance", "server", *options], cwd=tmp_path, check=False
        )
    for scenario in SCENARIOS:
        [report] = tmp_path.glob(f"results/server-{scenario}-[0-9]*/checks.json")
        checks = json.loads(report.read_text())
        assert {check["status"] for check in checks} - {"INFO"} == {"SUCCESS"}, checks
