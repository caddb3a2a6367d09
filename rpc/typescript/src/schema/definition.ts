import { SchemaError } from "../errors.js";
import type { Agent, Manifest, Method } from "./manifest.js";
import { Schema } from "./schema.js";
import type { Codec } from "./tokens.js";

declare const TYPES: unique symbol;

/** What generated code says of one agent. Pass it to `client.get`, or to `implement`. */
export interface Definition<Identity extends unknown[] = unknown[], Calls = unknown, Factory = unknown> {
  /** The agent's name on the wire. */
  readonly name: string;
  /** The manifest that the code was generated from. */
  readonly manifest: Manifest;
  /** Only for the compiler. It is not there at run time. */
  readonly [TYPES]?: { identity: Identity; calls: Calls; factory: Factory };
}

/** A method with no stream in its types. It can also be left with the server, which gives the call's id. */
export interface Triggerable<Args extends unknown[], Answer> {
  (...args: Args): Promise<Answer>;
  /** Has the server run the call as soon as it can. */
  trigger(...args: Args): Promise<string>;
  /** Has the server run the call at a given time. */
  schedule(when: Date, ...args: Args): Promise<string>;
}

export interface MethodCodecs extends Method {
  /** The method's name in TypeScript. */
  property: string;
  input: Codec;
  /** Of the answer, or of one item. */
  output: Codec;
}

export class CompiledAgent implements Definition {
  readonly name: string;
  readonly manifest: Manifest;
  readonly schema: Schema;
  readonly agent: Agent;
  readonly identity: Codec;
  /** By their names on the wire. */
  readonly methods = new Map<string, MethodCodecs>();

  constructor(manifest: Manifest, name: string, properties: readonly string[]) {
    const schema = schemas.get(manifest) ?? new Schema(manifest);
    schemas.set(manifest, schema);
    const agent = manifest.agents.find((each) => each.name === name);
    if (!agent) {
      const names = manifest.agents.map((each) => each.name).join(", ");
      throw new SchemaError(`the manifest has no agent ${name}. It has: ${names}`);
    }
    this.name = name;
    this.manifest = manifest;
    this.schema = schema;
    this.agent = agent;
    this.identity = schema.arguments(agent.identity);
    for (const [index, method] of agent.methods.entries()) {
      const property = properties[index] ?? method.name;
      const codecs = { input: schema.arguments(method.params), output: schema.codec(method.result) };
      this.methods.set(method.name, { ...method, property, ...codecs });
    }
  }
}

const schemas = new WeakMap<Manifest, Schema>();

/**
 * The definition of the agent `name`. `properties` are its methods' names in TypeScript, in the manifest's order;
 * without them, the methods keep their names on the wire.
 */
export function define<
  Identity extends unknown[] = unknown[],
  Calls = Record<string, (...args: unknown[]) => unknown>,
  Factory = (...identity: never[]) => object,
>(manifest: Manifest, name: string, properties: readonly string[] = []): Definition<Identity, Calls, Factory> {
  return new CompiledAgent(manifest, name, properties);
}

export function compiled(definition: Definition): CompiledAgent {
  if (definition instanceof CompiledAgent) return definition;
  throw new SchemaError("expected an agent's definition, from generated code that imports this copy of the runtime");
}

function builtIn(name: string, params: string[], kind: "str" | "null"): Method {
  return {
    name,
    kind: "call",
    doc: "",
    params: params.map((param) => ({ name: param, type: { kind: "str" }, doc: "", presence: "required" })),
    result: { kind },
    concurrent: true,
    hold: false,
    has_streams: false,
  };
}

/** The agent `$`, which every server has. */
export function builtInAgent(durable: boolean): CompiledAgent {
  const methods = [builtIn("manifest", [], "str"), ...(durable ? [builtIn("cancel", ["call_id"], "null")] : [])];
  const agent: Agent = { name: "$", kind: "agent", doc: "", identity: [], methods };
  return new CompiledAgent({ version: 1, agents: [agent], types: [] }, "$", []);
}
