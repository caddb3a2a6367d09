"""Runs the TypeScript and Java programs of docs/observability.md: caller → Python → TypeScript host → Python."""

import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest

from agentstream import App, agent, context, serve
from agentstream.schema import definition_of, manifest_of
from agentstream_codegen import Options, generate, parse_manifest, write_files
from fixtures.typescript.build import RUNTIME, TOOLS, build_runtime, run
from tests.observe.collector import PARENT_ID, TRACE_ID, TRACEPARENT, Collector, lineage

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.timeout(600),
    pytest.mark.skipif(not shutil.which("npm"), reason="the TypeScript host needs Node and npm"),
]

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/observability.md").read_text(encoding="utf-8")


@agent
class Front:
    async def ask(self) -> str:
        return await context().client.get(Middle).ask()


@agent
class Middle:
    async def ask(self) -> str:
        raise NotImplementedError


@agent
class Back:
    async def ask(self) -> str:
        return "from the back"


MANIFEST = parse_manifest(manifest_of([definition_of(each) for each in (Front, Middle, Back)]))


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    build_runtime()
    folder = tmp_path_factory.mktemp("typescript")
    write_files(folder / "agents", generate(MANIFEST, "typescript"))
    for source, name in re.findall(r"^```ts\n(// (\S+)\n.*?)^```$", PAGE, re.DOTALL | re.MULTILINE):
        (folder / name).write_text(source, encoding="utf-8")
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "node_modules").mkdir()
    (folder / "node_modules/agentstream-sdk").symlink_to(RUNTIME)
    (folder / "node_modules/@types").symlink_to(RUNTIME / "node_modules/@types")
    options = "--strict --skipLibCheck --target es2022 --lib esnext --module nodenext --types node"
    run(TOOLS / "tsc", *options.split(), "caller.ts", "host.ts", cwd=folder)
    return folder


def typescript(programs, folder):
    return ["node", programs / "caller.js"]


def java(programs, folder):
    if not (shutil.which("mvn") and shutil.which("javac")):
        pytest.skip("the Java caller needs Maven and a JDK")
    run("make", "-C", ROOT / "rpc/jvm")
    (source,) = re.findall(r"^```java\n(.*?)^```$", PAGE, re.DOTALL | re.MULTILINE)
    write_files(folder, generate(MANIFEST, "java", Options(package="com.example.agents")) | {"Caller.java": source})
    runtime, quick = (ROOT / "rpc/jvm/client/target/classpath").read_text().strip(), "-XX:TieredStopAtLevel=1"
    run("javac", f"-J{quick}", "-cp", runtime, "-d", folder, *folder.rglob("*.java"))
    return ["java", quick, "-cp", f"{folder}:{runtime}", "Caller"]


@pytest.mark.parametrize("caller", [typescript, java])
async def test_one_trace_runs_through_every_language(caller, programs, tmp_path):
    command, otel = caller(programs, tmp_path), Collector()
    async with serve(App([Back], middleware=[otel.middleware]), port=0) as back:
        with ExitStack() as stack:
            host = subprocess.Popen(["node", programs / "host.js", back.url], stdout=subprocess.PIPE, text=True)
            stack.enter_context(host)
            stack.callback(host.kill)
            middle = (await anyio.to_thread.run_sync(host.stdout.readline)).strip()
            async with serve(App([Front], middleware=[otel.middleware], remotes={"Middle": middle}), port=0) as front:
                ran = await anyio.run_process([*command, front.url, TRACEPARENT], check=False)
                assert (ran.returncode, ran.stdout) == (0, b"from the back\n"), ran.stderr
    spans = await otel.spans(3)
    assert lineage(spans, PARENT_ID) == ["SERVER Front/ask", "CLIENT Middle/ask", "SERVER Back/ask"]
    assert {span.context.trace_id for span in spans} == {TRACE_ID}
