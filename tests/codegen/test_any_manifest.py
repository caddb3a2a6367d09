"""Whatever the names, docs and types, the generated package imports, type-checks and means the same on the wire.

Set MANIFESTS and MANIFEST_SEED to try more of them, or others.
"""

import importlib
import os

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

from agentstream import Limits
from agentstream.schema import Manifest, definition_of, from_json, is_agent, manifest_of, to_json
from tests.codegen import checkers
from tests.codegen.manifests import manifests_with_arguments

LIMITS = Limits()


def wire_shape(document):
    """All that a peer depends on. Named types are written out, since their names do not cross the wire."""
    types = {entry["name"]: entry for entry in document["types"]}

    def shape(part, open_records):
        if isinstance(part, list):
            return [shape(each, open_records) for each in part]
        if not isinstance(part, dict):
            return part
        if part.get("kind") == "ref":
            entry = types[part["name"]]
            if entry["kind"] == "enum":
                return [member["value"] for member in entry["members"]]
            if entry["kind"] == "alias":
                return shape(entry["type"], open_records)
            return "itself" if part["name"] in open_records else shape(entry["fields"], {*open_records, part["name"]})
        if part.get("kind") == "literal":
            return sorted(map(repr, part["values"]))
        if [member["tag"] for member in part.get("members", [])] == ["leaf", "more"]:
            return "the recursive alias"  # Python may write it out once before it refers to it.
        ignored = ("doc", "default", "keyword_only")
        return {key: shape(value, open_records) for key, value in part.items() if key not in ignored}

    return shape(document["agents"], set())


def test_any_manifest_gives_a_package_that_works(package_of, tmp_path, monkeypatch):
    # Hypothesis also draws constants from whichever modules are loaded, which would make each run's manifests differ.
    monkeypatch.setattr(providers, "_get_local_constants", Constants)

    @seed(int(os.environ.get("MANIFEST_SEED", 0)))
    @settings(
        max_examples=int(os.environ.get("MANIFESTS", 40)),
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(manifests_with_arguments())
    def round_trips(drawn):
        document, arguments = drawn
        package = package_of(document)
        importlib.import_module(f"{package.__name__}.sync")
        definitions = [definition_of(each) for each in vars(package).values() if is_agent(each)]
        assert wire_shape(manifest_of(definitions)) == wire_shape(document)

        original = Manifest.parse(document)
        for definition in definitions:
            for name, method in definition.methods.items():
                theirs, ours = original.agents[definition.name].methods[name].params, method.params
                for own, declared in zip(ours.fields, theirs.fields, strict=True):
                    if not own.required:
                        assert_same(declared.type, own.type, declared.default, own.default)
                if (definition.name, name) in arguments:
                    value = from_json(theirs.type, arguments[definition.name, name], name)
                    typed = ours.codec(LIMITS).decode(theirs.codec(LIMITS).encode(value, None), None)
                    assert_same(theirs.type, ours.type, value, typed)

    round_trips()
    complaints = checkers.ruff(
        tmp_path, "check", "--extend-select=E,W,F,I,B,UP,SIM,C4,PIE,RUF", "--output-format=concise"
    )
    complaints += checkers.mypy(tmp_path, *(path.name for path in tmp_path.glob("made_*")))
    complaints += checkers.pyright(tmp_path)
    assert not complaints, complaints


def assert_same(their_type, our_type, theirs, ours):
    """Python picks a union's member by the value, so the comparison is between values that Python has read."""
    from_theirs = from_json(our_type, to_json(their_type, theirs), "value")
    assert to_json(our_type, ours) == to_json(our_type, from_theirs)
