// A source is what stands behind an AgentStream handle. Moving a stream hands its source to a new owner.
//
// Sources are polled, not awaited. A poll gives an item, or says that the owner will be woken. So an item that is
// ready costs no promise however many operators it passes, and a pull that is given up leaves its item in the source.

import { type AgentStreamError, Disconnected, InvocationFailed, ProducerFailed, StreamClosed } from "../errors.js";
import { noop } from "../loop.js";

/** What `pull` gives once the producer has finished. It is not null, because null is a legal item. */
export const END: unique symbol = Symbol("END");
export const PENDING: unique symbol = Symbol("PENDING");
export const OVER: unique symbol = Symbol("OVER");
/** The method by which `discard` closes a handle. */
export const DISCARD: unique symbol = Symbol("DISCARD");

export type Ending = typeof END | AgentStreamError;
export type Polled<T> = T | typeof PENDING | typeof OVER;

/** How a stream came to be over. */
export type Outcome = "ended" | "closed" | "disconnected" | "producer-failed" | "invocation-failed";

export const DONE: Promise<void> = Promise.resolve();

export abstract class Source<T = unknown> {
  /** Set by the owner. Called when a poll that gave PENDING is worth repeating, and now and then when it is not. */
  wake: () => void = noop;
  /** Set once a poll has given OVER, or the source is closed. */
  ending: Ending | undefined;
  /** Whether the source has left its first handle. */
  moved = false;
  #stopped: Promise<unknown> = DONE;

  /** `want` is the most items that the owner may take from here on. A remote source asks for no more. */
  poll(want: number): Polled<T> {
    const item = this.ending ? OVER : this.next(want);
    // The user's code may have closed the stream from inside this poll.
    return item === PENDING && this.ending ? OVER : item;
  }

  /** Ends the source with `reason`, unless it is over. Resolves after local clean-up, and never rejects. */
  close(reason: AgentStreamError): Promise<unknown> {
    if (!this.ending) {
      this.ending = reason;
      this.#stopped = this.stop(reason) ?? DONE;
      this.wake();
    }
    return this.#stopped;
  }

  /** Like `close`, but a durable call behind the source runs on. With `start`, so does one that has not begun. */
  detach(reason: AgentStreamError, _start: boolean): Promise<unknown> {
    return this.close(reason);
  }

  /** Whether a durable call is behind the source. */
  get durable(): boolean {
    return false;
  }

  get callId(): string | undefined {
    return undefined;
  }

  /** Drops the next `count` items without fetching them, if the source is able to. */
  skip(_count: number): boolean {
    return false;
  }

  /** Says which calls wait on this source, so that a call behind it cannot queue behind them. */
  awaitedBy(_callIds: readonly string[]): void {}

  protected abstract next(want: number): Polled<T>;

  protected abstract stop(reason: AgentStreamError): Promise<unknown> | undefined;

  protected finish(ending: Ending): typeof OVER {
    this.ending ??= ending;
    return OVER;
  }
}

export function closedByReader(): StreamClosed {
  return new StreamClosed("the stream was closed by its reader");
}

export function outcomeOf(ending: Ending): Outcome {
  if (ending === END) return "ended";
  if (ending instanceof StreamClosed) return "closed";
  if (ending instanceof Disconnected) return "disconnected";
  return ending instanceof InvocationFailed ? "invocation-failed" : "producer-failed";
}

/** A producer threw something that is not ours. Its text may hold secrets, so the wire does not carry it. */
export class ProducerThrew extends ProducerFailed {
  constructor(cause: unknown) {
    super(`the stream's producer threw ${describe(cause)}`, "INTERNAL", { cause });
  }
}

export function describe(thrown: unknown): string {
  if (thrown instanceof Error) return `${thrown.name}: ${thrown.message}`;
  return typeof thrown === "string" ? thrown : `a value of type ${typeof thrown}`;
}

/** What a reader gets when a producer throws. The failure of an upstream stream or call keeps its class. */
export function failureOf(thrown: unknown): AgentStreamError {
  const relayed =
    thrown instanceof InvocationFailed || thrown instanceof ProducerFailed || thrown instanceof Disconnected;
  return relayed ? thrown : new ProducerThrew(thrown);
}

/** Closes the streams inside a value that nobody will read. It looks through arrays, maps and plain objects. */
export function discard(value: unknown): void {
  if (typeof value !== "object") return;
  const found = new Set<object | null>([value]);
  for (const each of found) {
    if (each === null) continue;
    if (DISCARD in each) {
      (each[DISCARD] as () => void)();
    } else if (each instanceof Map || Array.isArray(each) || isPlain(each)) {
      try {
        for (const part of each instanceof Map ? each.values() : Object.values(each)) {
          if (typeof part === "object") found.add(part);
        }
      } catch {
        // A getter that throws may be the very reason why the value is discarded.
      }
    }
  }
}

export function isPlain(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype = Object.getPrototypeOf(value);
  // The second test takes plain objects from another realm, such as a frame or a test runner's sandbox.
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}
