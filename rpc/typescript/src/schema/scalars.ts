import { type Token, Type } from "cborg";
import { isPlain } from "../streams/source.js";
import type { ScalarKind } from "./manifest.js";
import { type Codec, Misfit, notToken, notValue, quoted, type Writer, within } from "./tokens.js";

function isInteger(token: Token): boolean {
  return token.type === Type.uint || token.type === Type.negint;
}

function integer(kind: string, least: number | bigint, most: number | bigint): Codec {
  const wide = typeof most === "bigint";
  const check = <N extends number | bigint>(value: N): N => {
    if (value >= least && value <= most) return value;
    const why =
      kind === "int" ? "what a number holds exactly. Declare it as I64 to get a bigint" : `the range of ${kind}`;
    throw new Misfit(`${value} is outside ${why}`);
  };
  return {
    write(value, writer) {
      if (typeof value !== typeof most) throw notValue(wide ? `${kind} as a bigint` : kind, value);
      if (!wide && !Number.isInteger(value)) throw new Misfit(`expected ${kind}, got ${value}`);
      writer.integer(check(value as number | bigint));
    },
    read(token) {
      if (!isInteger(token)) throw notToken(kind, token);
      return wide ? BigInt(check(token.value)) : check(token.value);
    },
  };
}

function text(kind: string, example: string, fits: (text: string) => boolean, normal = (text: string) => text): Codec {
  const check = (value: string) => {
    if (fits(value)) return normal(value);
    throw new Misfit(`expected a ${kind} such as "${example}", got ${quoted(value)}`);
  };
  return {
    write(value, writer) {
      if (typeof value !== "string") throw notValue(`${kind} as a string`, value);
      writer.text(check(value));
    },
    read(token) {
      if (token.type !== Type.string) throw notToken(kind, token);
      return check(token.value);
    },
  };
}

function isDate(text: string): boolean {
  // A day that its month lacks rolls over into the next month.
  return /^(?!0000)\d{4}-\d\d-\d\d$/.test(text) && new Date(text).getUTCDate() === Number(text.slice(8));
}

const TIME = /^T([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$/;
const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;
const DECIMAL = /^-?\d+(\.\d+)?(e[+-]?\d{1,6})?$/i;

export function writeList(items: readonly unknown[], writer: Writer, codecAt: (index: number) => Codec): void {
  writer.open(Type.array, items.length);
  let index = 0;
  try {
    for (; index < items.length; index++) codecAt(index).write(items[index], writer);
  } catch (error) {
    throw within(error, `[${index}]`);
  }
  writer.leave();
}

export function writeEntries(object: Record<string, unknown>, writer: Writer, codec: Codec): void {
  const keys = Object.keys(object);
  writer.open(Type.map, keys.length);
  for (const key of keys) {
    try {
      writer.text(key);
      codec.write(object[key], writer);
    } catch (error) {
      throw within(error, `[${quoted(key)}]`);
    }
  }
  writer.leave();
}

const int = integer("int", Number.MIN_SAFE_INTEGER, Number.MAX_SAFE_INTEGER);

const json: Codec = {
  write(value, writer) {
    if (value === null || typeof value === "boolean") writer.simple(value);
    else if (typeof value === "string") writer.text(value);
    else if (Number.isSafeInteger(value) && !Object.is(value, -0)) writer.integer(value as number);
    else if (Number.isFinite(value)) writer.float(value as number);
    else if (Array.isArray(value)) writeList(value, writer, () => json);
    else if (isPlain(value)) writeEntries(value, writer, json);
    else throw typeof value === "number" ? new Misfit(`JSON cannot hold ${value}`) : notValue("json", value);
  },
  read(token, reader) {
    const { type, value } = token;
    if (isInteger(token)) return int.read(token, reader);
    if (type === Type.array) return reader.list(token, "json", json);
    if (type === Type.map) return reader.entries(token, "json", json);
    if (type === Type.bytes || type === Type.tag) throw notToken("json", token);
    if (type === Type.float && !Number.isFinite(value)) throw new Misfit(`JSON cannot hold ${value}`);
    return value;
  },
};

export const SCALARS: Record<ScalarKind, Codec> = {
  null: {
    write(value, writer) {
      // A method that returns nothing gives undefined.
      if (value !== null && value !== undefined) throw notValue("null", value);
      writer.simple(null);
    },
    read(token) {
      if (token.type !== Type.null) throw notToken("null", token);
      return null;
    },
  },
  bool: {
    write(value, writer) {
      if (typeof value !== "boolean") throw notValue("bool", value);
      writer.simple(value);
    },
    read(token) {
      if (typeof token.value !== "boolean") throw notToken("bool", token);
      return token.value;
    },
  },
  float: {
    write(value, writer) {
      if (typeof value !== "number") throw notValue("float", value);
      writer.float(value);
    },
    read(token) {
      if (token.type === Type.float) return token.value;
      if (!isInteger(token)) throw notToken("float", token);
      const value = Number(token.value);
      if (BigInt(value) !== BigInt(token.value)) throw new Misfit(`a float cannot hold ${token.value} exactly`);
      return value;
    },
  },
  str: {
    write(value, writer) {
      if (typeof value !== "string") throw notValue("str", value);
      writer.text(value);
    },
    read(token) {
      if (token.type !== Type.string) throw notToken("str", token);
      return token.value;
    },
  },
  bytes: {
    write(value, writer) {
      if (!(value instanceof Uint8Array)) throw notValue("bytes as a Uint8Array", value);
      writer.blob(value);
    },
    read(token) {
      if (token.type !== Type.bytes) throw notToken("bytes", token);
      return token.value;
    },
  },
  int,
  i8: integer("i8", -128, 127),
  i16: integer("i16", -32768, 32767),
  i32: integer("i32", -(2 ** 31), 2 ** 31 - 1),
  i64: integer("i64", -(2n ** 63n), 2n ** 63n - 1n),
  u8: integer("u8", 0, 255),
  u16: integer("u16", 0, 65535),
  u32: integer("u32", 0, 2 ** 32 - 1),
  u64: integer("u64", 0n, 2n ** 64n - 1n),
  duration: integer("duration", -(2n ** 63n), 2n ** 63n - 1n),
  date: text("date", "2026-03-01", isDate),
  datetime: text(
    "datetime",
    "2026-03-01T09:30:00Z",
    (value) => isDate(value.slice(0, 10)) && TIME.test(value.slice(10)),
  ),
  decimal: text("decimal", "1.50", (value) => value.length <= 1000 && DECIMAL.test(value)),
  uuid: text(
    "uuid",
    "00000000-0000-0000-0000-000000000000",
    (value) => UUID.test(value),
    (value) => value.toLowerCase(),
  ),
  json,
};

export function oneOf(values: readonly (string | number | boolean)[]): Codec {
  const allowed = new Set<unknown>(values);
  const check = (value: unknown) => {
    if (allowed.has(value)) return value;
    const listed = values.slice(0, 20).map((each) => JSON.stringify(each));
    const expected = `one of ${listed.join(", ")}${values.length > 20 ? ", …" : ""}`;
    if (typeof value === "object") throw notValue(expected, value);
    throw new Misfit(`expected ${expected}, got ${typeof value === "string" ? quoted(value) : String(value)}`);
  };
  return {
    write: (value, writer) => json.write(check(value === 0 ? 0 : value), writer),
    read(token) {
      if (!token.type.terminal || token.type === Type.float) throw notToken("a str, an int or a bool", token);
      return check(token.value);
    },
  };
}
