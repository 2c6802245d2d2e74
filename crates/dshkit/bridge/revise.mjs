// Changes which messages the model sees in an open session, whose jobs and tools go on.

/** @import { Revise } from "./protocol.js" */
/** @import { Agent, Bridge, Log } from "./types.js" */
import { admitAll, clientMessage } from "./content.mjs";
import { conversationIn } from "./conversation.mjs";
import { opened } from "./lookup.mjs";
import { hide, inOwnTurn } from "./own-turn.mjs";
import { service } from "./runtime.mjs";
import { read, replayInto } from "./stored.mjs";
import { dropStrandedPrompts } from "./turns.mjs";
import { Refusal } from "./wire.mjs";

/**
 * A session's conversation, with each message's place in the log.
 * @param {Bridge} bridge
 * @param {{ sessionId: string }} params
 */
export async function outline(bridge, params) {
  // A turn that is being stopped has yet to log how its calls ended.
  await bridge.owned.get(params.sessionId)?.turn?.stopping;
  const live = bridge.ctx.sessions.get(params.sessionId);
  return conversationIn(live?.snapshotEvents() ?? (await read(bridge, params)).events);
}

/**
 * Whether the runtime would take this image.
 * @param {Bridge} bridge
 * @param {{ image: import("./types.js").Block }} params
 */
export function checkImage(bridge, { image: { data, mimeType } }) {
  return service(bridge, "attachments", "take images or files")
    .validateImage({ data: Buffer.from(data, "base64"), mediaType: mimeType })
    .then(
      () => true,
      () => false,
    );
}

/**
 * The messages that the model sees now and that come from this range of the log. A summary or a
 * shortened result counts as coming from where the message that it replaced did.
 * @param {Agent["session"]} session
 * @param {{ start: number, end: number }} range
 * @returns {number[]}
 */
function visibleIn(session, { start, end }) {
  /** @type {(seq: number) => number} */
  const origin = (seq) => {
    const { surfaceOp } = session.eventAt(seq);
    return surfaceOp === "append" ? seq : origin(surfaceOp.startSeq);
  };
  // The first is the system prompt.
  const [_system, ...nodes] = /** @type {number[]} */ (session.surface.nodes);
  return nodes.filter((seq) => origin(seq) >= start && origin(seq) < end);
}

/**
 * @param {Bridge} bridge
 * @param {Revise} params
 */
export async function revise(bridge, { sessionId, hide: ranges, append, note }) {
  const { llm } = bridge;
  const { agent, params } = opened(bridge, sessionId);
  const { session } = agent;
  const messages = await admitAll(bridge, append);
  const shown = { surfaceOp: "append" };
  /** @type {Log} */
  const log = (type, data, extra) => session.append(type, data, extra).seq;

  await agent.whenIdle();
  dropStrandedPrompts(agent);
  const isWritten = await inOwnTurn(bridge, agent, (turn) => {
    const place = { turn, step: 1 };
    log("step/start", { ...place });
    try {
      // A log with no system message at its head is refused as corrupt on resume.
      if (session.surface.nodes.length === 0)
        log("system/message", { ...place, message: llm.createSystemMessage("") }, shown);
      for (const range of ranges) hide(bridge, agent, place, visibleIn(session, range));
      replayInto(bridge, log, place, messages, params.model);
      if (note) log("user/message", clientMessage(llm, note), shown);
    } finally {
      log("step/end", place);
    }
    return true;
  });
  if (!isWritten) throw new Refusal("cancelled", "the session was stopped");
}
