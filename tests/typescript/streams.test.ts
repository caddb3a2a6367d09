import assert from "node:assert/strict";
import { test } from "node:test";
import { setImmediate as tick } from "node:timers/promises";
import { AgentStream, CommandError, END, StreamBusy, StreamClosed, StreamMoved } from "agentstream-sdk";
import { collectGarbage, endless, forEver, gate, range, until, watched } from "./support.js";

test("a producer starts at the first pull, and makes one item for each", async () => {
  let made = 0;
  await using stream = AgentStream.of(endless(() => ++made));
  await tick();
  assert.equal(made, 0);
  assert.deepEqual([await stream.pull(), await stream.pull()], [1, 2]);
  await tick();
  assert.equal(made, 2);
});

test("items that look like nothing do not end a stream", async () => {
  const items = [null, undefined, "", 0, false, new Uint8Array()];
  assert.deepEqual(
    await AgentStream.of(items)
      .map(async (item) => item)
      .collect(),
    items,
  );
});

test("a string, a byte array or a promise is not taken for a stream of items", () => {
  assert.throws(() => AgentStream.of("abc"), /pass \[value\]/);
  assert.throws(() => AgentStream.of(new Uint8Array(3)), /pass \[value\]/);
  // @ts-expect-error: it is refused by the compiler too
  assert.throws(() => AgentStream.of(Promise.resolve([1])), /needs an iterable/);
});

test("while a pull waits, another pull and a move are refused, and the first is unharmed", async () => {
  const [writer, stream] = AgentStream.channel<number>();
  const first = stream.pull();
  await assert.rejects(stream.pull(), StreamBusy);
  assert.throws(() => stream.map(String), StreamBusy);
  await writer.send(7);
  assert.equal(await first, 7);
});

test("closing rejects a waiting pull at once, and waits for the clean-up", async () => {
  const [started, cleaning] = [gate(), gate()];
  const steps: string[] = [];
  async function* producer(signal: AbortSignal) {
    try {
      started.open();
      yield await forEver(signal);
    } finally {
      await cleaning.opened;
      steps.push("finally");
    }
  }
  const stream = AgentStream.of(producer, { onClose: (outcome) => steps.push(outcome) });
  const pull = stream.pull();
  await started.opened;
  const closing = stream.close().then(() => steps.push("returned"));
  await assert.rejects(pull, StreamClosed);
  cleaning.open();
  await closing;
  await stream.close();
  assert.deepEqual(steps, ["finally", "closed", "returned"]);
  assert.throws(() => stream.take(1), StreamClosed);
});

test("the finalizer runs once with the outcome, before the reader learns of it", async () => {
  function* failing(error: Error) {
    yield 1;
    throw error;
  }
  const [ended, unstarted, failed, refused] = [watched(), watched(), watched(), watched()];
  const stream = AgentStream.of([1], ended);
  await stream.collect();
  assert.equal(await stream.pull(), END);
  await stream.close();
  await AgentStream.of(() => assert.fail("it was never pulled"), unstarted).close();
  const cause = new RangeError("oh");
  await assert.rejects(AgentStream.of(failing(cause), failed).collect(), { name: "ProducerFailed", cause });
  const refusal = new CommandError("no", "FORBIDDEN");
  await assert.rejects(AgentStream.of(AgentStream.of(failing(refusal)), refused).collect(), refusal);
  assert.deepEqual(
    [ended, unstarted, failed, refused].map(({ outcomes }) => outcomes),
    [["ended"], ["closed"], ["producer-failed"], ["invocation-failed"]],
  );
  assert.equal(stream.outcome, "ended");
});

test("a moved handle refuses everything but disposal, and the new owner gets the next item", async () => {
  const old = AgentStream.of([1, 2, 3]);
  await old.pull();
  const moved = old.map((item) => item * 10);
  await assert.rejects(old.pull(), /passed on by map\(\)/);
  await assert.rejects(old.close(), StreamMoved);
  assert.throws(() => old.skip(1), StreamMoved);
  await old[Symbol.asyncDispose]();
  assert.deepEqual(await moved.collect(), [20, 30]);
  assert.equal(await moved.take(5).pull(), END);
});

test("a finalizer that throws, or never returns, is logged and close returns", async (t) => {
  const log = t.mock.method(console, "error", () => {});
  await AgentStream.of([1], { onClose: () => assert.fail("broken") }).close();
  assert.equal(log.mock.callCount(), 1);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const entered = gate();
  const closing = AgentStream.of([1], { onClose: () => new Promise(entered.open) }).close();
  await entered.opened;
  t.mock.timers.tick(5000);
  await closing;
  assert.match(String(log.mock.calls.at(-1)?.arguments[0]), /did not finish in 5000 ms/);
});

test("a thousand aborted pulls lose and repeat nothing", async () => {
  const stream = AgentStream.of(async function* () {
    for (const item of range(500)) yield tick(item).then(tick);
  });
  const items = [];
  let aborted = 0;
  for (;;) {
    const controller = new AbortController();
    setImmediate(() => controller.abort("late"));
    const item = await stream.pull(controller).catch((reason) => reason);
    if (item === END) break;
    if (item === "late") aborted++;
    else items.push(item);
  }
  assert.deepEqual(items, range(500));
  assert.ok(aborted >= 250, `only ${aborted} pulls were aborted`);
});

