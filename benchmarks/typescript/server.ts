// Serves the workloads with the library that the argument names. It prints its URL, and exits when its input ends.

import { once } from "node:events";
import type { AddressInfo } from "node:net";
import { implement, serve } from "agentstream-sdk/host";
import { newWebSocketRpcSession, RpcTarget } from "capnweb";
import { WebSocket, WebSocketServer } from "ws";
import { Bench } from "./generated/index.js";

class Ours {
  async *words(count: number) {
    for (let index = 0; index < count; index++) yield `token ${index}`;
  }

  async add(a: number, b: number) {
    return a + b;
  }
}

class Theirs extends RpcTarget {
  words(count: number): ReadableStream<string> {
    let index = 0;
    return new ReadableStream({ pull: (out) => (index < count ? out.enqueue(`token ${index++}`) : out.close()) });
  }

  async add(a: number, b: number) {
    return a + b;
  }
}

if (process.argv[2] === "capnweb") {
  // Cap'n Web looks for the class on the global object, where Node 20 has none.
  Object.assign(globalThis, { WebSocket });
  const server = new WebSocketServer({ host: "127.0.0.1", port: 0 });
  server.on("connection", (socket) => newWebSocketRpcSession(socket as never, new Theirs()));
  await once(server, "listening");
  console.log(`ws://127.0.0.1:${(server.address() as AddressInfo).port}`);
} else {
  console.log((await serve([implement(Bench, () => new Ours())], { port: 0 })).url);
}
process.stdin.resume().on("end", () => process.exit());
