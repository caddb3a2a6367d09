import type { AgentStreamError } from "../errors.js";
import { cleanUp } from "../loop.js";
import {
  DONE,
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

/** Anything that a stream can read its items from. */
export type Items<T> = Iterable<T> | AsyncIterable<T> | ReadableStream<T>;

/** Items, or a function that makes them on the first pull. Its signal aborts if the stream is closed early. */
export type Producer<T> = Items<T> | ((signal: AbortSignal) => Items<T>);

export type Finalizer = (outcome: Outcome) => unknown;

export function checkItems(items: unknown): void {
  if (typeof items === "string" || ArrayBuffer.isView(items)) {
    throw new TypeError("a string or a byte array would stream one element at a time. For one item, pass [value]");
  }
  const object: object = Object(items);
  if (!(Symbol.asyncIterator in object || Symbol.iterator in object || "getReader" in object)) {
    throw new TypeError("a stream needs an iterable, an async iterable or a ReadableStream");
  }
}

// A web stream's own iterator cannot be stopped during a read, and some browsers have none.
function readerOf<T>(stream: ReadableStream<T>): AsyncIterator<T> {
  const reader = stream.getReader();
  return {
    next: () => reader.read() as Promise<IteratorResult<T>>,
    return: () => reader.cancel().then(() => ({ done: true, value: undefined })),
  };
}

/** Steps an iterator once for each item that is asked for. */
export class Iterated<T> extends Source<T> {
  readonly #producer: Producer<T>;
  readonly #finalizer: Finalizer | undefined;
  #controller: AbortController | undefined;
  #iterator: Iterator<T> | AsyncIterator<T> | undefined;
  #isAsync = true;
  #step: Promise<void> | undefined;
  #ready: T | typeof PENDING = PENDING;
  #result: Ending | undefined;
  #finalized: Promise<void> | undefined;

  constructor(producer: Producer<T>, finalizer?: Finalizer) {
    super();
    if (typeof producer !== "function") checkItems(producer);
    this.#producer = producer;
    this.#finalizer = finalizer;
  }

  protected next(): Polled<T> {
    const ready = this.#ready;
    if (ready !== PENDING) {
      this.#ready = PENDING;
      return ready;
    }
    if (this.#step) return PENDING;
    if (this.#result) return this.finish(this.#result);
    try {
      const step = (this.#iterator ?? this.#open()).next();
      if (this.#isAsync) {
        this.#step = Promise.resolve(step).then(this.#stepped, this.#threw);
        return PENDING;
      }
      const { done, value } = step as IteratorResult<T>;
      if (!done) return value;
      this.#conclude(END);
    } catch (error) {
      this.#conclude(failureOf(error));
    }
    return this.ending ? OVER : this.next();
  }

  #open(): Iterator<T> | AsyncIterator<T> {
    let items = this.#producer;
    if (typeof items === "function") {
      this.#controller = new AbortController();
      items = items(this.#controller.signal);
      checkItems(items);
    }
    if ("getReader" in items) {
      this.#iterator = readerOf(items);
    } else if (Symbol.asyncIterator in items) {
      this.#iterator = items[Symbol.asyncIterator]();
    } else {
      this.#isAsync = false;
      this.#iterator = items[Symbol.iterator]();
    }
    return this.#iterator;
  }

  readonly #stepped = (step: IteratorResult<T>): void => {
    if (typeof step !== "object" || step === null) {
      this.#threw(new TypeError("an iterator's next() must give an object"));
      return;
    }
    this.#step = undefined;
    if (this.ending) discard(step.value);
    else if (step.done) this.#conclude(END);
    else this.#ready = step.value;
    this.wake();
  };

  readonly #threw = (error: unknown): void => {
    this.#step = undefined;
    // After a close, this is the producer's answer to its signal.
    if (!this.ending) this.#conclude(failureOf(error));
    this.wake();
  };

  /** The reader learns of the ending only after the finalizer has run. */
  #conclude(result: Ending): void {
    this.#result = result;
    if (!this.#finalizer) return;
    this.#step = this.#finalize(result).then(() => {
      this.#step = undefined;
      this.wake();
    });
  }

  #finalize(ending: Ending): Promise<void> {
    const finalizer = this.#finalizer;
    this.#finalized ??= finalizer ? cleanUp("a stream's onClose", () => finalizer(outcomeOf(ending))) : DONE;
    return this.#finalized;
  }

  protected stop(reason: AgentStreamError): Promise<void> {
    if (this.#result) return this.#finalize(this.#result);
    discard(this.#ready);
    this.#ready = PENDING;
    this.#controller?.abort(reason);
    return cleanUp("a closed stream's producer", () => this.#release()).then(() => this.#finalize(reason));
  }

  async #release(): Promise<void> {
    // The producer itself may be what closed the stream, and a generator cannot be stopped while it runs.
    await DONE;
    if (!this.#iterator && typeof this.#producer === "function") return;
    const iterator = this.#iterator ?? this.#open();
    if (Array.isArray(this.#producer)) discard([...(iterator as unknown as Iterable<T>)]);
    // Another kind of iterator may never finish the step that it is in, so that is not awaited.
    await iterator.return?.();
  }
}
