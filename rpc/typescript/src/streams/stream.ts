/// <reference lib="esnext.disposable" preserve="true" />

import { AgentStreamError, StreamBusy, StreamClosed, StreamMoved } from "../errors.js";
import { checkWhole } from "../limits.js";
import { isThenable, later, noop, onAbort, overdue } from "../loop.js";
import { Channel, type StreamWriter } from "./channel.js";
import { type Finalizer, Iterated, type Producer } from "./iterated.js";
import { Bounded, Finalized, Merged, OMIT, Stepped } from "./operators.js";
import {
  closedByReader,
  DISCARD,
  discard,
  END,
  type Outcome,
  OVER,
  outcomeOf,
  PENDING,
  type Source,
} from "./source.js";

// A source never refers to its handle unless a pull waits, so a handle that is dropped can be collected.
const dropped = new FinalizationRegistry<Source>((source) => {
  if (!source.ending) source.detach(closedByReader(), false).catch(noop);
});

/** Makes a handle that owns `source`. */
export let handleOf: <T>(source: Source<T>) => AgentStream<T>;
/** The stream's source. Throws unless the stream can move. */
export let movable: <T>(stream: AgentStream<T>) => Source<T>;
/** Takes the source from its handle. `where` completes "it was ...", for the error that the old handle gives. */
export let move: <T>(stream: AgentStream<T>, where: string) => Source<T>;

function asPulled<T>(item: T | typeof END): T | typeof END {
  return item;
}

function asStep<T>(item: T | typeof END): IteratorResult<T, undefined> {
  return item === END ? { done: true, value: undefined } : { done: false, value: item };
}

/**
 * A stream of items, with one owner. Passing it in a call, returning it, yielding it or mapping it moves it, and the
 * old handle then throws `StreamMoved`. The producer does not start before the first pull.
 */
export class AgentStream<out T> implements AsyncIterable<T>, AsyncDisposable {
  readonly #source: Source<T>;
  #movedTo: string | undefined;
  #busy = false;

  static {
    handleOf = (source) => new AgentStream(source);
    movable = (stream) => {
      const source = stream.#idle("move");
      if (source.ending instanceof StreamClosed) throw source.ending;
      return source;
    };
    move = (stream, where) => {
      const source = movable(stream);
      stream.#movedTo = where;
      source.moved = true;
      dropped.unregister(stream);
      return source;
    };
  }

  private constructor(source: Source<T>) {
    this.#source = source;
    dropped.register(this, source, this);
  }

  /**
   * A stream of the items of an iterable, an async iterable or a web `ReadableStream`. A function is called on the
   * first pull, with a signal that aborts if the stream is closed early. `onClose` runs exactly once, even if the
   * producer never started.
   */
  static of<T>(producer: Producer<T>, options: { onClose?: Finalizer } = {}): AgentStream<T> {
    return handleOf(sourceOf(producer, options.onClose));
  }

  /** Moves the streams into one that gives items as they come. The first failure closes the rest. */
  static merge<T>(...streams: AgentStream<T>[]): AgentStream<T> {
    for (const stream of streams) movable(stream);
    if (new Set(streams).size < streams.length) throw new StreamMoved("cannot merge a stream with itself");
    return handleOf(new Merged(streams.map((stream) => move(stream, "passed to merge()"))));
  }

  /** A stream that is fed by hand. Up to `capacity` items may wait for the reader. */
  static channel<T>(capacity = 0): [StreamWriter<T>, AgentStream<T>] {
    const channel = new Channel<T>(checkWhole("capacity", capacity, 0));
    return [channel.writer, handleOf(channel)];
  }

  /** How the stream came to be over. It is undefined while the stream is open, and once it has moved. */
  get outcome(): Outcome | undefined {
    const ending = this.#source.ending;
    return ending && !this.#movedTo ? outcomeOf(ending) : undefined;
  }

  /** The id of the call that the stream comes from, once that call has one. */
  get callId(): string | undefined {
    return this.#source.callId;
  }

  /** The next item, or `END`. If `signal` aborts, the pull rejects with its reason and no item is lost. */
  pull(options?: { signal?: AbortSignal }): Promise<T | typeof END> {
    return this.#pull(asPulled, options?.signal);
  }

  #pull<R>(wrap: (item: T | typeof END) => R, signal?: AbortSignal): Promise<R> {
    try {
      const source = this.#idle("pull from");
      signal?.throwIfAborted();
      if (overdue()) return this.#wait(wrap, signal, true);
      const item = source.poll(Infinity);
      if (item === PENDING) return this.#wait(wrap, signal, false);
      if (item !== OVER) return Promise.resolve(wrap(item));
      return source.ending === END ? Promise.resolve(wrap(END)) : Promise.reject(source.ending);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  #wait<R>(wrap: (item: T | typeof END) => R, signal: AbortSignal | undefined, yielding: boolean): Promise<R> {
    const source = this.#source;
    return new Promise((resolve, reject) => {
      const leave = () => {
        this.#busy = false;
        source.wake = noop;
        withdraw?.();
      };
      const withdraw =
        signal &&
        onAbort(signal, () => {
          leave();
          reject(signal.reason);
        });
      let polling = false;
      const retry = () => {
        if (source.wake !== retry) return;
        // A poll runs the user's code, which may wake this very stream.
        if (polling) return queueMicrotask(retry);
        polling = true;
        const item = source.poll(Infinity);
        polling = false;
        if (item === PENDING) return;
        leave();
        if (item !== OVER) resolve(wrap(item));
        else if (source.ending === END) resolve(wrap(END));
        else reject(source.ending);
      };
      this.#busy = true;
      source.wake = retry;
      if (yielding) later(retry);
    });
  }

