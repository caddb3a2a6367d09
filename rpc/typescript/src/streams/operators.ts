// Sources that own other sources. None holds more than the item that it is working on.

import type { AgentStreamError } from "../errors.js";
import { cleanUp, isThenable, later, overdue } from "../loop.js";
import {
  closedByReader,
  discard,
  END,
  type Ending,
  failureOf,
  type Outcome,
  OVER,
  outcomeOf,
  PENDING,
  type Polled,
  Source,
} from "./source.js";

/** What a step gives for an item that it leaves out. */
export const OMIT: unique symbol = Symbol("OMIT");

abstract class Operator<T> extends Source<T> {
  protected readonly upstream: readonly Source[];
  #draining = false;
  #drained: Ending | undefined;

  constructor(upstream: readonly Source[]) {
    super();
    this.upstream = upstream;
    for (const source of upstream) source.wake = () => this.wake();
  }

  override poll(want: number): Polled<T> {
    if (this.#drained) return this.finish(this.#drained);
    return this.#draining && !this.ending ? PENDING : super.poll(want);
  }

  override get durable(): boolean {
    return this.upstream.some((source) => source.durable);
  }

  override get callId(): string | undefined {
    return this.upstream.length === 1 ? this.upstream[0]?.callId : undefined;
  }

  override awaitedBy(callIds: readonly string[]): void {
    for (const source of this.upstream) source.awaitedBy(callIds);
  }

  override detach(reason: AgentStreamError, start: boolean): Promise<unknown> {
    const detached = this.upstream.map((source) => source.detach(reason, start));
    return Promise.all([...detached, this.close(reason)]);
  }

  protected stop(reason: AgentStreamError): Promise<unknown> {
    return Promise.all(this.upstream.map((source) => source.close(reason)));
  }

  /** Closes what is upstream, and gives the reader `ending` when that is done. */
  protected conclude(ending: Ending): typeof PENDING {
    // Closing wakes the owner, whose poll must find the operator draining already.
    this.#draining = true;
    this.stop(closedByReader()).then(() => {
      this.#drained = ending;
      this.wake();
    });
    return PENDING;
  }
}

/** Passes each item through a function, which may be async and may omit the item. */
export class Stepped<T, U> extends Operator<U> {
  readonly #source: Source<T>;
  readonly #step: (item: T) => U | typeof OMIT | PromiseLike<U | typeof OMIT>;
  #waiting = false;
  #ready: U | typeof OMIT = OMIT;

  constructor(source: Source<T>, step: (item: T) => U | typeof OMIT | PromiseLike<U | typeof OMIT>) {
    super([source]);
    this.#source = source;
    this.#step = step;
  }

  protected next(want: number): Polled<U> {
    if (this.#waiting) return PENDING;
    while (this.#ready === OMIT) {
      const item = this.#source.poll(want);
      if (item === PENDING) return PENDING;
      if (item === OVER) return this.finish(this.#source.ending as Ending);
      try {
        const made = this.#step(item);
        if (isThenable(made)) return this.#await(made, item);
        this.#ready = made;
      } catch (error) {
        discard(item);
        return this.conclude(failureOf(error));
      }
      if (this.#ready === OMIT && overdue()) {
        later(() => this.wake());
        return PENDING;
      }
    }
    const ready = this.#ready;
    this.#ready = OMIT;
    return ready;
  }

  #await(made: PromiseLike<U | typeof OMIT>, item: T): typeof PENDING {
    this.#waiting = true;
    Promise.resolve(made).then(
      (value) => {
        if (this.ending) return discard(value);
        this.#ready = value;
        const resume = () => {
          this.#waiting = false;
          this.wake();
        };
        if (value === OMIT && overdue()) later(resume);
        else resume();
      },
      (error) => {
        discard(item);
        this.conclude(failureOf(error));
      },
    );
    return PENDING;
  }

  protected override stop(reason: AgentStreamError): Promise<unknown> {
    discard(this.#ready);
    return super.stop(reason);
  }
}

/** Gives at most `count` items, and asks for at most `window` ahead. */
export class Bounded<T> extends Operator<T> {
  readonly #source: Source<T>;
  readonly #window: number;
  #left: number;

  constructor(source: Source<T>, count: number, window: number) {
    super([source]);
    this.#source = source;
    this.#left = count;
    this.#window = window;
  }

  override skip(count: number): boolean {
    return this.#left === Infinity && this.#source.skip(count);
  }

  protected next(want: number): Polled<T> {
    if (this.#left === 0) return this.conclude(END);
    const item = this.#source.poll(Math.min(want, this.#window, this.#left));
    if (item === OVER) return this.finish(this.#source.ending as Ending);
    // The producer is let go with the last item, since the reader may never pull again.
    if (item !== PENDING && --this.#left === 0) this.conclude(END);
    return item;
  }
}

export class Merged<T> extends Operator<T> {
  /** The sources that may have an item, in the order of their turns. */
  readonly #awake: Set<Source<T>>;
  readonly #open: Set<Source<T>>;

  constructor(sources: Source<T>[]) {
    super(sources);
    this.#awake = new Set(sources);
    this.#open = new Set(sources);
    for (const source of sources) {
      source.wake = () => {
        this.#awake.add(source);
        this.wake();
      };
    }
  }

  protected next(want: number): Polled<T> {
    for (const source of this.#awake) {
      this.#awake.delete(source);
      const item = source.poll(want);
      if (item === PENDING) continue;
      if (item !== OVER) {
        this.#awake.add(source);
        return item;
      }
      if (source.ending !== END) return this.conclude(source.ending as Ending);
      this.#open.delete(source);
    }
    return this.#open.size ? PENDING : this.finish(END);
  }
}

/** Runs a finalizer once, when its source is over. */
export class Finalized<T> extends Operator<T> {
  readonly #source: Source<T>;
  readonly #finalizer: (outcome: Outcome) => unknown;
  #finalized: Promise<void> | undefined;

  constructor(source: Source<T>, finalizer: (outcome: Outcome) => unknown) {
    super([source]);
    this.#source = source;
    this.#finalizer = finalizer;
  }

  protected next(want: number): Polled<T> {
    const item = this.#source.poll(want);
    return item === OVER ? this.conclude(this.#source.ending as Ending) : item;
  }

  protected override async stop(reason: AgentStreamError): Promise<void> {
    await super.stop(reason);
    this.#finalized ??= cleanUp("a stream's onClose", () => this.#finalizer(outcomeOf(this.#source.ending as Ending)));
    await this.#finalized;
  }
}
