"""Three servers behind nginx take mixed calls while they and PostgreSQL are killed, paused and restarted.

Clients record what they were told, and that history is checked against what is stored at the end. The seed fixes each
client's calls and the order of the faults. It cannot fix their timing.
"""

import asyncio
import itertools
import random
import signal
import subprocess
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from time import monotonic

import click

from agentstream import AgentStream, Disconnected, ErrorCode, InvocationFailed, Limits, connect
from tests.cluster import programs
from tests.cluster.agents import Ledger
from tests.cluster.support import member_process

SESSIONS, CLIENTS, CALLERS_EACH = 200, 6, 4
FAULTS = ("kill -9", "SIGSTOP", "SIGTERM", "PostgreSQL crash")
HANG = 90


@dataclass
class History:
    acknowledged: list = field(default_factory=list)
    """Of (session, entry, place). The place is the length of the state that the turn began from; a trigger has none."""
    streams: list = field(default_factory=list)
    """Of (the items that it should have, those that came, whether it ended with no error)."""
    outcomes: Counter = field(default_factory=Counter)
    moves: dict = field(default_factory=lambda: defaultdict(list))
    """By fault, the seconds until a session that it hit answered again."""


def violations(history, stored):
    found = []
    began = Counter((session, place) for session, _, place in history.acknowledged if place is not None)
    found += [f"{count} turns of {key[0]} committed from state {key[1]}" for key, count in began.items() if count > 1]
    for session, entry, place in history.acknowledged:
        if entry not in (stored[session] if place is None else stored[session][place : place + 1]):
            found.append(f"{session} lost {entry}")
    for session, entries in stored.items():
        found += [f"{session} has {entry} {count} times" for entry, count in Counter(entries).items() if count > 1]
    for whole, got, ended in history.streams:
        if got != (whole if ended else whole[: len(got)]):
            found.append(f"a stream of {len(whole)} items gave {got}, and {'ended' if ended else 'failed'}")
    return found


async def _read(history, items, whole):
    got, ended = [], False
    try:
        async for item in items:
            got.append(item)
        ended = True
    finally:
        history.streams.append((whole, got, ended))


async def _one_call(history, client, draw, entry):
    number, count = draw.randrange(SESSIONS), draw.randrange(1, 30)
    session, place = str(number), None
    ledger = (client.durable() if draw.random() < 0.5 else client).get(Ledger, session)
    match draw.choice(["append", "append", "nested", "stream", "stream", "two-way", "trigger"]):
        case "append":
            place = await ledger.append(entry)
        case "nested":  # Only upwards, so that no two sessions wait for each other.
            session = str(draw.randrange(number + 1, SESSIONS + 1))
            place = await ledger.pass_on(session, entry)
        case "stream":
            async with ledger.append_after(entry, count, 0.005) as items:
                place = await items.pull()
                await _read(history, items, list(range(count)))
        case "two-way":
            async with await ledger.doubled(AgentStream.of(range(count))) as items:
                return await _read(history, items, list(range(0, 2 * count, 2)))
        case "trigger":
            await client.trigger(client.get(Ledger, session).append, entry)
    history.acknowledged.append((session, entry, place))


async def _caller(history, client, name, stop):
    draw = random.Random(name)
    for number in itertools.count():
        try:
            async with asyncio.timeout(HANG):
                await _one_call(history, client, draw, f"{name}.{number}")
            history.outcomes["succeeded"] += 1
        except (Disconnected, InvocationFailed) as error:
            if not (isinstance(error, Disconnected) or error.code is ErrorCode.UNAVAILABLE):
                raise
            history.outcomes["disconnected" if isinstance(error, Disconnected) else "unavailable"] += 1
        if stop.is_set():
            return
        await asyncio.sleep(0.02)


