// Finds the session that an agent belongs to.

/** @import { Agent, Bridge, Owned } from "./types.js" */

/**
 * @param {Bridge} bridge
 * @param {string} sessionId
 */
export function opened({ owned }, sessionId) {
  const session = owned.get(sessionId);
  if (session) return session;
  throw new Error(`session "${sessionId}" is not open`);
}

/**
 * A fork names a parent too, but only a subagent works for it.
 * @param {Agent} agent
 */
export function parentIdOf({ session: { header } }) {
  return header.origin === "subagent" ? header.parentSession : undefined;
}

/**
 * The owned session at the root of an agent's tree.
 * @param {Bridge} bridge
 * @param {Agent | undefined} agent
 * @returns {Owned | undefined}
 */
export function ownerOf(bridge, agent) {
  if (!agent) return undefined;
  const parentId = parentIdOf(agent);
  return (
    bridge.owned.get(agent.id) ??
    (parentId ? ownerOf(bridge, bridge.ctx.agents.get(parentId)) : undefined)
  );
}
