// These run against the Python server of agents.py, whose URL is in the environment.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { AgentStream, type Client, type ConnectOptions, StreamClosed } from "agentstream-sdk";
import { Lab, type Row } from "./generated/index.js";
import { dial, endless, proxy, range, seeded, until, watched } from "./support.js";

const url = process.env.PYTHON_SERVER as string;

async function setUp(options?: ConnectOptions) {
  const relay = await proxy(Number(new URL(url).port));
  const [client, direct] = [await dial(relay.url, options), await dial(url)];
  const [session, id] = [randomUUID(), randomUUID()];
  const durable = (through: Client = client) => through.durable(id).get(Lab, session);
  return { relay, client, direct, session, id, durable, counts: direct.get(Lab, session).counts };
}

for (const seed of [1, 2]) {
  test(`cuts at random bytes lose, repeat and reorder nothing in a two-way call with nested streams (${seed})`, async () => {
    const { relay, durable, counts } = await setUp({ limits: { windowItems: 8 } });
    const random = seeded(seed);
    // The handshake and the greetings take about 600 bytes.
    relay.allowance = () => 600 + random(1500);
    relay.cut();
    const cellsOf = (label: number) => range(1 + (label % 7) * 3).map((cell) => 1 + label * 100 + cell);
    const rows = AgentStream.of(range(60)).map((label) => ({ label, cells: AgentStream.of(cellsOf(label)) }));
    const reading: Promise<[number, number[]]>[] = [];
    for await (const { label, cells } of durable().rows(rows)) {
      reading.push(cells.collect().then((items) => [label, items]));
      if (random(3)) await reading.at(-1);
    }
    const expected = range(60).map((label) => [label, cellsOf(label).map((cell) => -cell)]);
    assert.deepEqual(await Promise.all(reading), expected);
    assert.equal((await counts())[0], 1);
    assert.ok(relay.connections > 10, `only ${relay.connections} connections`);
  });
}

test("an awaited call runs once, wherever the cut falls", async () => {
  const { relay, client, session, counts } = await setUp();
  const offsets = range(60).map((step) => 500 + step * 10);
  for (const offset of offsets) {
    const allowances = [offset];
    relay.allowance = () => allowances.pop() ?? Infinity;
    relay.cut();
    assert.equal(
      await client
        .durable()
        .get(Lab, session)
        .consume(AgentStream.of([1, 2, 3])),
      6,
    );
  }
  assert.equal((await counts())[0], offsets.length);
});

test("a new connection takes over while the server still believes in the old one", async () => {
  const { relay, durable } = await setUp({ limits: { windowItems: 4 } });
  const stream = durable().numbers(50);
  assert.equal(await stream.pull(), 0);
  relay.halfOpen = true;
  relay.cut();
  assert.deepEqual(await stream.collect(), range(50).slice(1));
});

test("a detached call runs on, and an attach skips on the server", async () => {
  const { client, direct, id, durable, counts } = await setUp();
  const stream = durable().numbers(5000);
  assert.equal(stream.callId, id);
  await stream.detach();
  await assert.rejects(stream.pull(), StreamClosed);
  await client.close();
  await until(async () => (await counts())[1] === 1);
  assert.deepEqual(await direct.attach(Lab, "numbers", id).skip(4997).collect(), [4997, 4998, 4999]);
  await assert.rejects(direct.attach(Lab, "ask", id), /is to Lab\.numbers, not Lab\.ask/);
  await assert.rejects(direct.attach(Lab, "numbers", "unknown").pull(), { code: "NOT_FOUND" });
  assert.deepEqual(await counts(), [1, 1]);
});

test("one id is one call, and its newest reader takes over", async () => {
  const { direct, durable, counts } = await setUp({ limits: { windowItems: 2 } });
  const older = durable().numbers(100);
  await older.pull();
  const newer = durable(direct).numbers(100);
  assert.equal(await newer.pull(), 0);
  await assert.rejects(older.collect(), { code: "CONFLICT" });
  assert.equal((await newer.collect()).length, 99);
  await assert.rejects(durable().numbers(5).pull(), { code: "CONFLICT" });
  assert.equal((await counts())[0], 1);
  const view = durable();
  view.numbers(1);
  assert.throws(() => view.numbers(1), /serves one call/);
});

test("a close or a cancel that is made with no connection still stops the work", async () => {
  for (const how of ["close", "cancel"]) {
    const { relay, client, durable, counts } = await setUp();
    const controller = new AbortController();
    const stream = durable(client.withSignal(controller.signal)).numbers(2 ** 40);
    await stream.pull();
    relay.down = true;
    relay.cut();
    if (how === "close") await stream.close();
    else controller.abort();
    relay.down = false;
    await until(async () => (await counts())[1] === 1);
  }
});

test("after reconnectForMs the call fails as disconnected, and its inputs are closed", async () => {
  const { relay, durable } = await setUp({ limits: { reconnectForMs: 100 } });
  const input = watched();
  const rows = endless((label): Row => ({ label, cells: AgentStream.of([]) }));
  const stream = durable().rows(AgentStream.of(rows, input)).withWindow(1);
  await stream.pull();
  relay.down = true;
  relay.cut();
  await assert.rejects(stream.collect(), { name: "Disconnected", message: /could not reconnect in 100 ms/ });
  await until(() => input.outcomes.length);
  assert.deepEqual(input.outcomes, ["disconnected"]);
});

test("a call that is never resumed still gives the items that had arrived", async () => {
  const { relay, client, session, durable } = await setUp({ limits: { reconnectForMs: 0, windowItems: 4 } });
  await using stream = durable().numbers(100);
  const items = [await stream.pull()];
  // The server sends an item once it is stored, and these calls are stored after it.
  for (const _ of range(5)) await client.durable().get(Lab, `${session}+`).ask("");
  relay.down = true;
  relay.cut();
  await assert.rejects(client.durable().get(Lab, session).counts(), { name: "Disconnected" });
  await assert.rejects(async () => {
    for await (const item of stream) items.push(item);
  }, /could not reconnect/);
  assert.deepEqual(items, [0, 1, 2, 3]);
});

test("a trigger runs with no reader, and a scheduled call can be cancelled", async () => {
  const { client, session, counts } = await setUp();
  const agent = client.get(Lab, session);
  assert.equal(await client.attach(Lab, "ask", await agent.ask.trigger("now")), "NOW");
  const scheduled = await agent.ask.schedule(new Date(Date.now() + 3_600_000), "later");
  await assert.rejects(client.withTimeout(20).attach(Lab, "ask", scheduled), { code: "TIMEOUT" });
  await client.cancel(scheduled);
  await assert.rejects(client.attach(Lab, "ask", scheduled), { code: "CANCELLED" });
  assert.equal((await counts())[0], 1);
  assert.equal("trigger" in agent.consume, false);
});
