import type { AgentStreamError } from "../errors.js";
import { DONE, type Ending, OVER, PENDING, type Polled, Source } from "../streams/source.js";

/** A streaming call's stream. It is open from the start, and has a producer once the method has been called. */
export class Promised extends Source {
  #inner: Source | undefined;
  #failure: AgentStreamError | undefined;
  #waiters: readonly string[] = [];

  fulfil(inner: Source): Promise<unknown> {
    if (this.ending) return inner.close(this.ending as AgentStreamError);
    this.#inner = inner;
    inner.awaitedBy(this.#waiters);
    inner.wake = () => this.wake();
    this.wake();
    return DONE;
  }

  override awaitedBy(callIds: readonly string[]): void {
    this.#waiters = callIds;
  }

  break(failure: AgentStreamError): void {
    this.#failure = failure;
    this.wake();
  }

  protected next(want: number): Polled<unknown> {
    if (!this.#inner) return this.#failure ? this.finish(this.#failure) : PENDING;
    const item = this.#inner.poll(want);
    return item === OVER ? this.finish(this.#inner.ending as Ending) : item;
  }

  protected stop(reason: AgentStreamError): Promise<unknown> | undefined {
    return this.#inner?.close(reason);
  }
}
