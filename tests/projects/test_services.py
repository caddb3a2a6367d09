import json
import zipfile

import pytest

from tests.projects.support import cli, edit, new_project, read_until, started

GUARDED = """
async def auth(headers):
    from agentstream import Principal

    return Principal("front") if headers.get("authorization") == "Bearer sesame" else None


app = App([Greeter], auth=auth)
"""
FRONT = """
from agentstream import AgentStream, App, agent

from front.back import GreeterClient


@agent
class Desk:
    async def relay(self, lines: AgentStream[str]) -> AgentStream[str]:
        loud = await GreeterClient().get("main").shout(lines.map(lambda line: line + "!"))
        return loud.map(lambda line: f"<{line}>")


app = App([Desk])
"""
SETTINGS = """
dependencies.back = { manifest = "back.json" }
clients = [
    { language = "TypeScript", folder = "web/desk" },
    { language = "java", folder = "jvm", package = "org.desk" },
]
"""


@pytest.mark.timeout(300)
def test_two_services_stream_through_each_other(tmp_path):
    back, back_url = new_project(tmp_path, "back")
    edit(back / "back/agents.py", "app = App([Greeter])", GUARDED)
    with started(back, "serve") as back_server:
        assert read_until(back_server, "Serving").split()[-1] == back_url
        front, front_url = new_project(tmp_path, "front", FRONT, SETTINGS)
        (front / "back.json").write_text(cli(front, "describe", back_url, "--json", "--token", "sesame"))
        cli(front, "build")
        assert "front/back/__init__.py" in zipfile.ZipFile(front / "dist/front-0.1.0-py3-none-any.whl").namelist()
        assert "Desk" in json.dumps(json.loads((front / "dist/manifest.json").read_text())["agents"])
        cli(front, "codegen", "dist/manifest.json", "--lang", "typescript", "--out", "web/desk", "--check")
        cli(
            front, "codegen", "dist/manifest.json", "--lang", "java", "--package", "org.desk", "--out", "jvm", "--check"
        )
        assert "or set AGENTSTREAM_BACK_URL" in cli(front, "serve", code=1)
        with started(front, "serve", AGENTSTREAM_BACK_URL=back_url, AGENTSTREAM_BACK_TOKEN="sesame") as front_server:
            read_until(front_server, "Serving")
            assert cli(front, "invoke", "Desk()", "relay", "-", "--url", front_url, input="a\nb\n") == "<A!>\n<B!>\n"


def test_reload_serves_each_edit_on_the_same_port_and_outlives_a_broken_one(tmp_path):
    folder, _ = new_project(tmp_path, "live")
    source = folder / "live/agents.py"
    with started(folder, "serve", "--reload", "--port", 0) as server:
        url = read_until(server, "Serving").split()[-1]
        edit(source, "who: str", "who")
        read_until(server, "Error: cannot load")
        source.write_text(source.read_text().replace("self, who", "self, who: str").replace("Hello", "Howdy"))
        assert read_until(server, "Serving").split()[-1] == url
        assert cli(folder, "invoke", 'Greeter("a")', "greet", "b", "--url", url).startswith("Howdy,")
        server.terminate()
        server.stdout.read()  # It ends only when the child has gone too.
        assert server.wait() == 0
