// Whose work is this? The runtime's providers serve every session, and are not told.

/** @import { Agent, Bridge } from "../types.js" */
/** @import { Confined, ToolCall } from "./types.js" */
import { AsyncLocalStorage } from "node:async_hooks";
import { ownerOf, parentIdOf } from "../lookup.mjs";

export const FULL_ACCESS = "danger-full-access";
export const READ_ONLY = "read-only";

/** @type {AsyncLocalStorage<ToolCall>} */
export const calls = new AsyncLocalStorage();

/** The session that a request of the host's is about. @type {AsyncLocalStorage<Confined | undefined>} */
const requested = new AsyncLocalStorage();

/**
 * @template T
 * @param {Confined | undefined} confined
 * @param {() => T} work
 */
export function asSession(confined, work) {
  return requested.run(confined, work);
}

/** The roots that the stock methods started. @type {WeakMap<Agent, Confined>} */
export const unowned = new WeakMap();

/**
 * @param {Bridge} bridge
 * @param {Agent | undefined} agent
 * @returns {Confined | undefined}
 */
export function confinementOf(bridge, agent) {
  if (!agent) return undefined;
  const parentId = parentIdOf(agent);
  return (
    ownerOf(bridge, agent)?.confined ??
    (parentId ? confinementOf(bridge, bridge.ctx.agents.get(parentId)) : unowned.get(agent))
  );
}

/**
 * The confinement of the agent at work, or else of the session that the host asked about.
 * @param {Bridge} bridge
 */
export function current(bridge) {
  const agent = bridge.agentAtWork();
  return agent ? confinementOf(bridge, agent) : requested.getStore();
}

/**
 * The tool call at work. A subagent that a call started is no part of it.
 * @param {Bridge} bridge
 */
export function currentCall({ agentAtWork }) {
  const call = calls.getStore();
  return call?.running && call.execution.agent === agentAtWork() ? call : undefined;
}

/**
 * The permission mode for the work at hand: the one approved for this call, or else the root's.
 * @param {Bridge} bridge
 * @param {Confined | undefined} confined
 * @returns {import("../protocol.js").PermissionMode}
 */
export function modeOf(bridge, confined) {
  const session = confined?.agent?.session;
  if (!session) return READ_ONLY;
  // Each file access asks, and only a new entry in the log can change the answer.
  if (!confined.standing || confined.standing.seq !== session.seq) {
    const mode = bridge.ctx.get("sandboxPolicy")?.resolve({ session }).mode ?? "workspace-write";
    confined.standing = { mode, seq: session.seq };
  }
  return currentCall(bridge)?.approvedMode ?? confined.standing.mode;
}
