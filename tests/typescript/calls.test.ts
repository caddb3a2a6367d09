import assert from "node:assert/strict";
import { test } from "node:test";
import {
  AgentStream,
  CommandError,
  define,
  END,
  InvalidValue,
  type JsonValue,
  type Result,
  StreamMoved,
} from "agentstream-sdk";
import { implement, serve } from "agentstream-sdk/host";
import { Keyed, Lab, type Row } from "./generated/index.js";
import { atEnd, dial, endless, forEver, gate, host, lab, range, until, watched } from "./support.js";

const ask = (text: string) => text.toUpperCase();
const echo = (value: JsonValue) => value;
const counts = (): [number, number] => [0, 0];

test("breaking out of a loop frees the session, after the producer's clean-up", async () => {
  const steps: string[] = [];
  const { agent } = await lab({
    async *numbers(_, { signal }) {
      try {
        yield 1;
        await forEver(signal);
      } finally {
        await new Promise(setImmediate);
        steps.push("cleaned");
      }
    },
    ask: () => steps.join(),
  });
  for await (const _ of agent.numbers(0)) break;
  assert.equal(await agent.ask(""), "cleaned");
});

test("each item is as it was when yielded", async () => {
  const { agent } = await lab({
    async *documents() {
      const list: number[] = [];
      while (list.push(list.length) <= 3) yield list;
    },
    *blobs(size) {
      const blob = new Uint8Array(size);
      for (const index of range(3)) yield blob.fill(index);
    },
  });
  assert.deepEqual(await agent.documents().collect(), [[0], [0, 1], [0, 1, 2]]);
  for (const size of [1, 20_000, 200_000]) {
    const expected = range(3).map((index) => new Uint8Array(size).fill(index));
    assert.deepEqual(await agent.blobs(size).collect(), expected);
  }
});

test("a method that returns early has the caller's endless producer closed", async () => {
  const input = watched();
  const { agent } = await lab({ consume: async (values) => (await values.pull()) as number });
  assert.equal(await agent.consume(AgentStream.of(endless(Number), input)), 0);
  await until(() => input.outcomes.length);
  assert.deepEqual(input.outcomes, ["closed"]);
});

test("when the caller's producer throws, the agent learns only its name, and the caller gets it as the cause", async () => {
  let seen: unknown;
  const { agent } = await lab({
    consume: (values) =>
      values.collect().then(Number, (error) => {
        seen = error;
        throw error;
      }),
  });
  const cause = new RangeError("secret");
  const failing = AgentStream.of<number>(() => {
    throw cause;
  });
  await assert.rejects(agent.consume(failing), { name: "InvocationFailed", cause });
  assert.match(String(seen), /^ProducerFailed: .*RangeError$/);
});

test("of an unexpected error the caller gets the name and an id that finds it in the log", async () => {
  const thrown = new TypeError("secret");
  const methods = { ask: () => Promise.reject(thrown) };
  const { agent, server } = await lab(methods);
  const error = await agent.ask("").catch((failure) => failure);
  const id = /^Lab\(name="main"\)\.ask threw TypeError \(error id (\w+)\)$/.exec(error.message)?.[1] as string;
  assert.deepEqual(server.errors, [[`agentstream: Lab(name="main").ask failed (error id ${id})`, thrown]]);
  const debugging = await dial((await host(methods, { debug: true })).url);
  await assert.rejects(debugging.get(Lab, "").ask(""), /TypeError: secret/);
});

test("a bad value names its path, and moves nothing", async () => {
  const { agent, client } = await lab({ echo, ask: () => 7 as never });
  await assert.rejects(agent.echo({ a: [1, Number.NaN] }), { message: 'echo.value["a"][1]: JSON cannot hold NaN' });
  await assert.rejects(agent.echo(new Date() as never), { message: "echo.value: expected json, got Date" });
  await assert.rejects(agent.ask("a"), /ask: expected str, got number/);
  assert.throws(() => agent.numbers(2 ** 53), /numbers\.n: 9007199254740992 is outside what a number holds/);
  assert.throws(() => agent.numbers(1.5), InvalidValue);
  // @ts-expect-error: the identity is missing
  assert.throws(() => client.get(Lab), /Lab\.name: missing required argument/);
  const values = AgentStream.of([1]);
  // @ts-expect-error: one argument too many
  await assert.rejects(agent.consume(values, 2), /takes 1 arguments, got 2/);
  assert.deepEqual(await values.collect(), [1]);
  await values.close();
  const cyclic: JsonValue[] = [];
  cyclic.push(cyclic);
  await assert.rejects(agent.echo(cyclic), { code: "LIMIT_EXCEEDED", message: /max_depth/ });
  const odd = JSON.parse('{"__proto__": {"constructor": 1}}');
  assert.deepEqual(await agent.echo(odd), odd);
});

