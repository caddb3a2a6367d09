// Connects with the library that the first argument names. For each line "WORKLOAD COUNT" it prints one measurement.

import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { connect } from "agentstream-sdk";
import { newWebSocketRpcSession } from "capnweb";
import { WebSocket } from "ws";
import { Bench } from "./generated/index.js";

interface Remote {
  words(count: number): AsyncIterable<string> | Promise<AsyncIterable<string>>;
  add(a: number, b: number): Promise<number>;
}

const [library, url] = process.argv.slice(2) as [string, string];

function capnweb(): Remote {
  // Cap'n Web looks for the class on the global object, where Node 20 has none.
  Object.assign(globalThis, { WebSocket });
  return newWebSocketRpcSession(new WebSocket(url) as never) as never;
}

const remote: Remote = library === "capnweb" ? capnweb() : (await connect(url)).get(Bench);

/** Items a second. */
async function strings(count: number): Promise<number> {
  const start = performance.now();
  let [seen, last] = [0, ""];
  for await (last of await remote.words(count)) seen++;
  const seconds = (performance.now() - start) / 1000;
  assert.deepEqual([seen, last], [count, `token ${count - 1}`]);
  return count / seconds;
}

/** The median, in microseconds. */
async function latency(count: number): Promise<number> {
  const times = new Float64Array(count);
  for (let index = 0; index < count; index++) {
    const start = performance.now();
    const sum = await remote.add(index, 1);
    times[index] = performance.now() - start;
    assert.equal(sum, index + 1);
  }
  return (times.sort()[count >> 1] as number) * 1000;
}

for await (const line of createInterface(process.stdin)) {
  const [workload, count] = line.split(" ");
  console.log(await (workload === "strings" ? strings : latency)(Number(count)));
}
process.exit();
