// What both ends of a connection do alike: frames in, ids, pieces, value credit and heartbeats.

import { Disconnected } from "../errors.js";
import type { Limits } from "../limits.js";
import { after, later, noop } from "../loop.js";
import type { ValueLimits } from "../schema/tokens.js";
import { Budget } from "./budget.js";
import {
  ALLOW,
  CLOSE,
  CREDIT,
  DETACH,
  decodeMessage,
  END,
  type Frame,
  GOODBYE,
  type Greeting,
  HEARTBEAT,
  ITEMS,
  MAX_MESSAGE,
  nameOf,
  type Payload,
  PIECE,
  ProtocolError,
  sizeOf,
  WANT,
  type WireError,
} from "./frames.js";
import type { Inbound } from "./inbound.js";
import type { Link } from "./link.js";
import type { Outbound } from "./outbound.js";
import { Outbox } from "./outbox.js";
import type { Owner } from "./owner.js";

const SHORTEST_HEARTBEAT_MS = 50;

interface Assembly {
  /** Made with the first piece. */
  bytes: Uint8Array | undefined;
  size: number;
  filled: number;
  done(bytes: Uint8Array): void;
}

export abstract class Connection {
  readonly limits: Limits;
  readonly outbox: Outbox;
  readonly budget: Budget;
  readonly inbound = new Map<number, Inbound>();
  readonly outbound = new Map<number, Outbound>();
  abstract readonly calls: ReadonlyMap<number, unknown>;
  /** Our limits, and the peer's where it is tighter. */
  sendLimits: ValueLimits;
  /** Set once the connection is gone. */
  lost: Disconnected | undefined;
  /** Whether either side saw a protocol error. A new connection would only meet it again. */
  broken = false;
  protected greeted = false;

  readonly #link: Link;
  readonly #assemblies = new Map<number, Assembly>();
  readonly #valueWindow: number;
  #nextId: number;
  #valuesReceived = 0;
  #valuesReleased = 0;
  #valuesAllowed: number;
  #interval = Infinity;
  #heardAt = 0;
  #stopHeartbeat = noop;
  #closed: Promise<void> | undefined;

  constructor(link: Link, limits: Limits, firstId: 1 | 2) {
    this.#link = link;
    this.limits = limits;
    this.sendLimits = limits;
    this.#nextId = firstId;
    this.#valuesAllowed = this.#valueWindow = Math.ceil(limits.maxBufferedBytes / 8);
    this.budget = new Budget(limits);
    this.outbox = new Outbox(link, limits.maxBufferedBytes / 4);
    link.listen({
      message: (data) => this.#receive(data),
      drained: this.outbox.drained,
      closed: (reason) => this.close(`the connection was lost: ${reason}`),
    });
  }

  /** Takes each frame before the greeting is done, and after it those that are about calls. */
  protected abstract handle(frame: Frame): void;

  /** The connection is gone. This must end its calls and their streams. */
  protected abstract abandon(error: Disconnected): void;

  /** For GOODBYE: the last call that this side took. */
  protected lastCall = 0;

