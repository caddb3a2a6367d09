"""What the fuzzer feeds. The first byte of an input picks the decoder. Only our own errors may come out."""

import json
from contextlib import suppress
from pathlib import Path

import cbor2

from agentstream import AgentStream, InvalidValue, Limits
from agentstream.schema import Manifest
from agentstream_rpc import CallListener, Endpoint, ProtocolError, Request

FIXTURES = Path(__file__).parents[2] / "fixtures"
LIMITS = Limits(max_value_bytes=4096, max_elements=500, max_depth=16, max_streams=8, max_calls=8, window_bytes=4096)
METHODS = Manifest.parse(json.loads((FIXTURES / "manifest.json").read_bytes())).agents["Echo"].methods
CODECS = [method.result_codec(LIMITS) for method in METHODS.values()]
SIDES = 2


class Listener(CallListener):
    """Opens calls and pulls streams, so that later frames find something open."""

    def __init__(self, client):
        self.core = Endpoint(self, LIMITS, client=client)

    def has_output(self, urgent): ...
    def greeted(self, options): ...
    def parted(self, failure): ...
    def renewal(self, headers): ...

    def requested(self, request):
        self.core.calls[request.id] = self
        if isinstance(request, Request):
            self.answered(None, request.payload, request.streams)

    def answered(self, failure, payload, streams):
        for stream in streams:
            stream.take(4)


def frames(client, data):
    core = Listener(client).core
    core.hello()
    core.receive(cbor2.dumps([[0, 1, {"connection": "c"}]]))
    if client:
        core.calls[1] = core._listener
        core.open_incoming(3).take(4)
        core.open_outgoing(5).introduce()
    else:
        core.receive(cbor2.dumps([[1, 1, "A", b"", "m", True, b"", [3], {"credit": [4, 99, 4]}]]))
    with suppress(ProtocolError):
        core.receive(data)
    while core.writer.next_message() is not None:
        pass
    assert core.reader.reserved >= 0


def value(codec, data):
    with suppress(InvalidValue):
        codec.decode(data, lambda index, item: AgentStream.of(()))
    items, error = codec.decode_batch(data, 2)
    assert error is not None or len(items) == 2


def feed(data):
    if data:
        # Half of the inputs go to the frame decoder.
        if data[0] < 128:
            frames(bool(data[0] % SIDES), data[1:])
        else:
            value(CODECS[data[0] % 128 % len(CODECS)], data[1:])


def seeds():
    error = [1, "INTERNAL", "m"]
    messages = [
        [
            [1, 7, "A", b"\xa0", "m", False, 4, [9], {"timeout": 5, "metadata": {"a": "b"}, "turns": ["t"]}],
            [4, 7, b"1234"],
        ],
        [[2, 1, None, b"\x00", [2], 0], [3, 2, 0, 1, b"\x00", [4], 1], [5, 2, error]],
        [[3, 3, 0, 2, 2], [4, 3, b"\x00"], [4, 3, b"\x00"], [8, 3, 9000], [5, 3]],
        [[7, 1, 9, 99, 4, 0], [7, 5, 9, 99, 4], [6, 1, error, 2], [6, 5], [9, 99], [11], [12, 1, error]],
        [[14, 7, "c", "r", True, False, [[9, 0, 3]]], [15, 9, 3], [15, 7], [10, 1, error]],
        [[13, 1, "A", "m", [[2, 0, 0]]], [7, 2, 1, 1, 1, 0], [15, 2, 0], [16, {"a": "b"}]],
    ]
    found = [bytes([side]) + cbor2.dumps(message) for message in messages for side in range(SIDES)]
    golden = json.loads((FIXTURES / "golden/values.json").read_bytes())
    names = list(METHODS)
    return found + [
        bytes([128 + names.index("echo_" + each["type"])]) + bytes.fromhex(each["hex"]) for each in golden.values()
    ]
