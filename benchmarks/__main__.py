"""Runs the rows, and prints a table of medians and ratios."""

import pkgutil
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from statistics import median

import click

from benchmarks.harness import Bench, Row


def all_rows() -> list[tuple[str, Row]]:
    packages = [each.name for each in pkgutil.iter_modules([str(Path(__file__).parent)]) if each.ispkg]
    packages.sort(key=lambda name: name != "core")
    return [(name, row) for name in packages for row in getattr(import_module(f"benchmarks.{name}"), "ROWS", ())]


def measure(row: Row, rounds: int, seconds: float) -> tuple[float, float | None]:
    sides = [row.ours] if row.peer is None else [row.ours, row.peer]
    figures: list[list[float]] = [[] for _ in sides]
    with ExitStack() as stack:
        bench = Bench(stack, seconds / max(1, row.weight))
        for number in range(max(1, round(rounds * row.weight))):
            for index in sorted(range(len(sides)), reverse=number % 2 == 1):
                figures[index].append(sides[index](bench))
    return median(figures[0]), None if row.peer is None else median(figures[1])


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(row: Row, ours: float, peer: float | None) -> str:
    ratio = ours / peer if peer else None
    judged, unit = (ours, f" {row.unit}") if ratio is None or row.absolute else (ratio, "x")
    target, met = "", ""
    if row.at_least is not None:
        target, met = f"{row.at_least:g}{unit} or more", "yes" if judged >= row.at_least else "NO"
    elif row.at_most is not None:
        target, met = f"{row.at_most:,g}{unit} or less", "yes" if judged <= row.at_most else "NO"
    against = "" if peer is None else f"{figure(peer)} ({row.peer_name})"
    cells = f"{row.name}, {row.unit}", figure(ours), against, f"{ratio:.3g}x" if ratio else "", target, met
    return f"| {' | '.join(cells)} |"


@click.command()
@click.argument("words", nargs=-1)
@click.option("--rounds", default=5, show_default=True, type=click.IntRange(1))
@click.option("--seconds", default=1.0, show_default=True, help="How long one side runs in one round.")
def main(words: tuple[str, ...], rounds: int, seconds: float) -> None:
    """Runs the rows whose package is, or whose name contains, one of WORDS. With none, it runs all."""
    rows = [row for name, row in all_rows() if not words or any(word == name or word in row.name for word in words)]
    if not rows:
        raise click.ClickException(f"no row matches {' '.join(words)}")
    click.echo("| Workload | agentstream | Peer | Ratio | Target | Met |\n| --- | --- | --- | --- | --- | --- |")
    for row in rows:
        click.echo(line(row, *measure(row, rounds, seconds)))


main(prog_name="python -m benchmarks")
