// Opens, adjusts and releases the sessions that the bridge owns.

/** @import { Open, SetPermission, WorkingDirectory } from "./protocol.js" */
/** @import { Agent, Bridge, Context } from "./types.js" */
/** @import { Confined } from "./confine/types.js" */
import { realpath } from "node:fs/promises";
import { confine, isOpenByDefault } from "./confine/index.mjs";
import { asSession } from "./confine/scope.mjs";
import { adoptUploads } from "./confine/stores.mjs";
import { applySessionSetup } from "./host.mjs";
import { opened } from "./lookup.mjs";
import { setPlanMode } from "./plan.mjs";
import { service } from "./runtime.mjs";
import { forkSeed, historySeed } from "./stored.mjs";
import { cancel } from "./turns.mjs";
import { classify, describe, Refusal } from "./wire.mjs";

/** The last open or close of each id, which the next one waits for. @type {Map<string, Promise<unknown>>} */
const changing = new Map();

/** Ends the opens that are under way. @type {Map<string, (reason: Error) => void>} */
const opening = new Map();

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
 * @param {Open} params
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
 * @param {Open} params
 * @param {Confined} confined
 * @param {Promise<never>} abandoned Rejects if the session is closed meanwhile.
 * @param {string[]} warnings Gets what had to be left out.
 * @returns {Promise<{ agent: Agent, dispose(): Promise<void> }>}
 */
async function start(bridge, params, confined, abandoned, warnings) {
  const { agents } = bridge.ctx;
  const { sessionId, origin, cwd, cwdRequired, model } = params;
  const { temperature: _heat, stop: _stop, ...agentOptions } = model;
  const setup = async (/** @type {Context} */ scope, /** @type {Agent} */ agent) => {
    const { header } = agent.session;
    await checkFolder(params, header.cwd);
    await confine(bridge, confined, agent, header.cwd ?? cwd);
    const applied = applySessionSetup(bridge, scope, params, header.cwd);
    warnings.push(...(await Promise.race([applied, abandoned])));
  };
  if (origin.kind === "stored" || origin.kind === "either") {
    try {
      return await agents.resume({ resumeSessionId: sessionId, agentOptions, setup });
    } catch (error) {
      if (origin.kind === "stored" || classify(error).code !== "not-found") throw error;
    }
  }
  const seeded =
    origin.kind === "fork"
      ? await forkSeed(bridge, origin.from, params.forkBefore)
      : { meta: { cwd } };
  if (cwdRequired) seeded.meta.cwd = cwd;
  adoptUploads(bridge, seeded);
  const seed = origin.kind === "history" && { seed: await historySeed(bridge, origin.from, model) };
  try {
    return await agents.create({ sessionId, agentOptions, setup, ...seeded, ...seed });
  } catch (error) {
    if (/** @type {Error} */ (error).name !== "SessionAlreadyExistsError") throw error;
    const problem = "already exists, so it cannot start from a history or a fork";
    throw new Refusal("config", `session "${sessionId}" ${problem}`);
  }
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
 * @param {Open} params
 * @param {Confined} [confined] Given whole for a session that the host does not know.
 */
export function open(bridge, params, confined = { privateFolder: params.privateFolder }) {
  const { ctx, owned } = bridge;
  const { sessionId, cwd, cwdRequired, permission } = params;
  const origin = params.origin.kind;
  /** @type {PromiseWithResolvers<never>} */
  const { promise: abandoned, reject: abandon } = Promise.withResolvers();
  abandoned.catch(() => {});
  opening.set(sessionId, abandon);
  const openNow = async () => {
    await ctx.llm.resolveCallConfig(params.model).catch((/** @type {unknown} */ error) => {
      throw new Refusal("config", describe(error));
    });
    /** @type {string[]} */
    const warnings = [];
    const { agent, dispose } = await start(bridge, params, confined, abandoned, warnings);
    const turnSetup = { key: "[[],null]", undo: [] };
    owned.set(sessionId, {
      params,
      confined,
      agent,
      dispose,
      tools: [],
      watchers: new Set(),
      turnSetup,
      newSeries: origin !== "new",
    });
    try {
      if (permission) setPermission(bridge, { sessionId, mode: permission });
      else if (isOpenByDefault(bridge, agent, confined))
        setPermission(bridge, { sessionId, mode: "workspace-write" });
      await setPlanMode(bridge, { sessionId, on: params.plan });
      if (origin === "fork" && cwdRequired) await directory(bridge, { sessionId, path: cwd });
      if (origin === "fork" || origin === "history") await ctx.sessions.flush(agent.session);
    } catch (error) {
      await release(bridge, sessionId);
      throw error;
    }
    return { cwd: agent.session.header.cwd ?? cwd, warnings };
  };
  return inOrder(sessionId, () => asSession(confined, openNow)).finally(
    () => opening.get(sessionId) === abandon && opening.delete(sessionId),
  );
}

/**
 * @param {Bridge} bridge
 * @param {{ sessionId: string }} params
 */
export function close(bridge, { sessionId }) {
  opening.get(sessionId)?.(new Refusal("cancelled", "the session was closed as it opened"));
  return inOrder(sessionId, () => release(bridge, sessionId));
}

/** @param {Bridge} bridge */
export async function closeAll(bridge) {
  const ids = new Set([...bridge.owned.keys(), ...changing.keys()]);
  await Promise.allSettled([...ids].map((sessionId) => close(bridge, { sessionId })));
}

/**
 * @param {Bridge} bridge
 * @param {SetPermission} params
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
 * @param {WorkingDirectory} params
 */
export async function directory(bridge, { sessionId, path }) {
  const { agent } = opened(bridge, sessionId);
  const directories = service(bridge, "workingDirectory", "track a working directory");
  return { cwd: await (path == null ? directories.ensure(agent) : directories.set(agent, path)) };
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
  const owner = opened(bridge, sessionId);
  const { agent } = owner;
  const compaction = service(bridge, "compaction", "compact a session");
  const abort = new AbortController();
  const ended = agent.whenIdle().then(() => compaction.compactNow(agent, abort.signal));
  owner.compacting = { abort, ended };
  const result = await ended.finally(() => delete owner.compacting);
  return { summary: result?.summary, replacedTokens: result?.shadowedTokenCount ?? 0 };
}
