"""Follows docs/typescript.md in a project outside the checkout, with the runtime from `npm pack`."""

import gzip
import json
import re
import shutil
import subprocess
import sys

import pytest

from fixtures.typescript.build import RUNTIME, TOOLS, build_runtime, run
from tests.support import server_process

PAGE = (RUNTIME.parents[1] / "docs" / "typescript.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
STRICT = {"strict": True, "target": "es2022", "module": "nodenext", "exactOptionalPropertyTypes": True}

REPORTER = """
from collections.abc import AsyncIterator

import writer
from agentstream import AgentStream, stream


class Reporter(writer.Writer):
    async def word_count(self, text: str) -> int:
        return len(text.split())

    @stream
    async def report(self, topics: list[str]) -> AsyncIterator[writer.Section]:
        for title in topics:
            yield writer.Section(title, AgentStream.of(["All ", "about ", title]))
"""

MISUSE = """
import { AgentStream, type Client } from "agentstream-sdk";
import { implement } from "agentstream-sdk/host";
import { Writer, type WriterAgent } from "./agents/index.js";

export async function misuse(client: Client, agent: WriterAgent) {
  const writer = client.get(Writer, "main");
  // @ts-expect-error: the identity has the wrong type
  client.get(Writer, 1);
  // @ts-expect-error: the items have the wrong type
  await writer.doubled(AgentStream.of(["1"]));
  // @ts-expect-error: an awaited method is not a stream
  for await (const _ of writer.wordCount("")) break;
  // @ts-expect-error: a stream is not a promise
  writer.ticks().then(String);
  // @ts-expect-error: a method with streams cannot be triggered
  writer.doubled.trigger(AgentStream.of([1]));
  // @ts-expect-error: there is no such method
  client.attach(Writer, "word_count", "id");
  // @ts-expect-error: methods are missing
  implement(Writer, () => ({ wordCount: () => 1 }));
  // @ts-expect-error: the items have the wrong type
  implement(Writer, () => ({ ...agent, ticks: () => ["1"] }));
}
"""


def printed_after(name):
    index = next(index for index, (_, text) in enumerate(BLOCKS) if text.startswith(f"// {name}\n"))
    return BLOCKS[index + 1][1]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    build_runtime()
    # A copy is packed, since packing compiles again and other tests are running the compiled files.
    source, project = tmp_path_factory.mktemp("runtime"), tmp_path_factory.mktemp("project")
    shutil.copytree(RUNTIME, source, dirs_exist_ok=True, ignore=shutil.ignore_patterns("node_modules", "dist", "build"))
    (source / "node_modules").symlink_to(RUNTIME / "node_modules")
    run("npm", "pack", cwd=source)
    [archive] = source.glob("*.tgz")
    assert archive.name in PAGE

    (project / "package.json").write_text('{"type": "module"}')
    run("npm", "install", "--prefer-offline", "--no-audit", "--no-fund", archive, cwd=project)
    (project / "writer.py").write_text(next(text for language, text in BLOCKS if language == "python"))
    run(sys.executable, "-m", *re.search(r"^agentstream codegen .*", PAGE, re.MULTILINE)[0].split(), cwd=project)
    for text in (text for language, text in BLOCKS if language == "ts"):
        (project / text.split()[1]).write_text(text)
    (project / "misuse.ts").write_text(MISUSE)
    node = {"types": ["node"], "typeRoots": [str(RUNTIME / "node_modules" / "@types")], "lib": ["es2022"]}
    (project / "tsconfig.json").write_text(json.dumps({"compilerOptions": {**STRICT, **node}}))
    run(TOOLS / "tsc", cwd=project)
    return project


def test_the_client_and_the_host_of_the_docs(project):
    with subprocess.Popen(["node", "host.js", "0"], cwd=project, stdout=subprocess.PIPE, text=True) as host:
        try:
            url = host.stdout.readline().strip()
            assert run("node", "client.js", url, cwd=project) == printed_after("client.ts")
        finally:
            host.terminate()
        assert host.wait(30) == 0


def test_a_page_compiles_without_node_and_its_bundle_is_under_30_kb(project):
    (project / "page.ts").write_text('export * from "agentstream-sdk"; export * from "./agents/index.js";')
    config = {
        "compilerOptions": {**STRICT, "types": [], "lib": ["es2022", "dom"], "noEmit": True},
        "files": ["page.ts"],
    }
    (project / "page.json").write_text(json.dumps(config))
    run(TOOLS / "tsc", "--project", "page.json", cwd=project)
    (project / "runtime.ts").write_text('export * from "agentstream-sdk";')
    bundle = run(TOOLS / "esbuild", "runtime.ts", "--bundle", "--minify", "--format=esm", cwd=project)
    assert "reconnect" in bundle
    assert len(gzip.compress(bundle.encode())) < 30_000


def test_the_durable_calls_of_the_docs(project):
    (project / "reporter.py").write_text(REPORTER)
    with server_process("reporter.py", cwd=project) as server:
        assert run("node", "durable.js", server.url, cwd=project) == printed_after("durable.ts")
