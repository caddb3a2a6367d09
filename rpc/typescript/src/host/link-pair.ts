import { later } from "../loop.js";
import type { Link, LinkEvents } from "../wire/link.js";

class LocalLink implements Link {
  buffered = 0;
  other: LocalLink = this;
  #events: LinkEvents | undefined;

  listen(events: LinkEvents): void {
    this.#events = events;
  }

  send(message: Uint8Array): void {
    this.buffered += message.length;
    later(() => {
      this.buffered -= message.length;
      this.other.#events?.message(message);
      this.#events?.drained();
    });
  }

  async close(): Promise<void> {
    later(() => this.other.#events?.closed("the other end was closed"));
  }
}

/** Two links that are joined in memory. */
export function linkPair(): [Link, Link] {
  const [near, far] = [new LocalLink(), new LocalLink()];
  near.other = far;
  far.other = near;
  return [near, far];
}