  protected get greeting(): Greeting {
    const { maxValueBytes, heartbeatMs } = this.limits;
    return { max_message: MAX_MESSAGE, max_value: maxValueBytes, allow: this.#valueWindow, heartbeat: heartbeatMs };
  }

  protected greet(peer: Greeting): void {
    this.greeted = true;
    this.sendLimits = {
      ...this.limits,
      maxValueBytes: Math.min(this.limits.maxValueBytes, peer.max_value ?? 32 << 20),
    };
    this.outbox.allow(peer.allow ?? 1 << 20);
    this.#interval = Math.max(SHORTEST_HEARTBEAT_MS, Math.min(this.limits.heartbeatMs, peer.heartbeat ?? 15_000));
    this.#heardAt = performance.now();
    this.#stopHeartbeat = after(this.#interval / 2, this.#beat);
  }

  readonly #beat = (): void => {
    this.#stopHeartbeat = after(this.#interval / 2, this.#beat);
    this.outbox.send([HEARTBEAT]);
    const heardAt = this.#heardAt;
    if (performance.now() - heardAt < 2 * this.#interval) return;
    // It may be this process that stood still. What has arrived meanwhile is read before the peer is judged.
    const judge = () => {
      if (this.#heardAt === heardAt) this.close(`the connection was lost: no heartbeat for ${2 * this.#interval} ms`);
    };
    setTimeout(() => later(judge), 10);
  };

  newId(): number {
    this.#nextId += 2;
    return this.#nextId - 2;
  }

  /** Checks ids that the peer has picked. */
  checkNew(ids: readonly number[]): void {
    for (const id of ids) {
      if (id % 2 === this.#nextId % 2) throw new ProtocolError(`the new id ${id} has the wrong parity`);
      if (this.inbound.has(id) || this.outbound.has(id) || this.calls.has(id)) {
        throw new ProtocolError(`the new id ${id} is open already`);
      }
    }
    if (ids.length > 1 && new Set(ids).size < ids.length) throw new ProtocolError("a frame lists one new id twice");
  }

  /** Opens the streams that a frame introduces. Past `maxStreams` it refuses them, and gives undefined. */
  introduce(ids: readonly number[], owner: Owner, ordinal?: number | null): Inbound[] | undefined {
    if (ids.length && this.inbound.size + ids.length > this.limits.maxStreams) return this.refuse(ids, ordinal);
    this.checkNew(ids);
    return ids.map((id, index) => owner.reads((ordinal ?? 0) + index).bind(this, id));
  }

  /** Lets go of the streams of a frame that is dropped. */
  refuse(ids: readonly number[], ordinal?: number | null, error: WireError | null = null): undefined {
    this.checkNew(ids);
    for (const id of ids) this.outbox.send(typeof ordinal === "number" ? [DETACH, id] : [CLOSE, id, error]);
  }

  /** Calls `done` with the payload, now or with its last piece. */
  collect(id: number, payload: Payload, done: Assembly["done"]): void {
    if (typeof payload !== "number") done(payload);
    else this.#assemblies.set(id, { bytes: undefined, size: payload, filled: 0, done });
  }

  /** Whether pieces of a payload under `id` are still to come. */
  collecting(id: number): boolean {
    return this.#assemblies.has(id);
  }

  stopCollecting(id: number): void {
    this.#assemblies.delete(id);
  }

  #piece(id: number, piece: Uint8Array): void {
    const assembly = this.#assemblies.get(id);
    if (!assembly) return;
    if (assembly.filled + piece.length > assembly.size) throw new ProtocolError("pieces beyond the announced size");
    assembly.bytes ??= new Uint8Array(assembly.size);
    assembly.bytes.set(piece, assembly.filled);
    assembly.filled += piece.length;
    if (assembly.filled < assembly.size) return;
    this.#assemblies.delete(id);
    assembly.done(assembly.bytes);
  }

  /** Counts the payload of a CALL or a RESULT against value credit, and gives its size for `releaseValue`. */
  protected countValue(payload: Payload): number {
    const size = sizeOf(payload);
    if (size && this.#valuesReceived >= this.#valuesAllowed) throw new ProtocolError("a value beyond credit");
    this.#valuesReceived += size;
    return size;
  }

  releaseValue(size: number): void {
    this.#valuesReleased += size;
    const total = Math.min(this.#valuesReleased + this.#valueWindow, Number.MAX_SAFE_INTEGER);
    if (total - this.#valuesAllowed < this.#valueWindow / 4) return;
    this.#valuesAllowed = total;
    this.outbox.send([ALLOW, total]);
  }

  #receive(message: Uint8Array | string): void {
    if (this.lost) return;
    this.#heardAt = performance.now();
    try {
      for (const frame of decodeMessage(message)) {
        if (this.lost) return;
        if (this.greeted) this.#dispatch(frame);
        else this.handle(frame);
      }
    } catch (error) {
      this.broken = true;
      const theirs = error instanceof ProtocolError;
      if (!theirs) console.error("agentstream: closing a connection after an internal error", error);
      const reason = theirs ? `protocol error: ${error.message}` : "internal error";
      this.outbox.send([GOODBYE, this.lastCall, [2, theirs ? "BAD_REQUEST" : "INTERNAL", reason]]);
      this.close(`the connection was closed: ${reason}`, theirs ? 1002 : 1011);
    }
    // Each frame may earn an answer, so a peer that sends and never reads would fill the memory.
    if (this.#link.buffered > this.limits.maxBufferedBytes + 4 * MAX_MESSAGE) {
      this.close("the connection was closed: the peer does not read");
    }
  }

  #dispatch(frame: Frame): void {
    switch (frame[0]) {
      case ITEMS: {
        const [, id, , count, , streams, ordinal] = frame;
        if (streams?.length && count > 1) throw new ProtocolError("an item with streams must travel alone");
        const stream = this.#reading(frame, id);
        if (stream) stream.receive(frame);
        else if (streams) this.refuse(streams, ordinal);
        break;
      }
      case END:
        this.#reading(frame, frame[1])?.ended(frame[2] ?? undefined);
        break;
      case WANT:
        this.#reading(frame, frame[1])?.wanted(frame[2]);
        break;
      case CREDIT:
        this.#sending(frame, frame[1])?.credit(frame[2], frame[3], frame[4], frame[5] ?? 0);
        break;
      case CLOSE:
        this.#sending(frame, frame[1])?.closed(frame[2] ?? undefined, frame[3] ?? 0);
        break;
      case PIECE:
        this.#piece(frame[1], frame[2]);
        break;
      case ALLOW:
        this.outbox.allow(frame[1]);
        break;
      case HEARTBEAT:
        // A hidden tab's timers may run only once a minute, but its messages still arrive.
        if (performance.now() - this.outbox.sentAt > this.#interval / 2) this.outbox.send([HEARTBEAT]);
        break;
      default:
        this.handle(frame);
    }
  }

  #reading(frame: Frame, id: number): Inbound | undefined {
    if (this.outbound.has(id)) throw new ProtocolError(`${nameOf(frame)} from the reader of stream ${id}`);
    if (frame[0] !== WANT && this.collecting(id)) throw new ProtocolError(`${nameOf(frame)} before the last piece`);
    return this.inbound.get(id);
  }

  #sending(frame: Frame, id: number): Outbound | undefined {
    if (this.inbound.has(id)) throw new ProtocolError(`${nameOf(frame)} from the sender of stream ${id}`);
    return this.outbound.get(id);
  }

  /** Ends the connection, and every stream and call on it. With no `code`, the socket is dropped at once. */
  close(reason: string, code?: number): Promise<void> {
    if (!this.lost) {
      const error = new Disconnected(reason);
      this.lost = error;
      this.#stopHeartbeat();
      this.outbox.close();
      this.#assemblies.clear();
      this.#closed = this.#link.close(code);
      this.abandon(error);
    }
    return this.#closed as Promise<void>;
  }
}
