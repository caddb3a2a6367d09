// This runs against a Python server, whose URL is in the environment. The token "briefly" lasts a few seconds there.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Lab } from "./generated/index.js";
import { dial, range, until } from "./support.js";

test("a token is renewed without a failed call, and a durable call outlives it", async () => {
  let tokens = 0;
  const client = await dial(process.env.PYTHON_SERVER as string, { token: () => (++tokens > 1 ? "long" : "briefly") });
  const durable = client.durable().get(Lab, "counts").numbers(5000);
  const ordinary = client.get(Lab, "waits").numbers(1e9);
  assert.deepEqual([await durable.pull(), await ordinary.pull()], [0, 0]);
  const calls = client.get(Lab, "calls");
  await until(async () => (await calls.ask("a")) && tokens > 1);
  await calls.ask("a");
  await assert.rejects(
    async () => {
      for await (const _ of ordinary) await calls.ask("a");
    },
    { code: "UNAUTHORIZED" },
  );
  assert.deepEqual(await durable.collect(), range(5000).slice(1));
  assert.equal(tokens, 2);
});
