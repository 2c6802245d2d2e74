// Asks the host for approvals, and goes on with a call that was answered after its turn had stopped.
//
// By then the log has an error in place of the call's result, and the runtime lets nobody turn an
// error into a success. So the reply is hidden and logged again, with the results that it really
// has. The model then sees what it would have seen without the interruption.

/** @import { AnsweredCall, AskApproval } from "./protocol.js" */
/** @import { Agent, Block, Bridge, LogEvent, Owned } from "./types.js" */
import { clientMessage } from "./content.mjs";
import { hide, inOwnTurn } from "./own-turn.mjs";
import { Refusal } from "./wire.mjs";

const SHOWN = { surfaceOp: "append" };
/** The runtime's codes for a call that it is sure it never began. */
const NEVER_BEGUN = ["ABORTED_BEFORE_DISPATCH", "TOOL_NOT_STARTED"];
const TAKING_OVER =
  "Work that you delegated was stopped while one of its calls waited for approval. That has now " +
  "been answered, and you make the call in its place. The rest of that work was not done.";

/**
 * The events behind the messages that the model sees now.
 * @param {Agent} agent
 * @returns {LogEvent[]}
 */
const visibleEvents = ({ session }) =>
  session.surface.nodes.map((/** @type {number} */ seq) => session.eventAt(seq));

/** @param {LogEvent} event */
const isReply = ({ type }) => type === "assistant/message";

/**
 * Asks once the log on disk has the call, so that an answer after a crash finds it there.
 * @param {Bridge} bridge
 * @param {Owned} owner
 * @param {Omit<AskApproval, "place">} question
 * @param {AbortSignal} signal
 * @returns {Promise<string | null>} What the model is told if the call may not run.
 */
export async function askApproval({ ctx, wire }, { agent }, question, signal) {
  const caller = question.subagentId ? ctx.agents.get(question.subagentId) : agent;
  const replyId = visibleEvents(agent).findLast(isReply)?.data.message.id ?? "";
  const place = { replyId, cwd: ctx.get("workingDirectory").get(caller.session) };
  await ctx.sessions.flush(agent.session);
  const { denied } = await wire.request("bridge/approval", { ...question, place }, signal);
  return denied ?? null;
}

/**
 * The reply to log for an answered call, and the events that it replaces.
 * @param {Bridge} bridge
 * @param {Owned} owner
 * @param {AnsweredCall} call
 * @returns {{ reply: { content: Block[] }, replaced: LogEvent[] }}
 */
function findReply({ llm }, { agent, params }, call) {
  const events = visibleEvents(agent);
  const at = events.findIndex(
    (event) => isReply(event) && event.data.message.id === call.place.replyId,
  );
  const reply = events[at]?.data.message;
  const isOwn =
    !call.bySubagent && reply?.content.some((/** @type {Block} */ { id }) => id === call.id);
  // The conversation has moved on since the call was made.
  if (!reply || (isOwn && at !== events.findLastIndex(isReply)))
    throw new Refusal("lapsed", call.approvalId);
  if (isOwn) {
    const after = events.findIndex(({ type }, index) => index > at && type !== "tool/result");
    return { reply, replaced: events.slice(at, after < 0 ? undefined : after) };
  }
  // A subagent or a script made the call, and is gone. The root has the same tools and limits.
  const { id, name } = call;
  const content = [{ type: "tool-call", id, name, arguments: JSON.stringify(call.arguments) }];
  const { provider, model } = params.model;
  const source = { provider, model };
  return { reply: llm.createAssistantMessage({ content, source }), replaced: [] };
}

/** As the runtime reads a call's arguments. @param {string} text */
function parseArguments(text) {
  try {
    return JSON.parse(text || "{}");
  } catch {
    return text;
  }
}

/**
 * Runs one call, unless it is the answered one and may not run.
 * @param {Bridge} bridge
 * @param {Agent} agent
 * @param {Block} block
 * @param {AnsweredCall} answered
 * @param {AbortSignal} signal
 */
async function execute({ ctx }, agent, { id, name, arguments: text }, answered, signal) {
  const hasMoved = ctx.get("workingDirectory").get(agent.session) !== answered.place.cwd;
  const moved = `the call was approved for ${answered.place.cwd}, which is not the working directory`;
  const denied = id === answered.id && (answered.denied ?? (hasMoved && moved));
  if (typeof denied === "string")
    return { content: [{ type: "text", text: `Error: ${denied}` }], isError: true };
  return ctx.tools.execute({ callId: id, name, arguments: parseArguments(text), agent, signal });
}

/**
 * Logs the reply again and finishes its calls, in order.
 * @param {Bridge} bridge
 * @param {Owned} owner
 * @param {AnsweredCall} answered
 * @param {() => void} announce Tells the host that the turn's events begin. What is only logged
 *   again comes before, since the host has had it.
 * @returns {Promise<boolean>} Whether the model is to go on.
 */
export async function finishReply(bridge, owner, answered, announce) {
  const { llm, wire } = bridge;
  const { agent, params } = owner;
  const { session } = agent;
  const { reply, replaced } = findReply(bridge, owner, answered);
  const earlier = new Map(replaced.slice(1).map(({ data }) => [data.message.toolCallId, data]));

  /** @type {(turn: number, signal: AbortSignal) => Promise<boolean>} */
  const write = async (turn, signal) => {
    /** @type {(type: string, data?: object, extra?: object) => LogEvent} */
    const log = (type, data, extra) => session.append(type, { ...data, turn, step: 1 }, extra);
    const stepStart = log("step/start");
    if (replaced.length > 0) {
      hide(
        bridge,
        agent,
        { turn, step: 1 },
        replaced.map(({ seq }) => seq),
      );
    } else {
      session.append("user/message", clientMessage(llm, TAKING_OVER), SHOWN);
    }
    log("assistant/message", { message: reply, stream: [] }, SHOWN);

    let isConcluded = false;
    for (const block of reply.content.filter(({ type }) => type === "tool-call")) {
      const { id: callId, name } = block;
      if (callId === answered.id) {
        announce();
        wire.notify("session.event", { sessionId: agent.id, event: { ...stepStart, seq: null } });
      }
      const { seq } = log("tool/call", { callId, name, arguments: block.arguments });
      let data = earlier.get(callId);
      if (callId === answered.id || NEVER_BEGUN.includes(data?.error?.code)) {
        // If this process dies in the call, the runtime finds it begun and tells the model so.
        await bridge.ctx.sessions.flush(session);
        const result = await execute(bridge, agent, block, answered, signal);
        const { content, isError, error, meta } = result;
        data = { message: llm.createToolResultMessage({ callId, content, isError }) };
        if (error?.info) data.error = error.info;
        if (meta !== undefined) data.meta = meta;
        for (const context of result.additionalContexts ?? []) agent.inject(context);
        isConcluded ||= result.concludesTurn === true;
      }
      log("tool/result", data, { ...SHOWN, sourceEventSeqs: [seq] });
    }
    log("step/end");
    return !isConcluded;
  };

  // The host holds the answer, even if this session was opened with no approval handler.
  const { handles } = params;
  params.handles = { ...handles, approvals: true };
  try {
    return (await inOwnTurn(bridge, agent, write)) ?? false;
  } finally {
    params.handles = handles;
  }
}
