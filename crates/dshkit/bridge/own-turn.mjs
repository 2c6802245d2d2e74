// Lets the bridge write to a session's log. A log may hold messages only inside a turn, and the
// agent numbers its turns itself, so the agent is made to take one that asks the model nothing.

/** @import { Agent, Bridge, Message } from "./types.js" */
import { clientMessage } from "./content.mjs";

/**
 * @template T
 * @param {Bridge} bridge
 * @param {Agent} agent One that is idle.
 * @param {(turn: number, signal: AbortSignal) => T | Promise<T>} write
 * @returns {Promise<T | undefined>} Nothing if the agent was cancelled before the turn.
 */
export async function inOwnTurn({ ctx, llm }, agent, write) {
  const opener = clientMessage(llm);
  /** @type {Promise<T> | undefined} */
  let written;
  /** @type {(step: { messages: Message[], turn: number, signal: AbortSignal }, next: () => unknown) => Promise<unknown>} */
  const takeOver = async ({ messages, turn, signal }, next) => {
    if (!messages.some(({ id }) => id === opener.id)) return next();
    // What waited for the agent's next turn, such as the news of a job, goes on waiting.
    for (const message of messages) if (message.id !== opener.id) agent.inject(message);
    written = Promise.try(write, turn, signal);
    await Promise.allSettled([written]);
    return { kind: "enter", messages: [] };
  };
  const stopListening = ctx.on("agent/pre-step", takeOver, { prepend: true });
  try {
    agent.followup(opener);
    await agent.whenIdle();
  } finally {
    stopListening();
  }
  return written;
}

/**
 * Takes neighbouring messages out of the model's sight, inside an open step. The log keeps them.
 * @param {Bridge} bridge
 * @param {Agent} agent
 * @param {{ turn: number, step: number }} place
 * @param {number[]} seqs
 */
export function hide({ llm }, { session }, place, seqs) {
  if (seqs.length === 0) return;
  // An empty system message stands for nothing, so it can take the place of others.
  const nothing = { ...place, message: llm.createSystemMessage("") };
  const surfaceOp = { op: "replace", startSeq: seqs[0], endSeq: seqs.at(-1) };
  session.append("system/message", nothing, { surfaceOp, sourceEventSeqs: seqs });
}
