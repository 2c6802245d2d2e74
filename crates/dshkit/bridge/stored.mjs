// Reads stored sessions, and builds the logs that new ones start from.

/** @import { ModelChoice } from "./protocol.js" */
/** @import { Bridge, Header, HistoryMessage, Log, LogEvent } from "./types.js" */
import { accessSync, constants } from "node:fs";
import { admitAll } from "./content.mjs";
import { conversationIn, isSaid } from "./conversation.mjs";
import { service } from "./runtime.mjs";

/** @param {Bridge} bridge */
const persistence = (bridge) => service(bridge, "sessionPersistence", "store sessions");

/**
 * The path that some session's log would have. The client works out the others from it.
 * @param {Bridge} bridge
 */
export function sampleLog({ ctx }) {
  return ctx.get("sessionPersistence")?.locate?.({ id: "sample" })?.path;
}

/**
 * Keeps a stray entry in the home from affecting any session but its own. Before its first use the
 * store checks every log's compression, and each lookup fails on any folder that cannot be read.
 * @param {Bridge} bridge
 */
export function tolerateStrays({ ctx }) {
  const store = ctx.get("sessionPersistence");
  if (!store?.listProjectDirs) return;
  // A session's own folder is checked again when it opens.
  store.checkRootEncoding = async () => {};
  const { listProjectDirs } = Object.getPrototypeOf(store);
  store.listProjectDirs = async (/** @type {AbortSignal} */ signal) =>
    (await listProjectDirs.call(store, signal)).filter(isReadable);
}

/** @param {string} folder */
function isReadable(folder) {
  try {
    accessSync(folder, constants.R_OK | constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

/**
 * @param {Bridge} bridge
 * @param {{ sessionId: string }} params
 * @returns {Promise<{ header: Header, events: LogEvent[] }>}
 */
export async function read(bridge, { sessionId }) {
  const live = bridge.ctx.sessions.get(sessionId);
  if (live) await bridge.ctx.sessions.flush(live);
  const handle = await persistence(bridge).open(sessionId, "read");
  try {
    return { header: handle.header, events: (await handle.read()).events };
  } finally {
    await handle.close();
  }
}

/**
 * The conversation as it was held: without the runtime's own notes, summaries and prunings.
 * @param {Bridge} bridge
 * @param {{ sessionId: string }} params
 */
export async function history(bridge, params) {
  const { events } = await read(bridge, params);
  return conversationIn(events).map(({ message }) => message);
}

/**
 * The last event that a fork copies: the end of a turn if it can be, and never the event `before`.
 * @param {LogEvent[]} events
 * @param {number | null | undefined} before
 */
function forkPoint(events, before) {
  const lastTurnEnd = (/** @type {LogEvent[]} */ some) =>
    some.findLast(({ type }) => type === "turn/end")?.seq;
  if (before == null) return lastTurnEnd(events);
  const lastKept = events.findLast((event) => event.seq < before && isSaid(event));
  const firstLeft = events.find((event) => event.seq >= before && isSaid(event));
  return lastTurnEnd(events.slice(lastKept?.seq, firstLeft?.seq)) ?? before - 1;
}

/**
 * Creation options that copy a stored session up to the end of its last finished turn, or up to
 * the message at `before`.
 * @param {Bridge} bridge
 * @param {string} sessionId
 * @param {number | null} [before]
 */
export async function forkSeed(bridge, sessionId, before) {
  const { header, events } = await read(bridge, { sessionId });
  const end = forkPoint(events, before);
  const meta = { cwd: header.cwd, parentSession: header.id };
  if (end === undefined) return { meta };
  const { buildForkSeed } = await bridge.load("dsh-session");
  return {
    seed: buildForkSeed(events, end),
    inheritedEventCount: end + 1,
    meta: { ...meta, isSeeded: true },
  };
}

/**
 * Logs checked messages inside an open step. Each reply after the first begins a new step, and
 * `place` is left at the last of them.
 * @param {Bridge} bridge
 * @param {Log} log
 * @param {{ turn: number, step: number }} place
 * @param {HistoryMessage[]} messages Their uploads must be stored already.
 * @param {ModelChoice} choice
 */
export function replayInto({ llm }, log, place, messages, { provider, model }) {
  const shown = { surfaceOp: "append" };
  /** @type {Map<string, number>} */
  const callSeqs = new Map();
  let replied = false;
  for (const { role, content, call_id: callId = "", is_error: isError } of messages) {
    if (role === "user") {
      log("user/message", llm.createUserMessage({ content, source: { kind: "user" } }), shown);
    } else if (role === "tool") {
      const message = llm.createToolResultMessage({ callId, content, isError });
      const sourceEventSeqs = [callSeqs.get(callId)];
      log("tool/result", { ...place, message }, { ...shown, sourceEventSeqs });
    } else {
      if (replied) {
        log("step/end", { ...place });
        place.step += 1;
        log("step/start", { ...place });
      }
      replied = true;
      const message = llm.createAssistantMessage({ content, source: { provider, model } });
      log("assistant/message", { ...place, message, stream: [] }, shown);
      for (const { type, id, name, arguments: text } of content) {
        if (type === "tool-call")
          callSeqs.set(id, log("tool/call", { ...place, callId: id, name, arguments: text }));
      }
    }
  }
}

/**
 * A log that holds a checked history: a turn for each user message, a step for each reply.
 * @param {Bridge} bridge
 * @param {HistoryMessage[]} messages
 * @param {ModelChoice} choice
 */
export async function historySeed(bridge, messages, choice) {
  /** @type {HistoryMessage[][]} */
  const turns = [];
  for (const message of await admitAll(bridge, messages)) {
    const last = turns.at(-1);
    if (last && (message.role !== "user" || last.at(-1)?.role === "user")) last.push(message);
    else turns.push([message]);
  }
  /** @type {LogEvent[]} */
  const seed = [];
  const time = Date.now();
  /** @type {Log} */
  const log = (type, data, extra) =>
    seed.push({ type, seq: seed.length, time, data, ...extra }) - 1;
  for (const [index, said] of turns.entries()) {
    const place = { turn: index + 1, step: 1 };
    log("turn/start", { turn: place.turn });
    log("step/start", { ...place });
    // A log with no system message at its head is refused as corrupt on resume.
    if (index === 0) {
      const message = bridge.llm.createSystemMessage("");
      log("system/message", { ...place, message }, { surfaceOp: "append" });
    }
    replayInto(bridge, log, place, said, choice);
    log("step/end", place);
    log("turn/end", { turn: place.turn, reason: { kind: "completed" } });
  }
  return seed;
}
