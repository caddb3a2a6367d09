"""Whatever a manifest holds, the generated code compiles under strict options, and its values cross a connection."""

import json

from hypothesis import HealthCheck, Phase, given, settings

from agentstream_codegen import generate, parse_manifest, write_files
from fixtures.typescript.build import RUNTIME, TOOLS, build_runtime, run
from tests.codegen.manifests import INT, STR, agent, field, manifest, manifests_with_arguments, method, record, ref

# What generated TypeScript imports or relies on, and text that would end a comment, a string or a template.
AWKWARD = """
    AgentStream Context Map Promise Result Set Uint8Array Object Array Symbol JSON String define manifest string type
    then constructor toString __proto__ new this context await default ` ${x} \\u0041 */ "
""".split()  # noqa: SIM905
HOSTILE_DOC = '*/ throw new Error("comment"); /* ` ${process.exit(3)} \\u000a \\\n@ts-nocheck\u2028x'

# Each method is called with no arguments, so that the host fills in the defaults, and then with what the host got.
DRIVER = """
import assert from "node:assert/strict";
import { CommandError, connect } from "agentstream-sdk";
import { implement, serve } from "agentstream-sdk/host";

let checked = 0;
for (const folder of process.argv.slice(2)) {
  const module = await import(`./${folder}/index.js`);
  for (const definition of Object.values(module).filter((each) => each.manifest?.version === 1)) {
    const received = [];
    const recorder = (...args) => {
      received.push(args.slice(0, -1));
      throw new CommandError("recorded");
    };
    const isMethod = (name) => typeof name === "string" && name !== "then";
    const instance = new Proxy({}, { get: (_, name) => (isMethod(name) ? recorder : undefined) });
    const server = await serve([implement(definition, () => instance)], { port: 0 });
    const client = await connect(server.url);
    const { methods } = definition.manifest.agents.find(({ name }) => name === definition.name);
    const calls = Object.values(client.get(definition));
    assert.equal(calls.length, methods.length);
    for (const [index, { kind, params }] of methods.entries()) {
      if (params.some(({ presence }) => presence === "required")) continue;
      const call = (...args) => (kind === "stream" ? calls[index](...args).pull() : calls[index](...args));
      await assert.rejects(call(), { message: "recorded" });
      await assert.rejects(call(...received[0]), { message: "recorded" });
      assert.ok(!received[0].includes(undefined));
      assert.deepEqual(received.pop(), received.pop());
      checked++;
    }
    await client.close();
    await server.close();
  }
}
console.log(checked);
"""


def drawn_manifests():
    found = []

    @settings(
        max_examples=25,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(manifests_with_arguments())
    def draw(drawn):
        document, arguments = json.loads(json.dumps(drawn[0])), drawn[1]
        for each in document["agents"]:
            each["identity"] = [param for param in each["identity"] if "default" in param]
            for one in each["methods"]:
                for param in one["params"] if (each["name"], one["name"]) in arguments else ():
                    param.update(presence="default", default=arguments[each["name"], one["name"]][param["name"]])
        found.append(document)

    draw()
    return found


def awkward_manifest():
    names = sorted(name for name in AWKWARD if name.isidentifier() and name not in ("String", "context"))
    fields = [field(name, STR, doc=HOSTILE_DOC) for name in AWKWARD]
    loop = {"kind": "result", "ok": {"kind": "dict", "key": STR, "value": ref("Loop")}, "err": INT}
    members = [{"name": name, "value": name} for name in AWKWARD]
    types = [
        *(record(name, *fields, doc=HOSTILE_DOC) for name in names),
        {"name": "Loop", "kind": "alias", "doc": "", "type": {"kind": "list", "item": loop}},
        {"name": "Words", "kind": "enum", "doc": HOSTILE_DOC, "members": members},
    ]
    value = {name: name for name in AWKWARD}
    params = [field(name, ref("Map"), default=value, doc=HOSTILE_DOC) for name in AWKWARD]
    params.append(field("loop", ref("Loop"), default=[{"ok": {"__proto__": [{"err": 1}]}}]))
    methods = [method(name, *params, result=ref("Words"), doc=HOSTILE_DOC) for name in AWKWARD]
    agents = [agent(name, *methods, doc=HOSTILE_DOC) for name in ("Map", "Promise", "define", "`")]
    return manifest(*agents, types=types)


def test_generated_code_compiles_and_round_trips(tmp_path):
    build_runtime()
    documents = [manifest(), awkward_manifest(), *drawn_manifests()]
    for index, document in enumerate(documents):
        write_files(tmp_path / str(index), generate(parse_manifest(document), "typescript"))
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules" / "agentstream-sdk").symlink_to(RUNTIME)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    options = {"types": [], "rootDir": ".", "outDir": "."}
    config = {"extends": str(RUNTIME / "tsconfig.json"), "compilerOptions": options, "include": ["."], "exclude": []}
    (tmp_path / "tsconfig.json").write_text(json.dumps(config))
    run(TOOLS / "tsc", cwd=tmp_path)
    (tmp_path / "driver.js").write_text(DRIVER)
    checked = int(run("node", "driver.js", *map(str, range(len(documents))), cwd=tmp_path))
    methods = [one for document in documents for each in document["agents"] for one in each["methods"]]
    assert checked == sum(all("default" in param for param in one["params"]) for one in methods) > 4 * len(AWKWARD)
