export const ERROR_CODES = [
  "BAD_REQUEST",
  "UNAUTHORIZED",
  "FORBIDDEN",
  "NOT_FOUND",
  "CONFLICT",
  "LIMIT_EXCEEDED",
  "CANCELLED",
  "TIMEOUT",
  "UNAVAILABLE",
  "INTERNAL",
] as const;

/** Why something failed, in a form that crosses the wire. */
export type ErrorCode = (typeof ERROR_CODES)[number];

/** The base of all agentstream errors. */
export class AgentStreamError extends Error {
  protected static readonly defaultCode: ErrorCode = "INTERNAL";
  // Names are written out, since a minifier renames classes.
  override name = "AgentStreamError";
  readonly code: ErrorCode;

  constructor(message: string, code?: ErrorCode, options?: { cause?: unknown }) {
    super(message, options);
    this.code = code ?? new.target.defaultCode;
  }
}

/** The stream's reader closed it. */
export class StreamClosed extends AgentStreamError {
  protected static override readonly defaultCode = "CANCELLED";
  override name = "StreamClosed";
}

/** The connection was lost, or could not be made. */
export class Disconnected extends AgentStreamError {
  protected static override readonly defaultCode = "UNAVAILABLE";
  override name = "Disconnected";
}

/** The stream's producer threw, or made an item that does not fit the stream's type. */
export class ProducerFailed extends AgentStreamError {
  override name = "ProducerFailed";
}

/** The call failed: a refusal, a deadline, a cancel, a shutdown, or an awaited method that threw. */
export class InvocationFailed extends AgentStreamError {
  override name = "InvocationFailed";
}

/** A refusal, by the agent or the runtime. Its code and message reach the caller across any number of hops. */
export class CommandError extends InvocationFailed {
  protected static override readonly defaultCode = "BAD_REQUEST";
  override name = "CommandError";
}

/** The stream was used after its ownership moved. */
export class StreamMoved extends AgentStreamError {
  protected static override readonly defaultCode = "BAD_REQUEST";
  override name = "StreamMoved";
}

/** The stream was pulled or moved while a pull on it was waiting. */
export class StreamBusy extends AgentStreamError {
  protected static override readonly defaultCode = "CONFLICT";
  override name = "StreamBusy";
}

/** A definition that cannot be used or served. */
export class SchemaError extends AgentStreamError {
  protected static override readonly defaultCode = "BAD_REQUEST";
  override name = "SchemaError";
}

/** A value that does not fit its type, or is past a limit. The message names the path. */
export class InvalidValue extends AgentStreamError {
  protected static override readonly defaultCode = "BAD_REQUEST";
  override name = "InvalidValue";
}