test("values at each edge of an encoding's width come back unchanged, alone and in batches", async () => {
  const edges = [0, 23, 24, 255, 256, 65535, 65536, 2 ** 32 - 1, 2 ** 32, 2 ** 53 - 1];
  const texts = ["\x7f", "\x80", "\u07ff", "\u0800", "\ud7ff", "\ue000", "\u{1F30A}"];
  const values: JsonValue[] = [
    ...edges.flatMap((edge) => [edge, -edge, Math.max(-edge - 1, Number.MIN_SAFE_INTEGER), edge + 0.5]),
    ...edges.slice(0, 7).flatMap((size) => [range(size), ...texts.map((text) => text.repeat(size))]),
  ];
  const { agent } = await lab({ echo, documents: () => values });
  assert.deepEqual(await agent.documents().collect(), values);
  assert.deepEqual(await Promise.all(values.map((value) => agent.echo(value))), values);
  await assert.rejects(agent.echo(`${"x".repeat(99)}\udc00`), /echo\.value: .*lone surrogate/);
  // It would take a terabyte.
  await assert.rejects(agent.echo(Array(999_999).fill("x".repeat(1 << 20))), /max_value_bytes/);
});

test("each limit on a value holds at its bound, refuses one past it, and leaves the connection open", async () => {
  const limits = { maxDepth: 4, maxElements: 10, maxValueBytes: 200_000 };
  const strict = await dial((await host({ echo }, { limits })).url);
  const careful = await dial((await host({ echo })).url, { limits });
  // The map of arguments is one level, one element and 12 bytes with the text's head.
  const bounds: [JsonValue, JsonValue, string][] = [
    [[[[1]]], [[[[1]]]], "max_depth"],
    [range(9), range(10), "max_elements"],
    ["x".repeat(199_988), "x".repeat(199_989), "max_value_bytes"],
  ];
  for (const client of [strict, careful]) {
    for (const [fits, past, name] of bounds) {
      await assert.rejects(client.get(Lab, "").echo(past), { code: "LIMIT_EXCEEDED", message: new RegExp(name) });
      assert.deepEqual(await client.get(Lab, "").echo(fits), fits);
    }
  }
});

test("an item whose getter throws fails only its own stream", async () => {
  const item = Object.defineProperty({}, "a", { enumerable: true, get: () => assert.fail("no") });
  const { agent } = await lab({ ask, documents: () => [item] });
  await assert.rejects(agent.documents().pull(), { name: "ProducerFailed" });
  assert.equal(await agent.ask("a"), "A");
});

test("a lazy call takes its streams when it is made, and closes them if it never runs", async () => {
  const input = watched();
  const { agent } = await lab({ pipe: () => assert.fail("it was never pulled") });
  const values = AgentStream.of([1], input);
  const output = agent.pipe(values);
  await assert.rejects(values.pull(), StreamMoved);
  await output.close();
  assert.deepEqual(input.outcomes, ["closed"]);
});

test("closing a stream closes the streams in its unread items, and not those delivered", async () => {
  const inner = watched();
  let made = 0;
  const { agent } = await lab({
    rows: () => endless((label) => ({ label: made++, cells: AgentStream.of([label], inner) })),
  });
  const rows = agent.rows(AgentStream.of<Row>([]));
  const first = (await rows.pull()) as Row;
  await until(() => made > 20);
  await rows.close();
  await until(() => inner.outcomes.length === made - 1);
  assert.deepEqual(await first.cells.collect(), [0]);
});

test("a call that is cancelled while it queues never runs, and its input is closed", async () => {
  const [input, release] = [watched(), gate()];
  const { agent, client, server } = await lab({ counts, ask: () => release.opened.then(() => "done") });
  const holder = agent.ask("");
  const controller = new AbortController();
  const queued = client
    .withSignal(controller.signal)
    .get(Lab, "main")
    .consume(AgentStream.of([1], input));
  await agent.counts();
  controller.abort("enough");
  await assert.rejects(queued, { name: "InvocationFailed", code: "CANCELLED", cause: "enough" });
  await agent.counts();
  release.open();
  assert.deepEqual([await holder, await agent.ask("")], ["done", "done"]);
  assert.deepEqual([input.outcomes, server.errors], [["invocation-failed"], []]);
  await assert.rejects(client.withSignal(controller.signal).get(Lab, "main").ask(""), { code: "CANCELLED" });
});

test("feeding a session its own stream is a conflict, whether or not that stream has begun", async () => {
  const { agent } = await lab({ numbers: () => endless(Number), pipe: (values) => values });
  await assert.rejects(agent.pipe(agent.numbers(0).map(Number)).pull(), { code: "CONFLICT" });
  const begun = agent.numbers(0);
  await begun.pull();
  await assert.rejects(agent.pipe(begun).pull(), { code: "CONFLICT" });
  assert.deepEqual(await agent.numbers(0).take(2).collect(), [0, 1]);
});

