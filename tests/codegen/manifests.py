"""Manifests for tests: small ones written out, and strategies for awkward ones."""

import base64
import keyword

from hypothesis import strategies as st

INT, STR = {"kind": "int"}, {"kind": "str"}


def ref(name):
    return {"kind": "ref", "name": name}


def of(kind, item):
    return {"kind": kind, "item": item}


def field(name, type_, **more):
    return {"name": name, "type": type_, "doc": "", "presence": "default" if "default" in more else "required", **more}


def record(name, *fields, doc=""):
    return {"name": name, "kind": "record", "doc": doc, "fields": list(fields)}


def method(name, *params, result=INT, **more):
    flags = {"concurrent": False, "hold": False, "has_streams": False}
    return {"name": name, "kind": "call", "doc": "", "params": list(params), "result": result, **flags, **more}


def agent(name, *methods, identity=(), doc=""):
    return {"name": name, "kind": "agent", "doc": doc, "identity": list(identity), "methods": list(methods)}


def manifest(*agents, types=()):
    return {"version": 1, "agents": list(agents), "types": list(types)}


# What generated Python itself imports, defines or relies on.
_OWN = """
    AgentStream Annotated Client Decimal Enum Err Literal Named Ok Result Session Stream StreamFree TypedDict UUID
    NotImplementedError A AClient ASession agent annotations bool bytes command dataclass date datetime dict field float
    get int list l mro name self set str stream stream_free sync timedelta trigger tuple value when _agent _client
    __init__ __proto__ _ class_ a_2
""".split()  # noqa: SIM905
_printable = st.characters(exclude_categories=["Cc", "Cs"])
type_names = st.sampled_from([*_OWN, "class", "None"]) | st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,8}", fullmatch=True)
names = st.one_of(
    st.sampled_from(_OWN),
    st.sampled_from([*keyword.kwlist, "get-weather", "../up", '"); import os #', "größe", "\ufb01", "名前", "3d"]),
    st.text(_printable, min_size=1, max_size=6),
)
docs = st.lists(st.sampled_from(['"""', '"', "\\", "*/", "\n", "\r", "\0", "\u2028", " ", "{x}", "é", "text"])).map(
    "".join
)

_TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=4)
_SCALARS = {
    "bool": st.booleans(),
    "int": st.integers(-(2**53) + 1, 2**53 - 1),
    "i8": st.integers(-128, 127),
    "u32": st.integers(0, 2**32 - 1),
    "i64": st.integers(-(2**63), 2**63 - 1).map(str),
    "u64": st.integers(0, 2**64 - 1).map(str),
    "float": st.floats(allow_nan=False, allow_infinity=False) | st.just("-Infinity"),
    "str": _TEXT,
    "bytes": st.binary(max_size=4).map(lambda data: base64.b64encode(data).decode()),
    "datetime": st.sampled_from(["2026-03-01T09:30:00Z", "1999-12-31T23:59:59.250000+05:30"]),
    "date": st.dates().map(str),
    "duration": st.sampled_from(["PT90S", "-PT0.25S", "PT0S"]),
    "uuid": st.uuids().map(str),
    "decimal": st.sampled_from(["1.50", "-3"]),
}
_JSON = st.sampled_from([None, 1, 1.5, "a", [True, {"b": None}]])


