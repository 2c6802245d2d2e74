// The bridge: stands in for the stock JSON-RPC server, keeps its methods and adds `bridge/*`.

/** @import { Methods } from "./protocol.js" */
/** @import { Bridge, Context } from "./types.js" */
import { reportChildren } from "./children.mjs";
import { serveConfinement } from "./confine/index.mjs";
import { asSession } from "./confine/scope.mjs";
import { deleteAfter, trackEphemeral } from "./ephemeral.mjs";
import { serveHost } from "./host.mjs";
import { serveModel } from "./model/index.mjs";
import { reportOutput } from "./output.mjs";
import { enforcePlans, setPlanMode } from "./plan.mjs";
import { rehearse } from "./rehearsal.mjs";
import { checkImage, outline, revise } from "./revise.mjs";
import { giveVerdict } from "./rounds.mjs";
import { checkRuntime } from "./runtime.mjs";
import {
  builtinTools,
  close,
  closeAll,
  compact,
  directory,
  open,
  setPermission,
} from "./sessions.mjs";
import { history, read, sampleLog, tolerateStrays } from "./stored.mjs";
import { enforceToolLists } from "./subagents.mjs";
import { guardText } from "./text.mjs";
import { cancel, prompt, serveTurns, steer } from "./turns.mjs";
import { watch } from "./watch.mjs";
import { Wire } from "./wire.mjs";

export const name = "dshkit-bridge";
export const inject = ["agents", "llm", "sessions", "systemPrompt", "tools"];

/**
 * @type {{ [M in keyof Methods]: (bridge: Bridge, params: Methods[M]["params"]) =>
 *   Methods[M]["result"] | Promise<Methods[M]["result"]> }}
 */
const METHODS = {
  "bridge/open": open,
  "bridge/close": close,
  "bridge/prompt": prompt,
  "bridge/steer": steer,
  "bridge/verdict": giveVerdict,
  "bridge/plan": setPlanMode,
  "bridge/cancel": cancel,
  "bridge/watch": watch,
  "bridge/permission": setPermission,
  "bridge/directory": directory,
  "bridge/tools": builtinTools,
  "bridge/profile-tools": ({ ctx }) =>
    ctx.tools.schemas().map((/** @type {any} */ { name }) => name),
  "bridge/compact": compact,
  "bridge/outline": outline,
  "bridge/revise": revise,
  "bridge/check-image": checkImage,
  "bridge/rehearse": rehearse,
  "bridge/read": read,
  "bridge/history": history,
  "bridge/model": async ({ ctx }, { provider, model }) => {
    const info = await ctx.llm.resolveModelInfo(provider, model);
    return {
      acceptsImages: info.inputModalities?.includes("image") ?? true,
      contextWindow: info.context?.contextWindow,
      reasoningEfforts: (info.reasoning?.efforts ?? []).map((/** @type {any} */ { id }) => id),
    };
  },
};

/**
 * Builds the stock server, which goes on reporting every session's events.
 * @param {Bridge} bridge
 * @param {boolean} maxTokensAsSuccess
 * @returns {Promise<{ handleRequest(method: string, params: unknown): Promise<object>, shutdown(): Promise<object> }>}
 */
async function mountStockServer({ ctx, wire, load }, maxTokensAsSuccess) {
  const stock = await load("dsh-sdk-jsonrpc-server");
  const transport = {
    notify(/** @type {string} */ method, /** @type {any} */ params) {
      // The stock server takes a fork for a subagent.
      const isFork =
        method === "subagent.started" &&
        ctx.sessions.get(params.childSessionId)?.header.origin !== "subagent";
      if (!isFork) wire.notify(method, params);
    },
  };
  /** @type {any} */
  let server;
  await ctx.plugin({
    inject: stock.inject,
    apply(/** @type {Context} */ scope) {
      server = new stock.HarnessSdkJsonRpcServer(scope, transport, { maxTokensAsSuccess });
    },
  });
  return server;
}

/**
 * @param {Context} ctx
 * @param {{ maxTokensAsSuccess?: boolean }} [config]
 */
export async function apply(ctx, config) {
  const load = (/** @type {string} */ name) => ctx.loader.import(`@deepseek-ai/${name}`);
  const wire = new Wire();
  // Each file access asks this, and a call through the context's proxies is slow.
  const agents = ctx.agents[Symbol.for("cordis.original")];
  const agentAtWork = () => agents.currentInitiator();
  /** @type {Bridge} */
  const bridge = { ctx, wire, load, agentAtWork, llm: await load("dsh-llm"), owned: new Map() };
  reportChildren((method, params) => {
    wire.notify(method, params);
    // The report is for the case that this process dies the next moment.
    wire.flush();
  });
  /** @type {Awaited<ReturnType<typeof mountStockServer>> | undefined} */
  let server;

  const stop = async () => {
    await deleteAfter(bridge, () => closeAll(bridge));
    await server?.shutdown();
  };

  /** @type {(method: string, params: any) => Promise<unknown>} */
  const handle = async (method, params) => {
    if (method === "initialize" && !server) {
      await ctx.loader.await();
      await checkRuntime(bridge);
      // After every other plugin, so that these listeners see what the others decided on.
      serveHost(bridge);
      enforceToolLists(bridge);
      enforcePlans(bridge);
      reportOutput(bridge);
      await serveConfinement(bridge);
      serveTurns(bridge);
      guardText(bridge);
      serveModel(bridge);
      trackEphemeral(bridge);
      tolerateStrays(bridge);
      server = await mountStockServer(bridge, config?.maxTokensAsSuccess ?? true);
      if (!server) throw new Error("this profile lacks a service that the SDK server needs");
      const announcement = { name, sampleLog: sampleLog(bridge) };
      return { ...(await server.handleRequest(method, params)), bridge: announcement };
    }
    if (method === "shutdown") {
      await stop();
      setImmediate(async () => {
        await new Promise((flushed) => wire.flush(() => flushed(undefined)));
        await ctx.root.fiber.dispose();
        process.exit(0);
      });
      return {};
    }
    if (!server) throw new Error("the runtime is not initialized");
    const own = Object.hasOwn(METHODS, method) ? Reflect.get(METHODS, method) : undefined;
    if (!own) return server.handleRequest(method, params);
    return asSession(bridge.owned.get(params.sessionId)?.confined, () => own(bridge, params));
  };

  ctx.effect(() => {
    wire.listen(handle);
    return stop;
  });
}