class Servers:
    def __init__(self, stack, postgres, lease, log):
        self.postgres, self.lease = postgres, lease
        self.ports = [programs.free_port() for _ in range(3)]
        self.processes = {}
        self._stack, self._log = stack, log

    async def start(self, port):
        process = member_process(self.postgres.url(), "--port", port, lease=self.lease, stderr=self._log)
        self.processes[port] = await asyncio.to_thread(self._stack.enter_context, process)

    async def busiest(self):
        """The port of the server that owns the most sessions, and one of those."""
        query = (
            "SELECT url, min(convert_from(session, 'utf8')) FROM agentstream.servers JOIN agentstream.leases "
            "USING (epoch) JOIN agentstream.states USING (session_key) GROUP BY url ORDER BY count(*) DESC LIMIT 1"
        )
        while not (rows := await asyncio.to_thread(self.postgres.execute, query)):
            await asyncio.sleep(0.1)
        return int(rows[0][0].rpartition(":")[2]), rows[0][1].split('"')[1]

    async def suffer(self, fault):
        """Returns how long one of the busiest server's sessions gave no answer."""
        port, session = await self.busiest()
        victim, other = self.processes[port], next(each for each in self.ports if each != port)
        if fault == "PostgreSQL crash":
            await asyncio.to_thread(self.postgres.stop)
            await asyncio.sleep(self.lease)
            await asyncio.to_thread(self.postgres.start)
        else:
            victim.send_signal({"kill -9": signal.SIGKILL, "SIGSTOP": signal.SIGSTOP}.get(fault, signal.SIGTERM))
        began = monotonic()
        async with asyncio.timeout(HANG):
            while True:
                with suppress(Disconnected, InvocationFailed):
                    async with connect(self.processes[other].url) as client:
                        answered_by = await client.get(Ledger, session).process()
                    if answered_by != victim.pid or fault == "PostgreSQL crash":
                        break
                await asyncio.sleep(0.02)
        took = monotonic() - began
        if fault == "SIGSTOP":
            await asyncio.sleep(self.lease / 4)  # So that the new owner has changed what the old one remembers.
            victim.send_signal(signal.SIGCONT)
        elif fault != "PostgreSQL crash":
            await asyncio.to_thread(victim.wait)
            await self.start(port)
        return took


async def soak(postgres, *, seed, rounds, lease, calm, log=None):
    """Each round has every fault once, with `calm` seconds after each. Returns the history and what is stored."""
    history, stop, draw = History(), asyncio.Event(), random.Random(seed)
    with ExitStack() as stack:
        servers = Servers(stack, postgres, lease, log)
        await asyncio.gather(*map(servers.start, servers.ports))
        url = f"ws://127.0.0.1:{stack.enter_context(programs.nginx(servers.ports))}"

        async def user(number):
            async with connect(url, limits=Limits(heartbeat=lease / 2)) as client, asyncio.TaskGroup() as callers:
                for each in range(CALLERS_EACH):
                    callers.create_task(_caller(history, client, f"{seed}.{number}.{each}", stop))

        async with asyncio.TaskGroup() as users:
            for number in range(CLIENTS):
                users.create_task(user(number))
            await asyncio.sleep(calm)
            for fault in [fault for _ in range(rounds) for fault in draw.sample(FAULTS, len(FAULTS))]:
                history.moves[fault].append(await servers.suffer(fault))
                await asyncio.sleep(calm)
            stop.set()
        async with asyncio.timeout(HANG):
            while await asyncio.to_thread(postgres.execute, "SELECT FROM agentstream.calls WHERE finished IS NULL"):
                await asyncio.sleep(0.1)
        for process in servers.processes.values():
            process.kill()
    # By a new server, so that nothing that is only in memory can answer.
    postgres.execute("DELETE FROM agentstream.servers")
    with member_process(postgres.url(), lease=60) as process:
        async with connect(process.url) as client:
            names = [str(number) for number in range(SESSIONS + 1)]
            entries = await asyncio.gather(*(client.get(Ledger, name).entries() for name in names))
    return history, dict(zip(names, entries, strict=True))


@click.command()
@click.option("--seed", default=1, show_default=True)
@click.option("--rounds", default=10, show_default=True, type=click.IntRange(1), help="Each has every fault once.")
@click.option("--lease", default=10.0, show_default=True)
@click.option("--calm", default=3.0, show_default=True, help="Seconds between faults.")
@click.option("--log", type=click.File("w"), help="A file for the servers' logs.")
def main(log, **settings):
    """Runs the cluster's soak test, and prints its figures."""
    began = monotonic()
    with programs.postgres() as postgres:
        history, stored = asyncio.run(soak(postgres, log=log or subprocess.DEVNULL, **settings))
    click.echo(f"{monotonic() - began:.0f} s; calls: {dict(history.outcomes)}")
    click.echo(f"acknowledged changes: {len(history.acknowledged)}")
    click.echo(f"streams: {len(history.streams)}, of which cut: {sum(not ended for *_, ended in history.streams)}")
    for fault, times in history.moves.items():
        click.echo(f"{fault}: {len(times)} times; a session answered again within {max(times):.1f} s")
    found = violations(history, stored)
    click.echo("\n".join([f"violations: {len(found)}", *found[:20]]))
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main()
