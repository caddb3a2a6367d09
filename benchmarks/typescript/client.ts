// Arguments: the library, the word to expect, and the server's URL. It answers each "WORKLOAD SECONDS" with a figure.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { connect } from "agentstream-sdk";
import { newWebSocketRpcSession } from "capnweb";
import { WebSocket } from "ws";
import { Source } from "./generated/index.js";

interface Remote {
  strings(count: number): AsyncIterable<string> | Promise<AsyncIterable<string>>;
  add(a: number, b: number): Promise<number>;
}

const [library, word, url] = process.argv.slice(2) as [string, string, string];

function capnweb(): Remote {
  // Cap'n Web looks for the class on the global object, where Node 20 has none.
  Object.assign(globalThis, { WebSocket });
  return newWebSocketRpcSession(new WebSocket(url) as never) as never;
}

const remote: Remote = library === "capnweb" ? capnweb() : (await connect(url)).get(Source);
let perSecond = 20_000;

/** Items a second, over one stream whose length would fill the time at the last rate. */
async function strings(seconds: number): Promise<number> {
  const count = Math.ceil(perSecond * seconds);
  const start = performance.now();
  let [seen, last] = [0, ""];
  for await (last of await remote.strings(count)) seen++;
  perSecond = (count / (performance.now() - start)) * 1000;
  assert.deepEqual([seen, last], [count, word]);
  return perSecond;
}

/** The median, in microseconds. */
async function latency(seconds: number): Promise<number> {
  const times = [];
  for (const until = performance.now() + seconds * 1000; performance.now() < until; ) {
    const start = performance.now();
    const sum = await remote.add(1, 2);
    times.push(performance.now() - start);
    assert.equal(sum, 3);
  }
  return (times.sort((a, b) => a - b)[times.length >> 1] as number) * 1000;
}

const warm = new Set<unknown>();
for await (const line of createInterface(process.stdin)) {
  const [name, seconds] = line.split(" ");
  const workload = name === "strings" ? strings : latency;
  // Both libraries need a while under the JIT compiler to reach their speed.
  for (let round = 0; round < 2 && !warm.has(workload); round++) await workload(Number(seconds) / 2);
  warm.add(workload);
  console.log(await workload(Number(seconds)));
}
process.exit();
