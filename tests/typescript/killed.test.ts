// This kills the Python server of agents.py, whose URL and process id are in the environment.

import assert from "node:assert/strict";
import { test } from "node:test";
import { AgentStream, Disconnected } from "agentstream-sdk";
import { Lab } from "./generated/index.js";
import { dial, endless, range, until, watched } from "./support.js";

test("kill -9 of the server is never an end, for a result stream, an input or a call", async () => {
  const client = await dial(process.env.PYTHON_SERVER as string);
  const input = watched();
  const total = client.get(Lab, "sums").consume(AgentStream.of(endless(Number), input));
  const failed = assert.rejects(total, Disconnected);
  await until(async () => (await client.get(Lab, "sums").counts())[0] === 1);
  const stream = client.get(Lab, "counts").numbers(Number.MAX_SAFE_INTEGER);
  const items = [await stream.pull()];
  process.kill(Number(process.env.PYTHON_SERVER_PID), "SIGKILL");
  await assert.rejects(async () => {
    for await (const item of stream) items.push(item);
  }, Disconnected);
  await failed;
  await until(() => input.outcomes.length);
  assert.deepEqual([items, stream.outcome, input.outcomes], [range(items.length), "disconnected", ["disconnected"]]);
});
