// Values go to and from CBOR as tokens, under the direction of their type. A decoder that builds values by itself
// could not tell 1.0 from 1, and would build a value that is past a limit before anything could refuse it.

import { encode, Token, Tokenizer, Type } from "cborg";
import { type ErrorCode, InvalidValue } from "../errors.js";
import type { Limits } from "../limits.js";
import type { AgentStream } from "../streams/stream.js";

export const STREAM_TAG = 24947;

export type ValueLimits = Pick<Limits, "maxValueBytes" | "maxDepth" | "maxElements">;

/** Checks and converts the values of one type. Both directions throw `Misfit`. */
export interface Codec {
  write(value: unknown, writer: Writer): void;
  /** `token` is the value's first. */
  read(token: Token, reader: Reader): unknown;
}

/** A bad value on its way out of the containers around it, each of which adds its part of the path. */
export class Misfit {
  path = "";
  readonly problem: string;
  readonly code: ErrorCode;

  constructor(problem: string, code: ErrorCode = "BAD_REQUEST") {
    this.problem = problem;
    this.code = code;
  }
}

export function within(error: unknown, step: string): unknown {
  if (error instanceof Misfit) error.path = step + error.path;
  return error;
}

/** Turns a `Misfit` into the error that users see. Anything else is returned as it is. */
export function located<E>(error: E, root: string): E | InvalidValue {
  return error instanceof Misfit ? new InvalidValue(`${root}${error.path}: ${error.problem}`, error.code) : error;
}

export function quoted(text: string): string {
  return JSON.stringify(text.length > 60 ? `${text.slice(0, 60)}…` : text);
}

export function notValue(expected: string, value: unknown): Misfit {
  const found = typeof value === "object" ? (value?.constructor?.name ?? (value && "object")) : typeof value;
  return new Misfit(`expected ${expected}, got ${found}`);
}

const TOKEN_NAMES: Record<string, string> = { uint: "int", negint: "int", string: "str", true: "bool", false: "bool" };

export function notToken(expected: string, token: Token): Misfit {
  return new Misfit(`expected ${expected}, got ${TOKEN_NAMES[token.type.name] ?? token.type.name}`);
}

export function tooLarge(size: number, limit: number): Misfit {
  return new Misfit(`the value takes ${size} bytes, and max_value_bytes is ${limit}`, "LIMIT_EXCEEDED");
}

export function setOwn(object: Record<string, unknown>, key: string, value: unknown): void {
  if (key !== "__proto__") object[key] = value;
  else Object.defineProperty(object, key, { value, enumerable: true, writable: true, configurable: true });
}

class Meter {
  protected readonly limits: ValueLimits;
  protected elements = 0;
  protected depth = 0;

  constructor(limits: ValueLimits) {
    this.limits = limits;
  }

  protected enter(size: number): void {
    const { maxDepth, maxElements } = this.limits;
    if (++this.depth > maxDepth) {
      throw new Misfit(`the value nests deeper than max_depth, which is ${maxDepth}`, "LIMIT_EXCEEDED");
    }
    this.elements += size;
    if (this.elements > maxElements) {
      throw new Misfit(`the value has more elements than max_elements, which is ${maxElements}`, "LIMIT_EXCEEDED");
    }
  }

  /** Ends an array or a map. */
  leave(): void {
    this.depth--;
  }
}

const ENCODE_TOKENS = { float64: true, typeEncoders: { Array: (tokens: Token[]) => tokens } };

export class Writer extends Meter {
  readonly #tokens: Token[] = [];
  /** The streams that were met, in order, each with the codec of its items. None has moved. */
  streams: Map<AgentStream<unknown>, Codec> | undefined;

  add(type: Type, value: unknown): void {
    this.#tokens.push(new Token(type, value));
  }

  text(value: string): void {
    if (!value.isWellFormed()) throw new Misfit("the text holds a lone surrogate, which UTF-8 cannot carry");
    this.add(Type.string, value);
  }

  open(type: Type, size: number): void {
    this.enter(size);
    this.add(type, size);
  }

  bytes(): Uint8Array {
    const bytes = encode(this.#tokens, ENCODE_TOKENS);
    if (bytes.length > this.limits.maxValueBytes) throw tooLarge(bytes.length, this.limits.maxValueBytes);
    return bytes;
  }
}

const STRICT = { allowIndefinite: false, allowUndefined: false, allowBigInt: true, strictUtf8: true };

/** Gives the handle of the stream at `index` in a frame's list, or undefined if it is not there to take. */
export type Claim = (index: number, item: Codec) => unknown;

/** Reads values that lie one after another. */
export class Reader extends Meter {
  readonly #tokenizer: Tokenizer;
  readonly claim: Claim | undefined;

  constructor(bytes: Uint8Array, limits: ValueLimits, claim?: Claim) {
    super(limits);
    // The tokenizer slices, which on a Buffer would let one small value keep a whole message alive.
    const plain =
      bytes.constructor === Uint8Array ? bytes : new Uint8Array(bytes.buffer, bytes.byteOffset, bytes.length);
    this.#tokenizer = new Tokenizer(plain, STRICT);
    this.claim = claim;
  }

  /** Reads the next value. If it is the `last`, nothing may follow it. */
  value(codec: Pick<Codec, "read">, last: boolean): unknown {
    const start = this.#tokenizer.pos();
    this.elements = 0;
    const value = codec.read(this.next(), this);
    const size = this.#tokenizer.pos() - start;
    if (size > this.limits.maxValueBytes) throw tooLarge(size, this.limits.maxValueBytes);
    if (last && !this.#tokenizer.done()) throw new Misfit("bytes follow the value");
    return value;
  }

  next(): Token {
    try {
      return this.#tokenizer.next();
    } catch (error) {
      throw new Misfit((error as Error).message);
    }
  }

  /** Enters an array or a map, and gives its size. */
  open(token: Token, type: Type, expected: string): number {
    if (token.type !== type) throw notToken(expected, token);
    this.enter(token.value);
    return token.value;
  }

  key(): string {
    const token = this.next();
    if (token.type !== Type.string) throw notToken("a str as key", token);
    return token.value;
  }

  streamIndex(token: Token): number {
    if (token.type !== Type.tag || token.value !== STREAM_TAG) throw notToken("stream", token);
    const index = this.next();
    if (index.type !== Type.uint) throw notToken("a stream's index", index);
    return Number(index.value);
  }

  list(token: Token, expected: string, item: Pick<Codec, "read">): unknown[] {
    const size = this.open(token, Type.array, expected);
    const items = [];
    try {
      while (items.length < size) items.push(item.read(this.next(), this));
    } catch (error) {
      throw within(error, `[${items.length}]`);
    }
    this.leave();
    return items;
  }

  entries(token: Token, expected: string, value: Pick<Codec, "read">): Record<string, unknown> {
    const entries: Record<string, unknown> = {};
    for (let left = this.open(token, Type.map, expected); left > 0; left--) {
      const key = this.key();
      if (Object.hasOwn(entries, key)) throw new Misfit(`the key ${quoted(key)} repeats`);
      try {
        setOwn(entries, key, value.read(this.next(), this));
      } catch (error) {
        throw within(error, `[${quoted(key)}]`);
      }
    }
    this.leave();
    return entries;
  }
}

/** Checks a value of no known type against the CBOR subset and the limits. */
export const IGNORED: Pick<Codec, "read"> = {
  read(token, reader) {
    if (token.type === Type.array) reader.list(token, "", IGNORED);
    else if (token.type === Type.map) reader.entries(token, "", IGNORED);
    else if (token.type === Type.tag) reader.streamIndex(token);
    return null;
  },
};
