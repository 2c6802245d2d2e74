// What lets a turn or a session go on after a bad reply.

/** @import { Agent, Block, Bridge, Execution } from "../types.js" */
/** @import { Attempt } from "./types.js" */
import { clientMessage } from "../content.mjs";
import { retrying } from "./attempt.mjs";

/** How many replies in a row may have broken arguments before the next such fails the turn. */
const MAX_BROKEN_REPLIES = 3;
const STOCK_LONGEST_WAIT_MS = 10_000;
const LONGEST_WAIT_MS = 120_000;
/** Notes that the runtime sends once and relies on from then on. */
const STANDING_NOTES = ["agent-instructions", "runtime-context", "skill-catalog"];
const REMOVED = "[This result was removed, because the endpoint's content filter refused it.]";

/** @type {WeakMap<Agent, number>} */
const brokenReplies = new WeakMap();

/** @param {unknown} value */
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/**
 * What is wrong with a call's arguments, if anything.
 * @param {string} text
 */
function flawOf(text) {
  try {
    return isObject(JSON.parse(text)) ? undefined : "they are another kind of value";
  } catch (error) {
    return /** @type {Error} */ (error).message;
  }
}

/**
 * The failure of a reply that is one too many with broken arguments.
 * @param {Attempt} attempt
 * @param {Block[]} blocks
 */
export function checkArguments({ agent, request, answer }, blocks) {
  if (!agent || request.purpose !== "step" || answer?.stop === "max-tokens") return undefined;
  const broken = blocks.find((block) => block.type === "tool-call" && flawOf(block.arguments));
  const count = broken ? (brokenReplies.get(agent) ?? 0) + 1 : 0;
  brokenReplies.set(agent, count > MAX_BROKEN_REPLIES ? 0 : count);
  if (count <= MAX_BROKEN_REPLIES) return undefined;
  const message = `the model wrote tool arguments that are not a JSON object in ${count} replies in a row, last for ${broken?.name}`;
  return { code: "MALFORMED_RESPONSE", message };
}

/**
 * Takes what is new since the model's last reply out of later requests. The endpoint accepted all
 * that came before. The log keeps the input, and forks and resumes see it as removed.
 * @param {Bridge} bridge
 * @param {Agent} agent
 */
function dropFlaggedInput({ llm }, { session }) {
  for (const seq of session.surface.nodes.toReversed()) {
    const { type, data, surfaceOp } = session.eventAt(seq);
    if (type === "assistant/message") return;
    const replacing = {
      surfaceOp: { op: "replace", startSeq: seq, endSeq: seq },
      sourceEventSeqs: [seq],
    };
    if (type === "tool/result" && data.message.content[0]?.text !== REMOVED) {
      const message = { ...data.message, content: [{ type: "text", text: REMOVED }] };
      session.append(type, { ...data, message }, replacing);
    } else if (
      type === "user/message" &&
      surfaceOp === "append" &&
      !STANDING_NOTES.includes(data.source.kind)
    ) {
      session.append(type, clientMessage(llm), replacing);
    }
  }
}

/**
 * The runtime's retry policy is the only one. As it ships, it gives up on a stream that closes
 * early, and on a `Retry-After` that is longer than its own longest backoff.
 * @param {{ maxDelayMs: number, retryableCodes: string[] }} policy
 */
function widen(policy) {
  const { maxDelayMs, retryableCodes: codes } = policy;
  return {
    ...policy,
    maxDelayMs: maxDelayMs === STOCK_LONGEST_WAIT_MS ? LONGEST_WAIT_MS : maxDelayMs,
    retryableCodes: codes.includes("TRANSPORT") ? [...codes, "STREAM_CLOSED"] : codes,
  };
}

/** @param {Bridge} bridge */
export function serveRecovery(bridge) {
  const { ctx } = bridge;

  /** @type {(execution: Execution, next: () => unknown) => unknown} */
  const refuseBrokenCall = ({ arguments: input }, next) => {
    if (isObject(input)) return next();
    const flaw = flawOf(typeof input === "string" ? input : "null") ?? "they are in quotes";
    const reason = `the call did not run, because its arguments are not a JSON object (${flaw}). Make it again.`;
    return { kind: "deny", reason };
  };
  ctx.on("tools/pre-execute", refuseBrokenCall, { prepend: true });

  /** @type {(failed: any, next: () => Promise<{ kind: string } | undefined>) => Promise<unknown>} */
  const onFailure = async (failed, next) => {
    const { agent, failure, retryPolicy: policy } = failed;
    if (failure.code === "CONTENT_FILTER") return dropFlaggedInput(bridge, agent);
    if (policy?.mode === "normal") failed.retryPolicy = widen(policy);
    const action = await next();
    if (action?.kind === "retry" && !failed.signal.aborted) retrying.add(agent);
    return action;
  };
  ctx.on("agent/request-error", onFailure, { prepend: true });
}
