// Opens, adjusts and releases the sessions that the bridge owns.

/** @import { Agent, Bridge, Context, OpenParams } from "./types.js" */
import { realpath } from "node:fs/promises";
import { furnish } from "./host.mjs";
import { opened, service } from "./lookup.mjs";
import { forkSeed, historySeed } from "./stored.mjs";
import { cancel } from "./turns.mjs";
import { describe, Refusal } from "./wire.mjs";

/** The last open or close of each id, which the next one waits for. @type {Map<string, Promise<unknown>>} */
const changing = new Map();

/** Random ids being created, for which the store need not search every folder of the home. */
const freshIds = new Set();
Reflect.set(globalThis, Symbol.for("dshkit.freshIds"), freshIds);

/**
 * @template T
 * @param {string} sessionId
 * @param {() => Promise<T>} change
 */
async function inOrder(sessionId, change) {
  const done = (changing.get(sessionId) ?? Promise.resolve()).then(change, change);
  changing.set(sessionId, done);
  try {
    return await done;
  } finally {
    if (changing.get(sessionId) === done) changing.delete(sessionId);
  }
}

/**
 * The sandbox is rooted where a session was created, so the session cannot follow a caller elsewhere.
 * @param {OpenParams} params
 * @param {string | undefined} stored
 */
async function checkFolder({ sessionId, cwd, cwdRequired }, stored = cwd) {
  if (stored === cwd) return;
  const real = await realpath(stored).catch(() => undefined);
  if (real === undefined)
    throw new Refusal(
      "config",
      `session "${sessionId}" belongs to ${stored}, which is gone; fork it into ${cwd}`,
    );
  if (cwdRequired && real !== (await realpath(cwd))) {
    throw new Refusal(
      "config",
      `session "${sessionId}" belongs to ${stored}, not ${cwd}; continue it there, or fork it`,
    );
  }
}

/**
 * @param {Bridge} bridge
 * @param {OpenParams} params
 * @returns {Promise<{ agent: Agent, dispose(): Promise<void> }>}
 */
async function start(bridge, params) {
  const { agents } = bridge.ctx;
  const { sessionId, origin, cwd, cwdRequired, call, forkOf, history } = params;
  const { temperature: _heat, stop: _stop, ...agentOptions } = call;
  const setup = async (
    /** @type {Context} */ scope,
    /** @type {Agent} */ { session: { header } },
  ) => {
    await checkFolder(params, header.cwd);
    await furnish(bridge, scope, params, header.cwd);
  };
  if (origin === "stored" || origin === "either") {
    try {
      return await agents.resume({ resumeSessionId: sessionId, agentOptions, setup });
    } catch (error) {
      if (
        origin === "stored" ||
        /** @type {Error} */ (error).name !== "SessionPersistenceNotFoundError"
      )
        throw error;
    }
  }
  const seeded = forkOf === undefined ? { meta: { cwd } } : await forkSeed(bridge, forkOf);
  if (cwdRequired) seeded.meta.cwd = cwd;
  const seed = history?.length ? { seed: await historySeed(bridge, history, call) } : {};
  if (params.idIsFresh) freshIds.add(sessionId);
  return agents
    .create({ sessionId, agentOptions, setup, ...seeded, ...seed })
    .finally(() => freshIds.delete(sessionId));
}

/**
 * @param {Bridge} bridge
 * @param {string} sessionId
 */
async function release(bridge, sessionId) {
  const { ctx, owned, wire } = bridge;
  const owner = owned.get(sessionId);
  if (!owner) return;
  try {
    await cancel(bridge, { sessionId });
    await ctx.get("subagents")?.drainDescendants([owner.agent]);
  } finally {
    await owner.dispose().finally(() => owned.delete(sessionId));
    wire.notify("bridge.closed", { sessionId });
  }
}

/**
 * @param {Bridge} bridge
 * @param {OpenParams} params
 */
export function open(bridge, params) {
  const { ctx, owned } = bridge;
  const { sessionId, origin, cwd, cwdRequired } = params;
  return inOrder(sessionId, async () => {
    await ctx.llm.resolveCallConfig(params.call).catch((/** @type {unknown} */ error) => {
      throw new Refusal("config", describe(error));
    });
    const { agent, dispose } = await start(bridge, params);
    const equipment = { key: "[[],null]", undo: [] };
    owned.set(sessionId, {
      params,
      agent,
      dispose,
      tools: [],
      equipment,
      newSeries: origin !== "new",
    });
    try {
      // Stored sessions and the minimal profile would otherwise ignore the variable.
      const mode = params.permission ?? process.env.DSH_PERMISSION_MODE;
      if (mode) setPermission(bridge, { sessionId, mode });
      if (origin === "fork" && cwdRequired) await directory(bridge, { sessionId, path: cwd });
      if (origin === "fork" || origin === "history") await ctx.sessions.flush(agent.session);
    } catch (error) {
      await release(bridge, sessionId);
      throw error;
    }
    return { cwd: agent.session.header.cwd ?? cwd };
  });
}

/**
 * @param {Bridge} bridge
 * @param {{ sessionId: string }} params
 */
export function close(bridge, { sessionId }) {
  return inOrder(sessionId, () => release(bridge, sessionId));
}

/** @param {Bridge} bridge */
export async function closeAll(bridge) {
  const ids = new Set([...bridge.owned.keys(), ...changing.keys()]);
  await Promise.allSettled([...ids].map((sessionId) => close(bridge, { sessionId })));
}

/**
 * @param {Bridge} bridge
 * @param {{ sessionId: string, mode: string }} params
 */
export function setPermission(bridge, { sessionId, mode }) {
  const { session } = opened(bridge, sessionId).agent;
  const presets = bridge.ctx.get("permissionPresets");
  if (presets) return void presets.set(session, mode);
  service(bridge, "sandboxPolicy", "limit permissions");
  session.append("sandbox/mode", { mode });
}

/**
 * @param {Bridge} bridge
 * @param {{ sessionId: string, path: string | null }} params
 */
export async function directory(bridge, { sessionId, path }) {
  const { agent } = opened(bridge, sessionId);
  const directories = service(bridge, "workingDirectory", "track a working directory");
  return { cwd: await (path === null ? directories.ensure(agent) : directories.set(agent, path)) };
}

/**
 * The names of the tools that the session has from the runtime and from MCP servers.
 * @param {Bridge} bridge
 * @param {{ sessionId: string }} params
 */
export function builtinTools(bridge, { sessionId }) {
  const { agent, tools } = opened(bridge, sessionId);
  /** @type {{ name: string }[]} */
  const visible = bridge.ctx.tools.schemas(agent);
  return visible
    .map(({ name }) => name)
    .filter((name) => !tools.some((tool) => tool.name === name));
}

/**
 * @param {Bridge} bridge
 * @param {{ sessionId: string }} params
 */
export async function compact(bridge, { sessionId }) {
  const { agent } = opened(bridge, sessionId);
  const compaction = service(bridge, "compaction", "compact a session");
  await agent.whenIdle();
  const result = await compaction.compactNow(agent, new AbortController().signal);
  return {
    compacted: result && { summary: result.summary, replaced_tokens: result.shadowedTokenCount },
  };
}
