import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as tick } from "node:timers/promises";
import { AgentStream, type AgentStreamError, END } from "agentstream-sdk";
import { Lab, type LabClient, type Row } from "./generated/index.js";
import { block, endless, forEver, lab, memory, range, seeded, until } from "./support.js";

const MIB = 1 << 20;
const cancelled = (error: unknown) => assert.equal((error as AgentStreamError).code, "CANCELLED", String(error));
const counts = (): [number, number] => [0, 0];

/** Gives the count once round trips on the same connection no longer see it change. */
async function settled(agent: LabClient, count: () => number): Promise<number> {
  for (let seen = -1; ; ) {
    for (const _ of range(10)) await agent.counts();
    if (seen === count()) return seen;
    seen = count();
  }
}

test("a reader that stops holds its producer within a window", async () => {
  let made = 0;
  const { agent } = await lab({ counts, blobs: (size) => endless(() => new Uint8Array(size).fill(++made)) });
  for (const [size, most] of [
    [1, 1025],
    [64 << 10, 18],
    [2 * MIB, 2],
  ] as const) {
    made = 0;
    await using stream = agent.blobs(size);
    await stream.pull();
    const count = await settled(agent, () => made);
    assert.ok(count <= most, `${count} items of ${size} bytes were made`);
    assert.equal((await stream.take(most + 5).collect()).length, most + 5);
  }
});

test("take and withWindow pass demand upstream, through a chain of three agents", async () => {
  let made = 0;
  const { agent } = await lab((name) => ({
    counts,
    numbers: (n, { client }) =>
      name.length < 6 ? client.get(Lab, `${name}+`).numbers(n).map(Number) : endless(() => made++),
  }));
  assert.deepEqual(await agent.numbers(0).take(3).collect(), [0, 1, 2]);
  assert.equal(await settled(agent, () => made), 3);
  const stepped = agent.numbers(0).withWindow(1);
  assert.deepEqual([await stepped.pull(), await stepped.pull()], [3, 4]);
  assert.equal(await settled(agent, () => made), 5);
  await stepped.close();
  await using stalled = agent.numbers(0);
  await stalled.pull();
  assert.ok((await settled(agent, () => made)) <= 5 + 1025);
});

test("a producer that never awaits lets other calls and its own close through", async () => {
  let stopped = false;
  const { agent } = await lab({
    counts,
    async *numbers() {
      try {
        yield* endless(Number);
      } finally {
        stopped = true;
      }
    },
  });
  const stream = agent.numbers(0).filter(() => false);
  const pull = assert.rejects(stream.pull());
  for (const _ of range(20)) await agent.counts();
  await stream.close();
  await Promise.all([pull, until(() => stopped)]);
});

test("a producer that blocks between items has none held back for a batch", async () => {
  let made = 0;
  const { agent } = await lab({
    async *numbers(n) {
      for (; made < n; block(5)) yield made++;
    },
  });
  for await (const item of agent.numbers(30)) assert.ok(made - item <= 6, `item ${item} came after ${made} were made`);
});

test("an item that is larger than the byte window arrives, while a sibling goes on", async () => {
  const { agent } = await lab({ counts, blobs: (size) => [new Uint8Array(size).fill(9)] });
  let answers = 0;
  let item: Uint8Array | undefined;
  const arriving = agent
    .blobs(20 * MIB)
    .collect()
    .then(([blob]) => {
      item = blob;
    });
  for (; !item; answers++) await agent.counts();
  await arriving;
  assert.ok(Buffer.alloc(20 * MIB, 9).equals(item));
  assert.ok(answers > 10, `only ${answers} calls got through`);
  await assert.rejects(agent.blobs(32 * MIB).pull(), { code: "LIMIT_EXCEEDED", message: /max_value_bytes/ });
});

test("both sides write far more than a window at once, under a budget smaller than one item", async () => {
  const { agent } = await lab({ swap: (blobs) => blobs }, { maxBufferedBytes: 100_000 });
  const sizes = range(60).map((index) => (index % 3 ? 10 : 300_000) + index);
  const echoed = () => agent.swap(AgentStream.of(sizes).map((size) => new Uint8Array(size)));
  for (const got of await Promise.all(
    range(4).map(() =>
      echoed()
        .map(({ length }) => length)
        .collect(),
    ),
  )) {
    assert.deepEqual(got, sizes);
  }
});

