// This runs against a Python server, whose URL is in the environment. The token "briefly" lasts a few seconds there.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Lab } from "./generated/index.js";
import { dial, range } from "./support.js";

test("a renewed token keeps an ordinary stream, and without one only a durable call goes on", async () => {
  const url = process.env.PYTHON_SERVER as string;
  let tokens = 0;
  const renews = await dial(url, { token: () => (++tokens > 1 ? "long" : "briefly") });
  const kept = renews.get(Lab, "kept").numbers(5000);
  assert.equal(await kept.pull(), 0);

  // This one's first token expires later, and so tells when the other's has.
  let failing = false;
  let dials = 0;
  const token = () => {
    if (failing) throw new Error("the issuer is down");
    return ++dials > 1 ? "long" : "briefly";
  };
  const client = await dial(url, { token });
  failing = true;
  const durable = client.durable().get(Lab, "counts").numbers(5000);
  const ordinary = client.get(Lab, "waits").numbers(1e9);
  assert.deepEqual([await durable.pull(), await ordinary.pull()], [0, 0]);
  await assert.rejects(
    async () => {
      for await (const _ of ordinary);
    },
    { code: "UNAUTHORIZED" },
  );
  failing = false;
  assert.deepEqual(await durable.collect(), range(5000).slice(1));
  assert.deepEqual(await kept.collect(), range(5000).slice(1));
  assert.equal(tokens, 2);
});
