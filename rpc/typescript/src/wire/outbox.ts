// The one writer of a connection.
//
// Frames leave in the order in which they are given, so none can pass the frame that introduces its stream. Control
// frames are still never far behind: bulk data is made by jobs, and jobs run only while the socket keeps up.

import { later } from "../loop.js";
import { encodeMessage, type Frame, type Payload, PIECE, weigh } from "./frames.js";
import type { Link } from "./link.js";

const MESSAGE_BYTES = 256 << 10;
const CONGESTED_BYTES = 512 << 10;
const PIECE_BYTES = 96 << 10;
/** Async producers that run together share one slice of time, so more of them at once would mean smaller batches. */
const JOBS_PER_TICK = 16;
const TRICKLE_JOBS = 4;
const TRICKLE_MS = 20;

/** Something that sends data when it gets its turn, and asks for another turn if it has more. */
export interface Job {
  resume(): void;
}

/** Holds items back until the next message leaves. */
export interface Batcher {
  seal(): void;
}

interface WaitingValue {
  payload: Uint8Array;
  frame(payload: Payload): Frame;
}

export class Outbox {
  readonly #link: Link;
  readonly #heldLimit: number;
  #frames: Frame[] = [];
  #weight = 0;
  readonly #batchers = new Set<Batcher>();
  readonly #ready = new Set<Job>();
  /** Streams whose next item may well have to wait for credit. They go on only while few such items are held. */
  readonly #risky = new Set<Job>();
  readonly #values = new Map<number, WaitingValue>();
  readonly #transfers = new Map<number, Job>();
  #valueBytes = 0;
  #valueLimit = 0;
  #held = 0;
  #turns = 0;
  #scheduled = false;
  #trickling = false;
  #closed = false;
  /** When the last message left, by `performance.now()`. */
  sentAt = 0;

  constructor(link: Link, heldLimit: number) {
    this.#link = link;
    this.#heldLimit = heldLimit;
  }

  /** Sends the frame with the next message. */
  send(frame: Frame): void {
    if (this.#closed) return;
    const weight = weigh(frame);
    if (this.#weight + weight > MESSAGE_BYTES) this.#write();
    this.#frames.push(frame);
    this.#weight += weight;
    this.schedule();
  }

  /** Sends a frame with its payload, in pieces if that is large. Returns whether `done` is still to come. */
  sendPayload(id: number, payload: Uint8Array, frame: WaitingValue["frame"], done?: () => void): boolean {
    const whole = payload.length <= PIECE_BYTES;
    this.send(frame(whole ? payload : payload.length));
    if (whole) return false;
    let offset = 0;
    const transfer = {
      resume: () => {
        this.send([PIECE, id, payload.subarray(offset, offset + PIECE_BYTES)]);
        offset += PIECE_BYTES;
        if (offset < payload.length) return this.requeue(transfer);
        this.#transfers.delete(id);
        done?.();
      },
    };
    this.#transfers.set(id, transfer);
    this.requeue(transfer);
    return true;
  }

  /** Sends a CALL or a RESULT once there is value credit. `frame` is called only then. */
  sendValue(id: number, payload: Uint8Array, frame: WaitingValue["frame"]): void {
    this.#values.set(id, { payload, frame });
    this.#sendValues();
  }

  allow(total: number): void {
    this.#valueLimit = Math.max(this.#valueLimit, total);
    this.#sendValues();
  }

  #sendValues(): void {
    for (const [id, { payload, frame }] of this.#values) {
      if (this.#valueBytes >= this.#valueLimit || this.#congested) return;
      this.#values.delete(id);
      this.#valueBytes += payload.length;
      this.sendPayload(id, payload, frame);
    }
  }

  /** Sends no more of the payload under `id`. Returns true if not even its frame had left. */
  withdraw(id: number): boolean {
    this.#ready.delete(this.#transfers.get(id) as Job);
    this.#transfers.delete(id);
    return this.#values.delete(id);
  }

  /** Whether pieces of the payload under `id` are still to be sent. */
  transferring(id: number): boolean {
    return this.#transfers.has(id);
  }

  /** Whether a payload has yet to leave whole. */
  get busy(): boolean {
    return this.#transfers.size > 0 || this.#link.buffered > 0;
  }

  batching(batcher: Batcher): void {
    this.#batchers.add(batcher);
    this.schedule();
  }

  /** Counts the bytes of items that are made and wait for credit. */
  hold(bytes: number): void {
    this.#held += bytes;
    if (bytes < 0 && this.#risky.size) this.schedule();
  }

  /** Gives the job a turn, at once if no other waits. */
  admit(job: Job, risky: boolean): void {
    this.schedule();
    const queued = this.#ready.size > 0 || (risky && (this.#risky.size > 0 || this.#held > this.#heldLimit));
    if (queued || this.#congested || this.#turns >= JOBS_PER_TICK) {
      (risky ? this.#risky : this.#ready).add(job);
    } else {
      this.#turns++;
      job.resume();
    }
  }

  /** Gives the job another turn, after the others and after the socket has been read. */
  requeue(job: Job): void {
    this.#ready.add(job);
    this.schedule();
  }

  get #congested(): boolean {
    return this.#weight + this.#link.buffered > CONGESTED_BYTES;
  }

  readonly drained = (): void => {
    if (this.#ready.size || this.#risky.size || this.#values.size) this.schedule();
  };

  /** The readers of the held items may never pull again, so other streams are slowed and not stopped. */
  readonly #trickle = (): void => {
    this.#trickling = false;
    this.#run(this.#risky, TRICKLE_JOBS);
    this.drained();
  };

  schedule(): void {
    if (this.#scheduled || this.#closed) return;
    this.#scheduled = true;
    later(this.#tick);
  }

  readonly #tick = (): void => {
    this.flush();
    this.#scheduled = false;
    this.#turns = 0;
    if (this.#closed) return;
    this.#sendValues();
    const mayStart = this.#held <= this.#heldLimit;
    this.#run(this.#ready, JOBS_PER_TICK);
    if (mayStart) this.#run(this.#risky, JOBS_PER_TICK);
    else if (this.#risky.size && !this.#trickling) {
      this.#trickling = true;
      setTimeout(this.#trickle, TRICKLE_MS);
    }
    if (!this.#congested && (this.#ready.size || (mayStart && this.#risky.size))) this.schedule();
  };

  #run(jobs: Set<Job>, most: number): void {
    let left = Math.min(jobs.size, most);
    for (const job of jobs) {
      if (left-- === 0 || this.#congested) return;
      jobs.delete(job);
      job.resume();
    }
  }

  /** Sends all that is ready, now. */
  flush(): void {
    for (const batcher of this.#batchers) batcher.seal();
    this.#batchers.clear();
    this.#write();
  }

  #write(): void {
    if (!this.#frames.length) return;
    const message = encodeMessage(this.#frames);
    this.#frames = [];
    this.#weight = 0;
    this.sentAt = performance.now();
    this.#link.send(message);
  }

  /** Sends what is ready, and nothing after it. */
  close(): void {
    this.flush();
    this.#closed = true;
    for (const waiting of [this.#ready, this.#risky, this.#values, this.#transfers]) waiting.clear();
  }
}
