import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { AddressInfo } from "node:net";
import { test } from "node:test";
import { AgentStream, connect, Disconnected } from "agentstream-sdk";
import { serve } from "agentstream-sdk/host";
import { decode, encode } from "cborg";
import { WebSocket, WebSocketServer } from "ws";
import { Lab } from "./generated/index.js";
import { atEnd, block, dial, endless, forEver, gate, host, lab, proxy, until, watched } from "./support.js";

const ask = (text: string) => text.toUpperCase();

test("a cut gives the items that had arrived and then Disconnected, and a new call dials again", async () => {
  const output = watched();
  const server = await host({ ask, counts: () => [0, 0], numbers: () => AgentStream.of(endless(Number), output) });
  const relay = await proxy(server.port);
  const agent = (await dial(relay.url, { limits: { windowItems: 4 } })).get(Lab, "main");
  const stream = agent.numbers(0);
  const items = [await stream.pull()];
  for (let round = 0; round < 5; round++) await agent.counts();
  relay.cut();
  await until(() => output.outcomes.length);
  await assert.rejects(async () => {
    for await (const item of stream) items.push(item);
  }, Disconnected);
  assert.deepEqual([items, stream.outcome, output.outcomes], [[0, 1, 2, 3], "disconnected", ["disconnected"]]);
  assert.deepEqual([await agent.ask("a"), relay.connections], ["A", 2]);
});

test("when the network goes silent, both sides notice and finalizers run", async () => {
  const [input, output] = [watched(), watched()];
  const server = await host({ pipe: (values) => AgentStream.of(values, output) });
  const relay = await proxy(server.port);
  const client = await dial(relay.url, { limits: { heartbeatMs: 200 } });
  const stream = client.get(Lab, "").pipe(AgentStream.of(endless(Number), input));
  await stream.pull();
  relay.silent = true;
  await assert.rejects(stream.collect(), { name: "Disconnected", message: /no heartbeat for 400 ms/ });
  await until(() => input.outcomes.length && output.outcomes.length);
  assert.deepEqual([input.outcomes, output.outcomes], [["disconnected"], ["disconnected"]]);
});

test("heartbeats keep an idle connection up, even after the event loop was blocked", async () => {
  const { agent } = await lab({ numbers: () => endless(Number) }, { heartbeatMs: 200, windowItems: 1 });
  await using stream = agent.numbers(0);
  await stream.pull();
  block(500);
  // Time must really pass here: the test is that nothing happens.
  await new Promise((resolve) => setTimeout(resolve, 600));
  assert.equal(await stream.pull(), 1);
});

test("shutdown lets a running call finish, fails an endless one, and takes no new one", async () => {
  const [started, release] = [gate(), gate()];
  const { agent, client, server } = await lab(
    (name) => ({
      numbers: () => endless(Number),
      async ask(text, context) {
        if (name === "helper") return text;
        started.open();
        await release.opened;
        return context.client.get(Lab, "helper").ask(text);
      },
    }),
    { shutdownGraceMs: 1000 },
  );
  const stream = client.get(Lab, "other").numbers(0);
  const running = agent.ask("done");
  await Promise.all([stream.pull(), started.opened]);
  const closing = server.close();
  await assert.rejects(client.get(Lab, "helper").ask(""), { code: "UNAVAILABLE" });
  release.open();
  assert.equal(await running, "done");
  await closing;
  await assert.rejects(stream.collect(), { name: "InvocationFailed", code: "UNAVAILABLE" });
});

test("a relay whose upstream is lost fails its own reader with UNAVAILABLE", async () => {
  const upstream = await proxy((await host({ numbers: () => endless(Number) })).port);
  const far = await dial(upstream.url);
  const { agent } = await lab({ numbers: (n, context) => context.link(far).get(Lab, "").numbers(n) });
  const stream = agent.numbers(0);
  await stream.pull();
  upstream.cut();
  await assert.rejects(stream.collect(), { name: "InvocationFailed", code: "UNAVAILABLE" });
});

test("closing a client fails what is open, waits for its producers, and refuses new calls", async () => {
  const input = watched();
  const { agent, client } = await lab({ consume: (_, { signal }) => forEver(signal), counts: () => [0, 0] });
  const call = assert.rejects(agent.consume(AgentStream.of([1], input)), Disconnected);
  await agent.counts();
  await client.close();
  assert.deepEqual(input.outcomes, ["disconnected"]);
  await call;
  await assert.rejects(agent.counts(), { name: "Disconnected", message: "the client was closed" });
});

