"""Streams, calls and durable calls, against grpc.aio with protobuf."""

from contextlib import ExitStack

import psutil

from benchmarks.harness import Bench, Measure, Pair, Row, python, workload

SERVER = python("agentstream", "serve", "benchmarks.core.agents", "--port", "0", "--store", "sqlite:///{tmp}/store.db")
CLIENT = python("benchmarks.core.client")
GRPC_SERVER = python("benchmarks.core.grpc_peer", "server")
GRPC_CLIENT = python("benchmarks.core.grpc_peer", "client")


def ours(name: str) -> Measure:
    return workload(SERVER, CLIENT, name)


def grpc(name: str) -> Measure:
    return workload(GRPC_SERVER, GRPC_CLIENT, name)


def _growth(server: list[str], client: list[str]) -> Measure:
    """The larger growth in resident memory of two fresh processes, while a reader stalls."""

    def measure(bench: Bench) -> float:
        with ExitStack() as stack:
            pair = Pair(stack, server, client)
            pair.measure("latency", 0.01)
            processes = [psutil.Process(each.pid) for each in (pair.server, pair.client)]
            before = [each.memory_info().rss for each in processes]
            pair.measure("stall", bench.seconds)
            return float(max(each.memory_info().rss - was for each, was in zip(processes, before, strict=True)) / 2**20)

    return measure


def _against_grpc(
    name: str, unit: str, key: str, *, at_least: float | None = None, at_most: float | None = None
) -> Row:
    return Row(name, unit, ours(key), grpc(key), "grpc.aio", at_least, at_most)


ROWS = [
    _against_grpc("one stream of short strings", "items/s", "strings", at_least=30),
    _against_grpc("the same, with `await asyncio.sleep(0)` before each item", "items/s", "yielding", at_least=2),
    _against_grpc("one stream of five-field records", "items/s", "records", at_least=7),
    _against_grpc("ints in, mapped, and out again", "items/s", "two-way", at_least=25),
    _against_grpc("64 KiB chunks", "MB/s", "chunks", at_least=1.3),
    _against_grpc("1,000 streams at once on one connection", "items/s", "many", at_least=12),
    _against_grpc("64 calls in flight", "calls/s", "in-flight", at_least=5),
    _against_grpc("one call at a time", "µs", "latency", at_most=0.6),
    _against_grpc("time to a stream's first item", "µs", "first-item", at_most=0.6),
    Row(
        "memory growth with a stalled reader of 64 KiB items",
        "MiB",
        _growth(SERVER, CLIENT),
        _growth(GRPC_SERVER, GRPC_CLIENT),
        "grpc.aio",
        at_most=16,
        absolute=True,
    ),
    Row("one durable stream of short strings", "items/s", ours("durable"), grpc("strings"), "grpc.aio, plain", 8),
    Row("64 sessions changing stored state", "calls/s", ours("state"), grpc("in-flight"), "grpc.aio, no state", 1),
    Row(
        "resuming near the end of a journal of a million items",
        "µs",
        ours("resume-long"),
        ours("resume-short"),
        "100,000 items",
        at_most=1.5,
    ),
]