class _Builder:
    """Draws types together with a strategy for their JSON forms. None stands for that of a type with streams."""

    def __init__(self, draw):
        self.draw = draw
        self.entries = []
        self._named = []

    def type(self, depth=2, *, key=False, streams=True, but=()):
        kinds = ["scalar", "scalar", "literal", "ref", "ref"] + ["null", "json"] * (not key)
        if depth:
            kinds += ["list", "set", "tuple", "optional", "union", "result"]
            kinds += ["dict"] * (not key) + ["stream"] * (streams and not key)
        kind = self.draw(st.sampled_from([kind for kind in kinds if kind not in but]))

        def inner(**more):
            return self.type(depth - 1, **{"key": key, "streams": streams, **more})

        usable = [each for each in self._named if (each[2] or not key) and (each[1] is not None or streams)]
        match kind:
            case "null":
                return {"kind": kind}, st.none()
            case "json":
                return {"kind": kind}, _JSON
            case "literal":
                values = self.draw(st.lists(_TEXT | st.integers(-2, 2) | st.booleans(), min_size=1, unique_by=repr))
                return {"kind": kind, "values": values[:3]}, st.sampled_from(values[:3])
            case "ref" if usable:
                name, values, _ = self.draw(st.sampled_from(usable))
                return ref(name), values
            case "list" | "set":
                item, values = inner(key=key or kind == "set")
                return of(kind, item), _if(st.lists, values, max_size=1)
            case "stream":
                return of(kind, inner()[0]), None
            case "tuple":
                items = [inner() for _ in range(self.draw(st.integers(0, 2)))]
                tuples = _if(st.tuples, *(values for _, values in items))
                return {"kind": kind, "items": [item for item, _ in items]}, _map(tuples, list)
            case "dict":
                (keys, _), (value, values) = inner(key=True), inner()
                if self.draw(st.booleans()):
                    return {"kind": kind, "key": STR, "value": value}, _if(st.dictionaries, _TEXT, values, max_size=2)
                pairs = {"kind": kind, "key": {"kind": "tuple", "items": [keys]}, "value": value}
                return pairs, _map(values, lambda _: [])
            case "optional":
                value, values = inner(but=("null", "optional"))
                return {"kind": kind, "value": value}, _if(st.one_of, st.none(), values)
            case "union":
                tags = sorted(self.draw(st.sets(names, min_size=2, max_size=2)))
                plain = ("null", "optional", "union")
                members = dict(zip(tags, [inner(but=plain), inner(but=(*plain, "stream"))], strict=True))
                forms = [_map(each[1], lambda v, tag=tag: {"$type": tag, "value": v}) for tag, each in members.items()]
                listed = [{"tag": tag, "type": each[0]} for tag, each in members.items()]
                return {"kind": kind, "members": listed}, _if(st.one_of, *forms)
            case "result":
                (ok, oks), (err, errs) = inner(), inner()
                forms = _map(oks, lambda v: {"ok": v}), _map(errs, lambda v: {"err": v})
                return {"kind": kind, "ok": ok, "err": err}, _if(st.one_of, *forms)
        kind = self.draw(st.sampled_from(sorted(_SCALARS)))
        return {"kind": kind}, _SCALARS[kind]

    def fields(self, *, presence="required", **options):
        fields, forms = [], {}
        for name in self.draw(st.lists(names, max_size=4, unique=True)):
            type_, forms[name] = self.type(**options)
            more = {"doc": self.draw(docs)}
            if presence != "required":
                more["presence"] = self.draw(st.sampled_from(["required", presence]))
            elif forms[name] is not None and self.draw(st.booleans()):
                more["default"] = self.draw(forms[name])
            fields.append(field(name, type_, **more))
        return fields, _if(lambda *_: st.fixed_dictionaries(forms), *forms.values())

    def add_named(self, name):
        kind = self.draw(st.sampled_from(["record", "key", "dict", "computed", "recursive", "enum", "alias"]))
        doc = self.draw(docs)
        if kind == "enum":
            members = self.draw(st.lists(names, min_size=1, max_size=3, unique=True))
            listed = [{"name": each, "value": each if index % 2 else index} for index, each in enumerate(members)]
            entry = {"name": name, "kind": kind, "doc": doc, "members": listed}
            values = st.sampled_from([member["value"] for member in listed])
        elif kind == "alias":
            item = {"kind": "optional", "value": ref(name)} if self.draw(st.booleans()) else ref(name)
            members = [{"tag": "leaf", "type": INT}, {"tag": "more", "type": of("list", item)}]
            entry = {"name": name, "kind": kind, "doc": doc, "type": {"kind": "union", "members": members}}
            values = st.sampled_from([1, [2, [3]]])
        else:
            fields, values = self.fields(
                key=kind == "key", presence={"dict": "optional", "computed": "default"}.get(kind, "required")
            )
            if kind == "recursive":
                fields.append(field("its own kind", of("list", ref(name))))
                values = _map(values, lambda v: {**v, "its own kind": [{**v, "its own kind": []}]})
            entry = record(name, *fields, doc=doc)
        self.entries.append(entry)
        self._named.append((name, values, kind in ("key", "enum")))


def _if(make, *strategies, **options):
    return None if any(each is None for each in strategies) else make(*strategies, **options)


def _map(strategy, function):
    return None if strategy is None else strategy.map(function)


@st.composite
def manifests_with_arguments(draw):
    """A manifest, and arguments in their JSON form for each method that takes no stream."""
    builder = _Builder(draw)
    for name in draw(st.lists(type_names, min_size=1, max_size=4, unique_by=str.lower)):
        builder.add_named(name)
    agents, arguments = [], {}
    for agent_name in sorted(draw(st.sets(names, min_size=1, max_size=2))):
        methods = []
        for name in draw(st.lists(names, min_size=1, max_size=3, unique=True)):
            (params, given), (result, results) = builder.fields(), builder.type()
            kind = draw(st.sampled_from(["call", "call", "stream"]))
            has_streams = kind == "stream" or given is None or results is None
            more = {"kind": kind, "doc": draw(docs), "concurrent": draw(st.booleans()), "has_streams": has_streams}
            methods.append(method(name, *params, result=result, **more))
            if given is not None:
                arguments[agent_name, name] = draw(given)
        agents.append(agent(agent_name, *methods, identity=builder.fields(streams=False)[0], doc=draw(docs)))
    return manifest(*agents, types=builder.entries), arguments
