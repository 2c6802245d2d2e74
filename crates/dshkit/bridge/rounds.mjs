// Keeps a turn open while the host's stop hooks judge its answer.

/** @import { GiveVerdict } from "./protocol.js" */
/** @import { Agent, Bridge, Turn } from "./types.js" */
import { clientMessage } from "./content.mjs";
import { opened } from "./lookup.mjs";

/**
 * Returns once the host has accepted the latest answer, or the turn is being stopped.
 * @param {Bridge} bridge
 * @param {Agent} agent
 * @param {Turn} turn
 * @param {() => Promise<void>} rest Waits until the session tree is at rest.
 */
export async function awaitVerdicts({ llm, wire }, agent, turn, rest) {
  const latest = () => agent.session.deriveMessages().at(-1)?.id;
  // A steer or a job can wake the agent while a hook runs, and then there is more to judge.
  let judged;
  do {
    judged = latest();
    turn.verdict = Promise.withResolvers();
    if (turn.stopping) return;
    wire.notify("bridge.resting", { sessionId: agent.id });
    const text = await turn.verdict.promise;
    if (text && !turn.stopping) agent.followup(clientMessage(llm, text));
    await rest();
  } while (latest() !== judged);
}

/**
 * @param {Bridge} bridge
 * @param {GiveVerdict} params
 */
export function giveVerdict(bridge, { sessionId, message }) {
  opened(bridge, sessionId).turn?.verdict?.resolve(message);
}
