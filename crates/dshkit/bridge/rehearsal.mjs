// Runs throwaway turns, so that a pool's first real turn finds its code loaded and compiled.

/** @import { Bridge, Call } from "./types.js" */
import { once } from "node:events";
import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { close, open } from "./sessions.mjs";
import { prompt } from "./turns.mjs";

const TURNS = 4;

/**
 * Stands in for the model. It fetches from this process, since the first fetch is slow too.
 * @param {string} url
 */
async function* reply(url) {
  const text = await (await fetch(url, { method: "POST", body: "{}" })).text();
  yield { type: "block-start", index: 0, blockType: "text" };
  yield { type: "text-delta", index: 0, text };
  yield { type: "block-end", index: 0, block: { type: "text", text } };
  yield { type: "finish", reason: { kind: "stop" } };
}

/**
 * @param {Bridge} bridge
 * @param {string} sessionId
 * @param {string} cwd
 * @param {Call} call
 */
async function playOnce(bridge, sessionId, cwd, call) {
  const handles = { before: false, after: false, approvals: false, questions: false };
  const settings = { cwd, cwdRequired: true, call, permission: null, mcp: [], handles };
  await open(bridge, { sessionId, origin: "new", idIsFresh: true, ...settings });
  try {
    const message = { content: [{ type: "text", text: "Ready?" }], fromUser: true };
    await prompt(bridge, {
      sessionId,
      turnId: 0,
      call,
      maxSteps: 1,
      tools: [],
      instructions: null,
      ...message,
    });
    await bridge.owned.get(sessionId)?.turn?.ended;
  } finally {
    await close(bridge, { sessionId });
  }
}

/**
 * Nothing reaches the model or the home. The process must have no session yet.
 * @param {Bridge} bridge
 * @param {Call} call
 */
export async function rehearse(bridge, call) {
  const { ctx } = bridge;
  const store = ctx.get("sessionPersistence");
  // Other builds and other plugins may record a session in ways that are not known here.
  if (!Reflect.get(globalThis, Symbol.for("dshkit.isStock")) || ctx.get("otel")) return;

  const { root } = store;
  const folder = await mkdtemp(join(tmpdir(), "dshkit-rehearsal-"));
  const server = createServer((_request, response) => response.end("Ready."));
  /** @type {(() => void) | undefined} */
  let restoreModel;
  try {
    await once(server.listen(0, "127.0.0.1"), "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
    restoreModel = ctx.on("llm/stream", () => reply(`http://127.0.0.1:${port}`));
    store.root = join(folder, "sessions");
    for (let turn = 0; turn < TURNS; turn++)
      await playOnce(bridge, `rehearsal-${turn}`, folder, call);
  } finally {
    store.root = root;
    restoreModel?.();
    server.close().closeAllConnections();
    await rm(folder, { recursive: true, force: true });
  }
}
