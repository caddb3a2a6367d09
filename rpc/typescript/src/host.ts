export { type Implementation, implement } from "./host/agents.js";
export type { Context, Principal } from "./host/context.js";
export { type ServeOptions, type Server, serve } from "./host/server.js";
