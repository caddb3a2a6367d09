/** Bounds for one client or one host. Sizes are in bytes. */
export interface Limits {
  /** How many items a remote producer may run ahead of its reader. */
  readonly windowItems: number;
  /** The same in bytes. A larger item still arrives, when a pull waits for it. */
  readonly windowBytes: number;
  /** One encoded item, result or set of arguments. Anything larger should be a stream. */
  readonly maxValueBytes: number;
  /** All unread input of one connection. */
  readonly maxBufferedBytes: number;
  /** How deep containers nest in one value. */
  readonly maxDepth: number;
  /** Elements in one value. A decoded element is far larger than its one byte on the wire. */
  readonly maxElements: number;
  /** Streams open at once on one connection, in each direction. */
  readonly maxStreams: number;
  /** Calls open at once on one connection to a host. */
  readonly maxCalls: number;
  /** Sessions that stay loaded with no call running. Past it, the one that has been idle longest is unloaded. */
  readonly maxIdleSessions: number;
  /** A peer that is silent for two of these is disconnected. */
  readonly heartbeatMs: number;
  /** How long a turn may lack demand while other calls wait for its session. */
  readonly stallTimeoutMs: number;
  /** How long a call waits for its turn. */
  readonly queueTimeoutMs: number;
  /** How long running calls may go on once the host stops. */
  readonly shutdownGraceMs: number;
  /** How long a durable call tries to get its connection back. */
  readonly reconnectForMs: number;
}

const DEFAULTS: Limits = {
  windowItems: 1024,
  windowBytes: 1 << 20,
  maxValueBytes: 32 << 20,
  maxBufferedBytes: 256 << 20,
  maxDepth: 64,
  maxElements: 1_000_000,
  maxStreams: 16384,
  maxCalls: 16384,
  maxIdleSessions: 10_000,
  heartbeatMs: 15_000,
  stallTimeoutMs: 60_000,
  queueTimeoutMs: 300_000,
  shutdownGraceMs: 5000,
  reconnectForMs: 60_000,
};

/** Codecs recurse a few times a level, and must stay inside the engine's stack. */
export const DEEPEST = 200;

export function checkWhole(name: string, value: number, least: number, most = Number.MAX_SAFE_INTEGER): number {
  if (!Number.isInteger(value) || value < least || value > most) {
    throw new RangeError(`${name} must be a whole number from ${least} to ${most}, not ${String(value)}`);
  }
  return value;
}

export function limitsFrom(given: Partial<Limits> = {}): Limits {
  const limits = { ...DEFAULTS };
  for (const [name, value] of Object.entries(given)) {
    if (!Object.hasOwn(DEFAULTS, name)) {
      throw new RangeError(`limits.${name} does not exist. There are: ${Object.keys(DEFAULTS).join(", ")}`);
    }
    if (value === undefined) continue;
    const least = name.endsWith("Ms") && name !== "heartbeatMs" ? 0 : 1;
    limits[name as keyof Limits] = checkWhole(`limits.${name}`, value, least, name === "maxDepth" ? DEEPEST : 2 ** 48);
  }
  return limits;
}