test("a token is asked for at each connection, and its principal reaches every hop", async () => {
  const server = await host(
    { ask: (text, { client, principal }) => (text ? client.get(Lab, text).ask("") : String(principal?.name)) },
    {
      auth: async (headers) => (headers.authorization?.startsWith("Bearer ") ? { name: `${headers["x-team"]}` } : null),
    },
  );
  await assert.rejects(connect(server.url), { name: "CommandError", code: "UNAUTHORIZED" });
  const relay = await proxy(server.port);
  let asked = 0;
  const client = await dial(relay.url, { token: async () => `t${++asked}`, headers: { "X-Team": "blue" } });
  assert.equal(await client.get(Lab, "a").ask("b"), "blue");
  relay.cut();
  await until(() =>
    client
      .get(Lab, "a")
      .ask("")
      .catch(() => false),
  );
  assert.equal(asked, 2);
});

test("a web page from elsewhere may connect only if its origin is listed", async () => {
  const server = await host({}, { origins: ["HTTPS://App.example/"] });
  const status = async (origin: string, protocol = "agentstream.v1") => {
    const socket = new WebSocket(server.url, protocol, { origin });
    const answer = await once(socket, "open").then(() => "open", String);
    socket.terminate();
    return answer.replace(/\D+(?=\d)/, "");
  };
  const origins = ["https://app.example", "http://localhost:5173", "https://localhost.example", "null"];
  assert.deepEqual(await Promise.all(origins.map((origin) => status(origin))), ["open", "open", "403", "403"]);
  assert.equal(await status("http://localhost", "chat"), "400");
});

test("TLS is verified, against the authority that the client is given", async () => {
  const pem = readFileSync(process.env.CERTIFICATE as string);
  const server = await host({ ask }, { tls: { cert: pem, key: pem } });
  await assert.rejects(connect(server.url), { name: "Disconnected", message: /self.signed/ });
  assert.equal(await (await dial(server.url, { tls: { ca: pem } })).get(Lab, "").ask("a"), "A");
});

/** A server of durable calls that greets with `store()`, and does `act` with each CALL. Gives the CALLs it got. */
async function scripted(store: () => string, act: (socket: WebSocket) => void) {
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  atEnd(() => server.close());
  await once(server, "listening");
  const calls: unknown[] = [];
  server.on("connection", (socket) =>
    socket.on("message", (message: Buffer) => {
      for (const frame of decode(message)) {
        if (frame[0] === 0) socket.send(encode([[0, 1, { features: ["durable"], connection: "c", store: store() }]]));
        if (frame[0] === 1 && calls.push(frame)) act(socket);
      }
    }),
  );
  const client = await dial(`ws://127.0.0.1:${(server.address() as AddressInfo).port}`);
  return { calls, agent: client.durable().get(Lab, "") };
}

test("a durable call that was not accepted is sent again, but only to the same store", async () => {
  const stores = ["new", "old", "old"];
  const { agent, calls } = await scripted(
    () => stores.pop() as string,
    (socket) => socket.terminate(),
  );
  await assert.rejects(agent.ask(""), { name: "Disconnected", message: /another store/ });
  assert.deepEqual(calls, [calls[0], calls[0]]);
});

test("a durable call is not resumed after a protocol error that either side saw", async () => {
  for (const frame of [[99], [12, 0, [2, "BAD_REQUEST", "your mistake"]]]) {
    const { agent, calls } = await scripted(String, (socket) => socket.send(encode([frame]), () => socket.close()));
    await assert.rejects(agent.ask(""), { name: "Disconnected", message: /unknown type|your mistake/ });
    assert.equal(calls.length, 1);
  }
});

test("a wrong set-up gets one clear message", async () => {
  const server = await host({});
  await assert.rejects(serve([], { port: server.port }), /cannot serve: .*address already in use/);
  await assert.rejects(serve([], { host: "0.0.0.0", port: -1 }), /Give auth, or allowAnonymous/);
  await assert.rejects(connect(`127.0.0.1:${server.port}`), /must start with ws:\/\/ or wss:\/\//);
  await assert.rejects(
    connect(server.url, { limits: { windowItems: 0 } }),
    /limits\.windowItems must be a whole number/,
  );
  await assert.rejects(connect(server.url, { limits: { window_items: 1 } as never }), /does not exist/);
  await dial(` ${server.url.toUpperCase()}/\r\n`);
  await server.close();
  const message = `cannot connect to ${server.url}: connect ECONNREFUSED 127.0.0.1:${server.port}`;
  await assert.rejects(connect(server.url.replace("//", "//user:secret@")), { name: "Disconnected", message });
});
