import type { AgentStreamError } from "../errors.js";
import { type Ending, OVER, PENDING, type Polled, Source } from "../streams/source.js";
import type { Call } from "./call.js";
import type { DurableCall } from "./durable-call.js";

/** The stream of a streaming call. The call starts with the first pull. */
export class LazyStream extends Source {
  readonly #call: Call | DurableCall;
  #started = false;
  #skipped = 0;
  #inner: Source | undefined;
  #failure: AgentStreamError | undefined;

  constructor(call: Call | DurableCall) {
    super();
    this.#call = call;
  }

  override get durable(): boolean {
    return this.#call.durable;
  }

  override get callId(): string | undefined {
    return this.#call.callId;
  }

  override awaitedBy(callIds: readonly string[]): void {
    this.#call.awaitedBy(callIds);
  }

  override skip(count: number): boolean {
    if (this.#started || !this.durable) return false;
    this.#skipped += count;
    return true;
  }

  #start(): void {
    this.#started = true;
    this.#call.start({
      resolve: (inner) => {
        this.#inner = inner as Source;
        if (this.#skipped) this.#inner.skip(this.#skipped);
        this.#inner.wake = () => this.wake();
        this.wake();
      },
      reject: (error) => {
        this.#failure = error;
        this.wake();
      },
    });
  }

  protected next(want: number): Polled<unknown> {
    if (!this.#inner) {
      this.#call.want = want;
      if (!this.#started) this.#start();
      if (this.#failure) return this.finish(this.#failure);
    }
    const item = this.#inner ? this.#inner.poll(want) : PENDING;
    this.#call.idle = item !== PENDING;
    return item === OVER ? this.finish(this.#inner?.ending as Ending) : item;
  }

  protected stop(reason: AgentStreamError): Promise<unknown> {
    this.#call.idle = false;
    if (this.#inner && this.#call.sent) return this.#inner.close(reason);
    this.#call.cancel(reason);
    return this.#call.stopped();
  }

  override async detach(reason: AgentStreamError, start: boolean): Promise<unknown> {
    if (!this.#call.durable || this.ending || !(start || this.#started)) return this.close(reason);
    this.ending = reason;
    this.wake();
    if (this.#inner) return this.#inner.detach(reason, start);
    if (!this.#started) this.#start();
    return this.#call.release();
  }
}
