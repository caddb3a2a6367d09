import { noop } from "../loop.js";
import { SUBPROTOCOL } from "./frames.js";
import type { Link, OpenLink } from "./link.js";

const DRAIN_POLL_MS = 4;

function linkOf(socket: WebSocket): Link {
  let drained = noop;
  let watching = false;
  // A browser has no event for a buffer that empties.
  const watch = () => {
    watching = socket.readyState === WebSocket.OPEN && socket.bufferedAmount > 0;
    if (watching) setTimeout(poll, DRAIN_POLL_MS);
  };
  const poll = () => {
    watch();
    drained();
  };
  return {
    get buffered() {
      return socket.bufferedAmount;
    },
    listen(events) {
      drained = events.drained;
      socket.onmessage = ({ data }) => events.message(typeof data === "string" ? data : new Uint8Array(data));
      socket.onclose = ({ code }) => events.closed(`the socket closed with code ${code}`);
    },
    send(message) {
      if (socket.readyState !== WebSocket.OPEN) return;
      socket.send(message as Uint8Array<ArrayBuffer>);
      if (!watching) watch();
    },
    // A page may not use the code 1002, and cannot drop a socket without the closing handshake.
    close: async () => socket.close(1000),
  };
}

export const openLink: OpenLink = (url, tls, signal) =>
  new Promise((resolve, reject) => {
    if (tls) throw new TypeError("the tls option works only on Node");
    const socket = new WebSocket(url, SUBPROTOCOL);
    socket.binaryType = "arraybuffer";
    const giveUp = () => socket.close();
    signal.addEventListener("abort", giveUp);
    socket.onclose = () => reject(new Error("the socket did not open; the browser's console says why"));
    socket.onopen = () => {
      signal.removeEventListener("abort", giveUp);
      resolve(linkOf(socket));
    };
  });
