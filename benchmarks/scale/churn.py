"""Opens and abandons connections, calls and sessions for a long time, and checks that memory stays flat."""

from contextlib import ExitStack

import click
import psutil

from benchmarks.harness import Pair, python
from benchmarks.scale import CLIENT

SERVER = python("agentstream", "serve", "benchmarks.scale.app", "--port", "0", "--store", "sqlite:///{tmp}/store.db")
SAMPLES = 10
FLAT_MIB = 4


@click.command()
@click.option("--seconds", default=600.0, show_default=True)
def main(seconds: float) -> None:
    """Fails if either process grows by more than 4 MiB in the second half. In the first, bounded caches fill."""
    with ExitStack() as stack:
        pair = Pair(stack, SERVER, CLIENT)
        processes = [psutil.Process(each.pid) for each in (pair.server, pair.client)]
        sizes, connections = [], 0.0
        for _ in range(SAMPLES):
            connections += pair.measure("churn", seconds / SAMPLES)
            sizes.append([each.memory_info().rss / 2**20 for each in processes])
            click.echo(f"{connections:,.0f} connections: server {sizes[-1][0]:.1f} MiB, client {sizes[-1][1]:.1f} MiB")
    growth = max(last - middle for last, middle in zip(sizes[-1], sizes[SAMPLES // 2 - 1], strict=True))
    if growth > FLAT_MIB:
        raise click.ClickException(f"memory grew by {growth:.1f} MiB in the second half")


main(prog_name="python -m benchmarks.scale.churn")
