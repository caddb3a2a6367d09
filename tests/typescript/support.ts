import assert from "node:assert/strict";
import { once } from "node:events";
import { type AddressInfo, createConnection, createServer, type Socket } from "node:net";
import { afterEach, beforeEach } from "node:test";
import { setImmediate as tick } from "node:timers/promises";
import { type Client, type ConnectOptions, connect, type Outcome } from "agentstream-sdk";
import { implement, type ServeOptions, serve } from "agentstream-sdk/host";
import { Lab, type LabAgent } from "./generated/index.js";

const PATIENCE_MS = 30_000;

/** Lets the event loop run until the condition holds. */
export async function until(condition: () => unknown): Promise<void> {
  const deadline = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < deadline, `this never came true: ${condition}`);
    await tick();
  }
}

let cleanUps: (() => unknown)[] = [];
let resourcesBefore = 0;

function resources(): number {
  return process.getActiveResourcesInfo().filter((kind) => /Timeout|TCP/.test(kind)).length;
}

export function atEnd(cleanUp: () => unknown): void {
  cleanUps.unshift(cleanUp);
}

beforeEach(() => {
  resourcesBefore = resources();
});

// No test may leave a socket or a timer behind.
afterEach(async () => {
  const due = cleanUps;
  cleanUps = [];
  for (const cleanUp of due) await cleanUp();
  await until(() => resources() <= resourcesBefore);
});

export async function host(methods: Partial<LabAgent> | ((name: string) => Partial<LabAgent>), options?: ServeOptions) {
  const errors: [string, unknown][] = [];
  const make = (name: string) => (typeof methods === "function" ? methods(name) : methods) as LabAgent;
  const server = await serve([implement(Lab, make)], {
    port: 0,
    onError: (message, error) => errors.push([message, error]),
    ...options,
    limits: { shutdownGraceMs: 0, ...options?.limits },
  });
  atEnd(server.close);
  return { ...server, errors };
}

export async function dial(url: string, options?: ConnectOptions): Promise<Client> {
  const client = await connect(url, options);
  atEnd(() => client.close());
  return client;
}

/** A host with these methods, and a session on it. Both sides get the limits. */
export async function lab(methods: Parameters<typeof host>[0], limits: ServeOptions["limits"] = {}) {
  const server = await host(methods, { limits });
  const client = await dial(server.url, { limits });
  return { server, client, agent: client.get(Lab, "main") };
}

export async function forEver(signal: AbortSignal): Promise<never> {
  if (!signal.aborted) await once(signal, "abort");
  throw signal.reason;
}

export function* endless<T>(item: (index: number) => T): Generator<T> {
  for (let index = 0; ; index++) yield item(index);
}

export function range(n: number): number[] {
  return Array.from({ length: n }, (_, index) => index);
}

/** Options for `AgentStream.of` that record each run of the finalizer. */
export function watched() {
  const outcomes: Outcome[] = [];
  return { outcomes, onClose: (outcome: Outcome) => outcomes.push(outcome) };
}

export function gate() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => {
    open = resolve;
  });
  return { open, opened };
}

export function block(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

export async function collectGarbage(): Promise<void> {
  await tick();
  (gc as () => void)();
  await tick();
  (gc as () => void)();
}

export async function memory(): Promise<number> {
  await collectGarbage();
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

export function seeded(seed: number): (below: number) => number {
  let state = seed;
  return (below) => {
    state = (state * 48271) % 2147483647;
    return state % below;
  };
}

/** A TCP relay to a port on loopback, which a test can break. */
export async function proxy(port: number) {
  const sockets = new Set<Socket>();
  const relay = {
    url: "",
    connections: 0,
    /** While true, bytes vanish and nothing is reset. */
    silent: false,
    /** While true, new connections are dropped. */
    down: false,
    /** While true, the server is not told when the client's side is cut. */
    halfOpen: false,
    /** How many bytes the next connection carries before it is cut. */
    allowance: () => Infinity,
    cut() {
      for (const socket of sockets) if (!relay.halfOpen || socket.remotePort !== port) socket.destroy();
    },
  };
  const server = createServer({ noDelay: true }, (near) => {
    if (relay.down) return void near.destroy();
    relay.connections++;
    let left = relay.allowance();
    const far = createConnection({ port, host: "127.0.0.1", noDelay: true });
    for (const [from, to] of [
      [near, far],
      [far, near],
    ] as const) {
      sockets.add(from);
      from.on("error", () => {});
      from.on("close", () => {
        sockets.delete(from);
        if (!relay.silent && !relay.halfOpen) to.end();
      });
      from.on("data", (data: Buffer) => {
        if (relay.silent || left <= 0 || !to.writable) return;
        to.write(data.subarray(0, Math.min(left, data.length)));
        left -= data.length;
        if (left <= 0) to.end(() => from.destroy());
      });
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  relay.url = `ws://127.0.0.1:${(server.address() as AddressInfo).port}`;
  atEnd(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return relay;
}