test("a call to a session that this client's idle stream holds is warned of", async (t) => {
  const warn = t.mock.method(console, "warn", () => {});
  const { agent, client } = await lab({ ask, counts, numbers: () => endless(Number) });
  const stream = agent.numbers(0);
  await stream.pull();
  await Promise.all([agent.counts(), client.get(Lab, "other").ask("")]);
  assert.equal(warn.mock.callCount(), 0);
  const waiting = agent.ask("a");
  assert.match(String(warn.mock.calls[0]?.arguments[0]), /Lab\.ask must wait .* numbers/);
  await stream.close();
  assert.deepEqual([await waiting, await agent.ask("b"), warn.mock.callCount()], ["A", "B", 1]);
});

test("a cycle of calls is a conflict, and two crossed chains time out naming the holder", async () => {
  const both = gate();
  let arrived = 0;
  const { client } = await lab(
    {
      async ask(path, context) {
        if (path.startsWith("!") && ++arrived === 2) both.open();
        if (path.startsWith("!")) await both.opened;
        const [next, ...rest] = path.replace("!", "");
        return next ? context.client.get(Lab, next).ask(rest.join("")) : context.session;
      },
    },
    { queueTimeoutMs: 50 },
  );
  assert.equal(await client.get(Lab, "a").ask("bc"), 'Lab(name="c")');
  await assert.rejects(client.get(Lab, "a").ask("ba"), { name: "CommandError", code: "CONFLICT" });
  const crossed = Promise.all([client.get(Lab, "a").ask("!b"), client.get(Lab, "b").ask("!a")]);
  await assert.rejects(crossed, { code: "TIMEOUT", message: /Lab\(name="."\) is held by ask/ });
});

test("a turn that nobody reads is failed once another call waits", async () => {
  const { agent, server } = await lab({ ask, numbers: () => endless(Number) }, { stallTimeoutMs: 30, windowItems: 4 });
  const stalled = agent.numbers(0);
  await stalled.pull();
  assert.equal(await (await dial(server.url)).get(Lab, "main").ask("a"), "A");
  await assert.rejects(stalled.collect(), { name: "InvocationFailed", code: "TIMEOUT" });
});

test("a cancel, a deadline and a refusal travel along a chain of calls", async () => {
  const deepest: [Date | undefined, AbortSignal][] = [];
  const { client } = await lab((name) => ({
    ask(text, { client, deadline, signal }) {
      if (name === "a") return client.get(Lab, "b").ask(text);
      if (text === "refuse") throw new CommandError("not you", "FORBIDDEN");
      deepest.push([deadline, signal]);
      return forEver(signal);
    },
  }));
  await assert.rejects(client.get(Lab, "a").ask("refuse"), new CommandError("not you", "FORBIDDEN"));
  const controller = new AbortController();
  const call = client.withTimeout(3_600_000).withSignal(controller.signal).get(Lab, "a").ask("");
  await until(() => deepest.length);
  assert.ok(Math.abs(Number(deepest[0]?.[0]) - Date.now() - 3_600_000) < 60_000);
  controller.abort();
  await assert.rejects(call, { code: "CANCELLED" });
  await until(() => deepest[0]?.[1].aborted);
  await assert.rejects(client.withTimeout(20).get(Lab, "a").ask(""), { code: "TIMEOUT" });
});

test("a timeout of more than 24 days does not fire at once", async () => {
  const { client } = await lab({ ask: (text) => new Promise((resolve) => setTimeout(resolve, 20, text)) });
  assert.equal(
    await client
      .withTimeout(2 ** 40)
      .get(Lab, "")
      .ask("late"),
    "late",
  );
});

test("a method that ignores its signal loses its turn after the grace period", async (t) => {
  const log = t.mock.method(console, "error", () => {});
  let stuck: AbortSignal | undefined;
  const { agent, client } = await lab({
    ask(text, { signal }) {
      stuck ??= signal;
      return text || new Promise(() => {});
    },
  });
  const controller = new AbortController();
  const call = assert.rejects(client.withSignal(controller.signal).get(Lab, "main").ask(""));
  await until(() => stuck);
  t.mock.timers.enable({ apis: ["setTimeout"] });
  controller.abort();
  await until(() => stuck?.aborted);
  t.mock.timers.tick(5000);
  t.mock.timers.reset();
  assert.deepEqual([await call, await agent.ask("free")], [undefined, "free"]);
  assert.match(String(log.mock.calls.at(-1)?.arguments[0]), /ask did not stop/);
});

