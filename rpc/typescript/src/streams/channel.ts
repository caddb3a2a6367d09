import { type AgentStreamError, ProducerFailed, StreamClosed } from "../errors.js";
import { later, overdue } from "../loop.js";
import { discard, END, type Ending, failureOf, PENDING, type Polled, Source } from "./source.js";

/** The sending end of `AgentStream.channel`. */
export interface StreamWriter<T> {
  /** Waits until the reader takes the item or the channel has room for it. Rejects once the reader is gone. */
  send(item: T): Promise<void>;
  /** For a source that cannot wait. Past the channel's capacity it fails the stream and throws; it never drops. */
  sendNowait(item: T): void;
  /** Ends the stream, after the items that were sent. */
  end(): void;
  /** Fails the stream, after the items that were sent. */
  fail(error: unknown): void;
}

interface Sent<T> {
  item: T;
  /** Set while the sender waits. */
  sender: { resolve(): void; reject(error: unknown): void } | undefined;
  next: Sent<T> | undefined;
}

export class Channel<T> extends Source<T> {
  readonly #capacity: number;
  #first: Sent<T> | undefined;
  #last: Sent<T> | undefined;
  /** The oldest item that is beyond the capacity. */
  #blocked: Sent<T> | undefined;
  #length = 0;
  #readerWaits = false;
  #result: Ending | undefined;

  readonly writer: StreamWriter<T> = {
    send: (item) =>
      new Promise((resolve, reject) => {
        this.#checkOpen(item);
        const room = this.#hasRoom();
        this.#append(item, room ? undefined : { resolve, reject });
        if (!room) return;
        if (overdue()) later(resolve);
        else resolve();
      }),
    sendNowait: (item) => {
      if (!this.#hasRoom()) {
        const message = `the reader is more than ${this.#capacity} items behind. Use send(), or a larger channel`;
        this.#conclude(new ProducerFailed(message, "LIMIT_EXCEEDED"));
      }
      this.#checkOpen(item);
      this.#append(item, undefined);
    },
    end: () => this.#conclude(END),
    fail: (error) => this.#conclude(failureOf(error)),
  };

  constructor(capacity: number) {
    super();
    this.#capacity = capacity;
  }

  #hasRoom(): boolean {
    return this.#length < this.#capacity + Number(this.#readerWaits);
  }

  #checkOpen(item: T): void {
    const ending = this.ending ?? this.#result;
    if (!ending) return;
    discard(item);
    throw ending === END ? new StreamClosed("cannot send: end() was called on this channel") : ending;
  }

  #append(item: T, sender: Sent<T>["sender"]): void {
    const sent = { item, sender, next: undefined };
    if (this.#last) this.#last.next = sent;
    this.#last = sent;
    this.#first ??= sent;
    if (sender) this.#blocked ??= sent;
    this.#length++;
    this.wake();
  }

  #conclude(result: Ending): void {
    this.#result ??= result;
    this.wake();
  }

  protected next(): Polled<T> {
    const sent = this.#first;
    this.#readerWaits = !sent;
    if (!sent) return this.#result ? this.finish(this.#result) : PENDING;
    this.#first = sent.next;
    if (!sent.next) this.#last = undefined;
    this.#length--;
    this.#blocked?.sender?.resolve();
    this.#blocked = this.#blocked?.next;
    return sent.item;
  }

  protected stop(reason: AgentStreamError): undefined {
    for (let sent = this.#first; sent; sent = sent.next) {
      discard(sent.item);
      sent.sender?.reject(reason);
    }
    this.#first = this.#last = this.#blocked = undefined;
  }
}