  /** Stops the producer, and waits for local clean-up. A pull that waits rejects with `StreamClosed`. */
  async close(): Promise<void> {
    const source = this.#owned("close");
    await source.close(source.ending instanceof AgentStreamError ? source.ending : closedByReader());
  }

  /** Stops reading a durable call and lets it run on. A call that has not started is started first. */
  async detach(): Promise<void> {
    const source = this.#owned("detach from");
    if (!source.durable) {
      throw new AgentStreamError("only a durable call can run on. Make it with client.durable()", "BAD_REQUEST");
    }
    await source.detach(new StreamClosed("the reader detached from the stream"), true);
  }

  /** All the remaining items. */
  async collect(): Promise<T[]> {
    const items: T[] = [];
    try {
      for await (const item of this) items.push(item);
    } catch (error) {
      discard(items);
      throw error;
    }
    return items;
  }

  /** Moves the stream into one of `change(item)`. */
  map<U>(change: (item: T) => U | PromiseLike<U>): AgentStream<U> {
    return handleOf(new Stepped<T, U>(move(this, "passed on by map()"), change));
  }

  /** Moves the stream into one of the items that pass `keep`. */
  filter<U extends T>(keep: (item: T) => item is U): AgentStream<U>;
  filter(keep: (item: T) => boolean | PromiseLike<boolean>): AgentStream<T>;
  filter(keep: (item: T) => boolean | PromiseLike<boolean>): AgentStream<T> {
    return handleOf(filtered(move(this, "passed on by filter()"), keep));
  }

  /** Moves the stream into one of its first `count` items. A remote producer is asked for no more. */
  take(count: number): AgentStream<T> {
    checkWhole("count", count, 0);
    return handleOf(new Bounded(move(this, "passed on by take()"), count, Infinity));
  }

  /** Moves the stream into one without its first `count` items. A durable call skips them on the server. */
  skip(count: number): AgentStream<T> {
    let left = checkWhole("count", count, 0);
    const source = move(this, "passed on by skip()");
    return handleOf(source.skip(count) ? source : filtered(source, () => left-- <= 0));
  }

  /** Moves the stream into one whose remote producer runs at most `items` ahead. With 1, it never runs ahead. */
  withWindow(items: number): AgentStream<T> {
    checkWhole("items", items, 1);
    return handleOf(new Bounded(move(this, "passed on by withWindow()"), Infinity, items));
  }

  /** Moves the stream into a web stream, which reads nothing ahead. Cancelling that closes this. */
  toReadableStream(): ReadableStream<T> {
    const stream = handleOf(move(this, "passed on by toReadableStream()"));
    return new ReadableStream<T>(
      {
        async pull(controller) {
          const item = await stream.pull();
          if (item === END) controller.close();
          else controller.enqueue(item);
        },
        cancel: () => stream.close(),
      },
      { highWaterMark: 0 },
    );
  }

  /** Leaving a `for await` loop early closes the stream, unless it has moved. Use `pull` to read only a part. */
  [Symbol.asyncIterator](): AsyncIterator<T, undefined> {
    return {
      next: () => this.#pull(asStep),
      return: () => this[Symbol.asyncDispose]().then(() => asStep<T>(END)),
    };
  }

  /** Closes the stream, unless it has moved. */
  async [Symbol.asyncDispose](): Promise<void> {
    if (!this.#movedTo) await this.close();
  }

  /** @internal */
  [DISCARD](): void {
    if (!this.#busy) this[Symbol.asyncDispose]();
  }

  #owned(verb: string): Source<T> {
    if (!this.#movedTo) return this.#source;
    throw new StreamMoved(`cannot ${verb} this stream: it was ${this.#movedTo}, and has a new owner`);
  }

  #idle(verb: string): Source<T> {
    if (!this.#busy) return this.#owned(verb);
    throw new StreamBusy(`cannot ${verb} this stream while a pull on it waits. Await that pull first`);
  }
}

function filtered<T>(source: Source<T>, keep: (item: T) => boolean | PromiseLike<boolean>): Source<T> {
  const decide = (item: T, kept: boolean) => {
    if (kept) return item;
    discard(item);
    return OMIT;
  };
  return new Stepped<T, T>(source, (item) => {
    const kept = keep(item);
    return isThenable(kept) ? kept.then((answer) => decide(item, answer)) : decide(item, kept);
  });
}

/** A source of the producer's items. If the producer is a stream, it moves. */
export function sourceOf<T>(producer: Producer<T>, finalizer?: Finalizer): Source<T> {
  if (!(producer instanceof AgentStream)) return new Iterated(producer, finalizer);
  const source = move<T>(producer, "passed on");
  return finalizer ? new Finalized(source, finalizer) : source;
}
