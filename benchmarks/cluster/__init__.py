"""Two servers on a PostgreSQL that the benchmark starts."""

from functools import lru_cache

from benchmarks.core import CLIENT, grpc
from benchmarks.harness import Bench, Measure, Pair, Row, python


@lru_cache(maxsize=1)
def _cluster(bench: Bench) -> tuple[Pair, Pair]:
    """The server that owns the streams' session, and one that relays to it."""
    from tests.cluster.programs import postgres

    url = bench.stack.enter_context(postgres()).url()
    server = python("agentstream", "serve", "benchmarks.core.agents", "--port", "0", "--store", url)
    owner = Pair(bench.stack, server, CLIENT)
    owner.measure("latency", 0.01)
    return owner, Pair(bench.stack, server, CLIENT)


def _direct(name: str) -> Measure:
    return lambda bench: _cluster(bench)[0].measure(name, bench.seconds)


def _relayed(name: str) -> Measure:
    return lambda bench: _cluster(bench)[1].measure(name, bench.seconds)


ROWS = [
    Row("one relayed stream of short strings", "items/s", _relayed("strings"), _direct("strings"), "direct", 0.4),
    Row("one relayed stream of 64 KiB chunks", "MB/s", _relayed("chunks"), _direct("chunks"), "direct", 0.4),
    Row("one durable stream on PostgreSQL", "items/s", _direct("durable"), grpc("strings"), "grpc.aio, plain", 4),
]