test("a newer peer's extra field is ignored, and its stream is closed", async () => {
  const extra = watched();
  const manifest = structuredClone(Lab.manifest);
  const row = manifest.types.find(({ name }) => name === "Row");
  assert.equal(row?.kind, "record");
  row.fields.push({ name: "more", type: { kind: "stream", item: { kind: "int" } }, doc: "", presence: "required" });
  const { client } = await lab({ rows: (rows) => rows });
  const rows = AgentStream.of([{ label: 1, cells: AgentStream.of([2]), more: AgentStream.of([3], extra) }]);
  const output = client.get(define(manifest, "Lab"), "main").rows?.(rows) as AgentStream<unknown>;
  await assert.rejects(output.pull(), { name: "ProducerFailed", message: "rows[0].more: missing required field" });
  await until(() => extra.outcomes.length);
  assert.deepEqual(extra.outcomes, ["closed"]);
});

test("metadata reaches the method, and a host describes only what it serves", async () => {
  const { client } = await lab({ ask: (_, { metadata }) => JSON.stringify(metadata) });
  assert.equal(
    await client.withMetadata({ a: "1" }).withMetadata({ b: "2" }).get(Lab, "").ask(""),
    '{"a":"1","b":"2"}',
  );
  assert.throws(() => client.withMetadata({ a: "x".repeat(16384) }), { code: "LIMIT_EXCEEDED" });
  const { agents, types } = await client.manifest();
  assert.deepEqual([agents.map(({ name }) => name), types.map(({ name }) => name)], [["Lab"], ["Row"]]);
  await assert.rejects(client.get(Keyed, {}).session(), { code: "NOT_FOUND", message: /There are: Lab/ });
  await assert.rejects(client.durable().get(Lab, "").ask(""), /takes no durable calls/);
});

test("a session has the name that the Python server gives it", async () => {
  const server = await serve([implement(Keyed, () => ({ session: ({ session }) => session }))], { port: 0 });
  atEnd(server.close);
  const client = await dial(server.url);
  const names = await Promise.all([
    client.get(Keyed, { numbers: [], table: new Map() }).session(),
    client.get(Keyed, { numbers: [], table: new Map(), tags: new Set("ba"), amounts: ["15e-1"] }, 0).session(),
    client
      .get(
        Keyed,
        {
          text: 'é"\n\u0001\u2028',
          numbers: [1, -0, 1e16, 2.5e-7, 0.0001, 1e100, Number.NaN, -Infinity],
          tags: new Set(["\u{1F30A}", "\uFFFD"]),
          points: new Set([
            { x: 2, y: 0 },
            { x: 10, y: 1 },
          ]),
          moment: "2026-03-01T00:30:00.25+01:00",
          amounts: ["-0.00", "100", "012.50E+3"],
          span: 5n,
          blob: Uint8Array.of(1, 171),
          id: "ABCDEF00-0000-0000-0000-000000000000",
          either: { tag: "Point", value: { x: 1 } },
          table: new Map<number, Result<boolean, string>>([
            [10, { ok: true, value: true }],
            [9, { ok: false, error: "no" }],
          ]),
          extra: { b: [1, 1.5, null], a: {} },
        },
        3,
      )
      .session(),
  ]);
  assert.deepEqual(names, JSON.parse(process.env.SESSION_NAMES as string));
  const twice = new Set([{ x: 1 }, { x: 1 }]);
  assert.throws(() => client.get(Keyed, { points: twice }), /Keyed\.key\.points\[1\]: the element repeats/);
});

test("idle sessions past the limit are disposed of, and a factory that failed is tried again", async () => {
  const steps: string[] = [];
  const factory = async (name: string) => {
    if (steps.push(`+${name}`) === 1) throw new CommandError("not yet", "UNAVAILABLE");
    return { ask, [Symbol.asyncDispose]: async () => steps.push(`-${name}`) } as never;
  };
  const { client, server } = await lab(factory as never, { maxIdleSessions: 2 });
  await assert.rejects(client.get(Lab, "a").ask(""), /not yet/);
  for (const name of "abac") await client.get(Lab, name).ask("");
  await server.close();
  assert.deepEqual(steps, ["+a", "+a", "+b", "+c", "-b", "-a", "-c"]);
});

test("streams and calls are counted against their limits only while they are open", async () => {
  const limits = { maxCalls: 3, maxStreams: 3 };
  const { agent } = await lab({ swap: (blobs) => blobs, ask }, limits);
  const open = () => agent.swap(AgentStream.of(endless(() => Uint8Array.of(1))));
  for (const _ of range(20)) {
    const streams = range(3).map(open);
    for (const stream of streams) assert.notEqual(await stream.pull(), END);
    await assert.rejects(open().pull(), { code: "LIMIT_EXCEEDED", message: /max_calls/ });
    for (const stream of streams) await stream.close();
    await until(() => agent.ask("a").catch(() => false));
  }
});
