import type { Limits } from "../limits.js";
import { later } from "../loop.js";
import type { Source } from "../streams/source.js";

/**
 * The bytes that one connection's streams have been granted, and whose items are not yet taken.
 *
 * Half of the limit may go to reading ahead. The rest is kept for pulls that wait, so stalled streams cannot stop
 * one that is being read.
 */
export class Budget {
  readonly #limits: Limits;
  readonly #waiting = new Map<Source, number>();
  #reserved = 0;
  #waking = false;
  /** How many streams hold credit. */
  readers = 0;

  constructor(limits: Limits) {
    this.#limits = limits;
  }

  /** One stream's window. The nth reader gets an eighth of an nth, and those add up to about 1 for 16,384 readers. */
  get share(): number {
    return Math.min(this.#limits.windowBytes, Math.ceil(this.#limits.maxBufferedBytes / (16 * (this.readers || 1))));
  }

  /** Reserves as much of `bytes` as there is room for, to read ahead. */
  reserveAhead(bytes: number): number {
    const granted = Math.max(0, Math.min(bytes, Math.floor(this.#limits.maxBufferedBytes / 2) - this.#reserved));
    this.#reserved += granted;
    return granted;
  }

  /** Reserves all of `bytes` for a pull that waits. If it cannot, it wakes `reader` when there is room. */
  reserveNow(bytes: number, reader: Source): boolean {
    if (!this.#fits(bytes)) {
      this.#waiting.set(reader, bytes);
      return false;
    }
    this.#waiting.delete(reader);
    this.#reserved += bytes;
    return true;
  }

  release(bytes: number, reader: Source): void {
    this.#reserved -= bytes;
    this.#waiting.delete(reader);
    if (this.#waking || !this.#waiting.size) return;
    this.#waking = true;
    later(() => {
      this.#waking = false;
      for (const [next, wanted] of this.#waiting) {
        if (!this.#fits(wanted)) break;
        this.#waiting.delete(next);
        next.wake();
      }
    });
  }

  // An item that is larger than the kept half must still arrive, so it may overdraw the budget, alone.
  #fits(bytes: number): boolean {
    const limit = this.#limits.maxBufferedBytes;
    return this.#reserved + bytes <= limit || this.#reserved <= limit / 2;
  }
}
