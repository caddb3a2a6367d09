export interface LinkEvents {
  message(data: Uint8Array | string): void;
  /** Some of what was sent has left the socket's buffer. */
  drained(): void;
  closed(reason: string): void;
}

/** An open WebSocket, or something that acts as one. */
export interface Link {
  /** Bytes that were sent and have not left yet. */
  readonly buffered: number;
  listen(events: LinkEvents): void;
  send(message: Uint8Array): void;
  /** Closes with a code, after what was sent; or at once, without one. Resolves when the socket is gone. */
  close(code?: number): Promise<void>;
}

/** Options of Node's `tls.connect`, such as `ca`. A browser does not take them. */
export type TlsOptions = Readonly<Record<string, unknown>>;

export type OpenLink = (url: string, tls: TlsOptions | undefined, signal: AbortSignal) => Promise<Link>;