test("leaving a loop closes the stream, and so does dropping its handle", async () => {
  const [left, dropped] = [watched(), watched()];
  for await (const _ of AgentStream.of([1, 2], left)) break;
  assert.deepEqual(left.outcomes, ["closed"]);
  await AgentStream.of([1, 2], dropped).map(String).pull();
  await until(() => collectGarbage().then(() => dropped.outcomes.length));
  assert.deepEqual(dropped.outcomes, ["closed"]);
});

test("streams inside items that nobody reads are closed", async () => {
  const inner = watched();
  const items = range(5).map((index) => ({ index, deep: new Map([[0, [AgentStream.of([index], inner)]]]) }));
  const [kept] = await AgentStream.of(items)
    .skip(1)
    .filter(async ({ index }) => index !== 1)
    .take(1)
    .collect();
  await until(() => inner.outcomes.length === 4);
  assert.deepEqual(await kept?.deep.get(0)?.[0]?.collect(), [2]);
  assert.deepEqual(inner.outcomes, ["closed", "closed", "closed", "closed", "ended"]);
});

test("a step that throws fails the stream and closes what is upstream", async () => {
  const upstream = watched();
  const stream = AgentStream.of([1, 2], upstream).map(() => assert.fail("bad step"));
  await assert.rejects(stream.pull(), { name: "ProducerFailed", message: /bad step/ });
  assert.deepEqual(upstream.outcomes, ["closed"]);
});

test("a filter that never passes an item can still be closed", async () => {
  for (const keep of [() => false, async () => false]) {
    const stream = AgentStream.of(endless(Number)).filter(keep);
    const pull = assert.rejects(stream.pull(), StreamClosed);
    await tick();
    await stream.close();
    await pull;
  }
});

test("a producer may close its own stream", async () => {
  const own = watched();
  const stream: AgentStream<number> = AgentStream.of(
    endless((index) => {
      if (index === 1) stream.close();
      return index;
    }),
    own,
  );
  await assert.rejects(stream.collect(), StreamClosed);
  await stream.close();
  assert.deepEqual(own.outcomes, ["closed"]);
});

test("an async step may close its own stream", async () => {
  const stream: AgentStream<void> = AgentStream.of([1]).map(() => stream.close());
  await assert.rejects(stream.pull(), StreamClosed);
});

test("merge takes turns, and the first failure closes the rest", async () => {
  assert.deepEqual(await AgentStream.merge(AgentStream.of([1, 2, 3]), AgentStream.of([10])).collect(), [1, 10, 2, 3]);
  const other = watched();
  const [writer, failing] = AgentStream.channel<number>();
  const merged = AgentStream.merge(AgentStream.of(endless(Number), other), failing);
  writer.fail(new Error("gone"));
  await assert.rejects(merged.collect(), /gone/);
  assert.deepEqual(other.outcomes, ["closed"]);
  const once = AgentStream.of([1]);
  assert.throws(() => AgentStream.merge(once, once), StreamMoved);
  assert.deepEqual(await once.collect(), [1]);
});

test("send waits for room, and rejects once the reader is gone", async () => {
  const [writer, stream] = AgentStream.channel<number>(1);
  const sent: number[] = [];
  const sends = [1, 2, 3].map((item) => writer.send(item).then(() => sent.push(item)));
  await until(() => sent.length);
  await tick();
  assert.deepEqual(sent, [1]);
  assert.equal(await stream.pull(), 1);
  await sends[1];
  const last = assert.rejects(sends[2] as Promise<unknown>, StreamClosed);
  await stream.close();
  await last;
  await assert.rejects(writer.send(4), StreamClosed);
});

test("sendNowait past the capacity fails the stream after the items that fitted", async () => {
  const [writer, stream] = AgentStream.channel<number>(2);
  writer.sendNowait(1);
  writer.sendNowait(2);
  assert.throws(() => writer.sendNowait(3), { code: "LIMIT_EXCEEDED" });
  assert.deepEqual([await stream.pull(), await stream.pull()], [1, 2]);
  await assert.rejects(stream.pull(), { name: "ProducerFailed", code: "LIMIT_EXCEEDED" });
});

test("web streams convert both ways, read nothing ahead, and pass a cancel on", async () => {
  let made = 0;
  const source = watched();
  const reader = AgentStream.of(
    endless(() => ++made),
    source,
  )
    .toReadableStream()
    .getReader();
  assert.deepEqual(await reader.read(), { done: false, value: 1 });
  await tick();
  assert.equal(made, 1);
  await reader.cancel();
  assert.deepEqual(source.outcomes, ["closed"]);

  const cancelled = gate();
  const stream = AgentStream.of(new ReadableStream({ start: (web) => web.enqueue("a"), cancel: cancelled.open }));
  assert.equal(await stream.pull(), "a");
  const pull = assert.rejects(stream.pull(), StreamClosed);
  await stream.close();
  await Promise.all([pull, cancelled.opened]);
});

test("counts must be whole numbers, and a refused one moves nothing", async () => {
  const stream = AgentStream.of([1]);
  for (const bad of [() => stream.take(-1), () => stream.skip(0.5), () => stream.withWindow(0)]) {
    assert.throws(bad, RangeError);
  }
  await assert.rejects(stream.detach(), /only a durable call/);
  assert.deepEqual(await stream.collect(), [1]);
});
