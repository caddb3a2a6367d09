import copy
import json

import pytest

from agentstream_codegen import CodegenError, Options, generate, parse_manifest
from tests.codegen.checkers import ROOT
from tests.codegen.manifests import INT, STR, agent, field, manifest, method, of, record, ref


def taking(type_, types=(), **more):
    return manifest(agent("A", method("m", field("x", type_, **more), has_streams=True)), types=types)


def nested(depth):
    return of("list", nested(depth - 1)) if depth else INT


def union(*types):
    return {"kind": "union", "members": [{"tag": f"t{index}", "type": each} for index, each in enumerate(types)]}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([], "manifest: expected an object"),
        ({"version": 2}, "version 2 is newer"),
        ({"version": True}, "version: expected a whole number"),
        ({"version": 1, "types": []}, "the key 'agents' is missing"),
        (manifest(agent("A"), agent("A")), "agents: the name 'A' occurs twice"),
        (manifest(agent("a\nb")), "agents[0].name: a name has 1 to 256 characters and no control character"),
        (manifest(types=[record("../Up")]), "types[0].name: a type's name must match"),
        (manifest(types=[record("Item"), record("ITEM")]), "'item' occurs twice"),
        (taking({"kind": "tensor"}), "agents[0].methods[0].params[0].type.kind: unknown kind 'tensor'"),
        (taking(ref("Gone")), "there is no type named 'Gone'"),
        (taking(nested(64)), "nests at most 64 deep"),
        (taking(of("set", ref("R")), [record("R", field("s", of("stream", INT)))]), "cannot hold a stream"),
        (taking(union(INT)), "members: expected at least 2, got 1"),
        (taking(ref("X"), [{"name": "X", "kind": "alias", "doc": "", "type": ref("X")}]), "X refers to itself"),
        (manifest(agent("A", method("m", kind="stream"))), "has_streams: is false, but the method has a stream"),
        (taking(INT, default="__import__('os')"), "A.m.x: the default \"__import__('os')\" does not fit"),
        (taking({"kind": "u8"}, default=256), "A.m.x: the default 256 does not fit"),
        (taking(of("set", {"kind": "dict", "key": STR, "value": INT})), "A.m.x: Python cannot hash a dict"),
        (taking(union(of("stream", INT), of("stream", STR))), "A.m.x: Python cannot tell two streams"),
    ],
)
def test_a_bad_manifest_gets_one_line_that_names_the_place(document, message):
    with pytest.raises(CodegenError) as caught:
        generate(parse_manifest(document), "python")
    assert message in str(caught.value)
    assert "\n" not in str(caught.value)


def test_no_damage_gives_anything_but_that_error():
    document = json.loads((ROOT / "fixtures" / "manifest.json").read_bytes())
    document["agents"] = [{**document["agents"][1], "methods": document["agents"][1]["methods"][:2]}]
    document["types"] = [entry for entry in document["types"] if entry["name"] in ("Color", "Defaults", "Probe")]

    def damaged(part):
        for key in range(len(part)) if isinstance(part, list) else part if isinstance(part, dict) else ():
            for other in (None, [[]], {"kind": {}}, -1.5, *damaged(part[key])):
                changed = copy.copy(part)
                changed[key] = other
                yield changed

    refused = 0
    for changed in damaged(document):
        try:
            generate(parse_manifest(changed), "python")
        except CodegenError:
            refused += 1
    assert refused > 400


def test_the_limits_themselves_are_allowed(package_of):
    assert package_of(taking(nested(63))).AClient
    chain = [record(f"T{index}", field("next", ref(f"T{index + 1}"))) for index in range(9999)]
    document = taking(ref("T0"), [*chain, record("T9999", field("end", of("stream", INT)))])
    assert "class T9999" in generate(parse_manifest(document), "python", Options(sync=True))["sync.py"]
    document["types"].append(record("More"))
    with pytest.raises(CodegenError, match="at most 10000 named types"):
        parse_manifest(document)


def test_an_option_of_another_language_is_refused():
    with pytest.raises(CodegenError, match="--package does not apply to python"):
        generate(parse_manifest(manifest()), "python", Options(package="com.example"))