test("idle streams whose last item was large, and stalled ones, do not keep another from its budget", async () => {
  const { agent } = await lab(
    {
      async *blobs(size, { signal }) {
        yield new Uint8Array(Math.max(size, 1));
        yield size ? await forEver(signal) : new Uint8Array(2 * MIB);
      },
    },
    { maxBufferedBytes: 4 * MIB },
  );
  const stalled = range(4).map(() => agent.blobs(0));
  for (const stream of stalled) await stream.pull();
  for (const _ of range(6)) {
    const idle = agent.blobs(2 * MIB);
    await idle.pull();
    idle.pull().catch(() => {});
  }
  for (const stream of stalled) assert.equal(((await stream.pull()) as Uint8Array).length, 2 * MIB);
});

test("10,000 streams of large items, each pulled once, stay within the budget, and another goes on", async () => {
  const blob = new Uint8Array(32 << 10);
  const { agent } = await lab({ counts, blobs: () => endless(() => blob) }, { maxBufferedBytes: 8 * MIB });
  const before = await memory();
  const streams = range(10_000).map(() => agent.blobs(0));
  await Promise.all(streams.map(async (stream) => assert.notEqual(await stream.pull(), END)));
  assert.equal(
    (
      await agent
        .blobs(0)
        .take(200)
        .map(() => 0)
        .collect()
    ).length,
    200,
  );
  const growth = (await memory()) - before;
  // One more item of each would be 320 MiB. Both sides' bookkeeping for a stream is a few KiB.
  assert.ok(growth < 8 * MIB + streams.length * 6000, `memory grew by ${growth} bytes`);
});

test("opening and cancelling 100,000 calls as fast as possible bounds the work and leaves no memory behind", async () => {
  let [running, most] = [0, 0];
  const { agent, client } = await lab(
    {
      counts,
      async echo(_, { signal }) {
        most = Math.max(most, ++running);
        return forEver(signal).finally(() => running--);
      },
    },
    { maxCalls: 100 },
  );
  const burst = async (rounds: number) => {
    for (const _ of range(rounds)) {
      const controller = new AbortController();
      const cancellable = client.withSignal(controller.signal).get(Lab, "main");
      const calls = range(500).map(() => cancellable.echo(null));
      controller.abort();
      await Promise.allSettled(calls);
      await until(() => agent.counts().catch(() => false));
    }
    return memory();
  };
  const before = await burst(4);
  const growth = (await burst(200)) - before;
  assert.deepEqual([running, most], [0, 100]);
  assert.ok(growth < 2 * MIB, `memory grew by ${growth} bytes`);
});

test("any mix of pulls, closes, moves and cancels keeps the order, and runs each finalizer once", async () => {
  const random = seeded(20);
  const finalized: number[] = [];
  const tracked = <T>(items: Iterable<T>) => {
    const index = finalized.push(0) - 1;
    const onClose = () => (finalized[index] = Number(finalized[index]) + 1);
    return AgentStream.of(items, { onClose }).map((item) => (random(4) ? item : tick(item)));
  };
  const rowsOf = (count: number) => tracked(range(count)).map((label) => ({ label, cells: tracked(range(random(9))) }));
  // A leaked stream or call would soon use up these limits.
  const { client, server } = await lab({ rows: (rows) => rows }, { windowItems: 4, maxStreams: 80, maxCalls: 8 });
  for (const round of range(300)) {
    const controller = new AbortController();
    const echoed = (rows: AgentStream<Row>, hop: number) =>
      client.withSignal(controller.signal).get(Lab, `${round} ${hop}`).rows(rows);
    let rows = echoed(rowsOf(random(8)), 0);
    const reads: Promise<unknown>[] = [];
    try {
      for (let label = 0; random(9); label++) {
        if (!random(6)) rows = echoed(rows, label + 1);
        if (!random(15)) setImmediate(() => controller.abort());
        const row = await rows.pull();
        if (row === END) break;
        assert.equal(row.label, label);
        const cells = row.cells.take(random(12)).collect();
        reads.push(cells.then((items) => assert.deepEqual(items, range(items.length)), cancelled));
      }
    } catch (error) {
      cancelled(error);
    }
    await Promise.all([rows.close(), ...reads]);
    await until(() => !finalized.includes(0));
  }
  assert.deepEqual([new Set(finalized), server.errors], [new Set([1]), []]);
});

test("calls wait for value credit, and keep their order", async () => {
  const seen: number[] = [];
  const { agent } = await lab(
    { ask: (text) => new Promise((resolve) => setImmediate(resolve, String(seen.push(text.length)))) },
    { maxBufferedBytes: 80_000 },
  );
  const sizes = range(50).map((index) => 5000 + index);
  await Promise.all(sizes.map((size) => agent.ask("x".repeat(size))));
  assert.deepEqual(seen, sizes);
});
