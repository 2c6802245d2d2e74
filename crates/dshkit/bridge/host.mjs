// Lets the client take part: its tools, hooks, approvals and answers, for a whole session tree.

/** @import { Open, Prompt, ToolDefinition } from "./protocol.js" */
/** @import { Agent, Bridge, Context, Execution, Owned } from "./types.js" */
import { askApproval } from "./approvals.mjs";
import { admit } from "./content.mjs";
import { ownerOf, parentIdOf } from "./lookup.mjs";
import { connectServers, withoutServerTools } from "./mcp/servers.mjs";
import { service } from "./runtime.mjs";
import { offerSkills } from "./skills.mjs";
import { INSTRUCTIONS, offerSubagents, shapeSubagent, toolListOf } from "./subagents.mjs";
import { describe, Refusal } from "./wire.mjs";

/**
 * @param {Owned} owner
 * @param {Pick<Execution, "agent" | "callId" | "name" | "arguments">} execution
 */
function toolUse(owner, { agent, callId, name, arguments: input }) {
  const subagentId = agent === owner.agent ? undefined : agent.id;
  return { sessionId: owner.agent.id, subagentId, id: callId, name, arguments: input ?? null };
}

/**
 * @param {Bridge} bridge
 * @param {Owned} owner
 * @param {ToolDefinition} tool
 */
function definition(bridge, owner, { name, description, parameters, parallel, concludes }) {
  return {
    name,
    description,
    parameters,
    isConcurrencySafe: () => parallel,
    output: {
      schema: {},
      render: (/** @type {unknown} */ _input, /** @type {unknown} */ blocks) => blocks,
    },
    async execute(/** @type {unknown} */ _input, /** @type {Execution} */ execution) {
      const { content } = await bridge.wire.request(
        "bridge/tool",
        toolUse(owner, execution),
        execution.signal,
      );
      if (concludes) execution.concludeTurn();
      return admit(bridge, content);
    },
  };
}

/**
 * Gives the root agent a turn's tools and instructions. Unchanged ones keep the prompt cache warm.
 * @param {Bridge} bridge
 * @param {Owned} owner
 * @param {Prompt} params
 */
export function applyTurnSetup(bridge, owner, { tools, instructions }) {
  const key = JSON.stringify([tools, instructions]);
  if (key === owner.turnSetup.key) return;
  const scope = owner.agent.ctx;
  for (const undo of owner.turnSetup.undo) undo();
  const undo = tools.map((tool) => scope.tools.register(definition(bridge, owner, tool)));
  if (instructions) {
    const { text, replace: complete } = instructions;
    const section = { ...INSTRUCTIONS, text, complete };
    undo.push(scope.systemPrompt.section(section));
  }
  Object.assign(owner, { tools, turnSetup: { key, undo }, newSeries: true });
}

/**
 * Applies what is fixed for a session's life: tool lists, questions and MCP servers. It returns
 * warnings.
 * @param {Bridge} bridge
 * @param {Context} scope
 * @param {Open} params
 * @param {string | undefined} cwd
 */
export async function applySessionSetup(bridge, scope, params, cwd) {
  const { restrict, handles } = params;
  try {
    if (restrict) scope.tools.restrict(withoutServerTools(bridge, restrict));
  } catch (error) {
    throw new Refusal(
      "config",
      describe(error).replace("tools.restrict()", "the allow or deny list"),
    );
  }
  offerSubagents(bridge, scope, params.subagents ?? []);
  offerSkills(bridge, scope, params.skills ?? []);
  if (handles.questions) {
    service(bridge, "userQuestions", "ask questions");
    await scope.plugin(await bridge.load("dsh-tool-ask-user"), {});
  }
  return connectServers(bridge, scope, params, cwd);
}

/**
 * The runtime gives a subagent none of its parent's tools or limits.
 * @param {Bridge} bridge
 * @param {Owned} owner
 * @param {Agent} child
 */
function inherit(bridge, owner, child) {
  const { tools } = bridge.ctx;
  const { restrict, mcp } = owner.params;
  if (restrict) child.ctx.tools.restrict(withoutServerTools(bridge, restrict));
  shapeSubagent(bridge, owner, child);
  offerSkills(bridge, child.ctx, owner.params.skills ?? []);
  const mayUse = (/** @type {string} */ name) =>
    toolListOf(bridge, owner, child)?.includes(name) ?? true;
  for (const tool of owner.tools) {
    if (!tool.concludes && mayUse(tool.name))
      child.ctx.tools.register(definition(bridge, owner, tool));
  }
  // The root's connections are shared, so a server keeps its state and starts only once.
  for (const { serverName } of mcp) {
    for (const { name } of tools.schemas(owner.agent)) {
      const missing = name.startsWith(`mcp__${serverName}__`) && !tools.get(name, child);
      if (missing && mayUse(name)) child.ctx.tools.register(tools.get(name, owner.agent));
    }
    child.ctx.get("mcpResources")?.register(serverName, {
      request: (/** @type {unknown} */ request, /** @type {Execution} */ execution) =>
        bridge.ctx
          .get("mcpResources")
          .request(serverName, request, { ...execution, agent: owner.agent }),
    });
  }
}

/**
 * Listens globally, since that is what reaches subagents.
 * @param {Bridge} bridge
 */
export function serveHost(bridge) {
  const { ctx, wire } = bridge;
  /** Approval requests name a call but not its arguments. @type {WeakMap<Agent, Map<string, unknown>>} */
  const running = new WeakMap();
  /** @type {(owner: Owned, execution: Execution) => boolean} */
  const isAnswer = (owner, { agent, name }) =>
    agent === owner.agent && owner.tools.some((tool) => tool.concludes && tool.name === name);

  ctx.on("agent/created", (/** @type {{ agent: Agent }} */ { agent }) => {
    const owner = parentIdOf(agent) && ownerOf(bridge, agent);
    if (owner) inherit(bridge, owner, agent);
  });

  /** @type {(execution: Execution, next: () => unknown) => Promise<unknown>} */
  const before = async (execution, next) => {
    const { agent, callId, signal } = execution;
    const owner = ownerOf(bridge, agent);
    if (owner?.params.handles.approvals) {
      running.set(agent, (running.get(agent) ?? new Map()).set(callId, execution.arguments));
    }
    if (!owner?.params.handles.before || isAnswer(owner, execution)) return next();
    const call = toolUse(owner, execution);
    const screening = await wire.request("bridge/before-tool", call, signal);
    const denied = screening.needsApproval
      ? await askApproval(bridge, owner, { ...call, subject: "rule" }, signal)
      : screening.denied;
    return denied === null ? next() : { kind: "deny", reason: denied };
  };
  ctx.on("tools/pre-execute", before, { prepend: true });

  ctx.on("tools/result", (/** @type {Execution} */ { agent, callId }) => {
    running.get(agent)?.delete(callId);
  });

  /** @type {(execution: Execution, result: any, next: () => unknown) => Promise<unknown>} */
  const after = async (execution, { content, isError }, next) => {
    const owner = ownerOf(bridge, execution.agent);
    if (!owner?.params.handles.after || isAnswer(owner, execution)) return next();
    const params = { ...toolUse(owner, execution), content, isError };
    const replaced = await wire.request("bridge/after-tool", params, execution.signal);
    if (!replaced) return next();
    const blocks = await admit(bridge, replaced.content);
    return replaced.isError
      ? { kind: "block", feedback: blocks }
      : { kind: "accept", content: blocks };
  };
  ctx.on("tools/post-execute", after);

  ctx.on(
    "approval/request",
    async (/** @type {any} */ request, /** @type {() => unknown} */ next) => {
      const { agent, callId = "", toolName: name, reason, signal } = request;
      const owner = ownerOf(bridge, agent);
      if (!owner?.params.handles.approvals) return next();
      const call = toolUse(owner, {
        agent,
        callId,
        name,
        arguments: running.get(agent)?.get(callId),
      });
      const subject = "escalation";
      const denied = await askApproval(bridge, owner, { ...call, subject, reason }, signal);
      return denied === null ? "allowed-once" : "rejected";
    },
  );

  ctx.on(
    "user-questions/request",
    (/** @type {any} */ request, /** @type {() => unknown} */ next) => {
      const { agent, questions, signal } = request;
      const owner = ownerOf(bridge, agent);
      if (!owner?.params.handles.questions) return next();
      return wire.request("bridge/questions", { sessionId: owner.agent.id, questions }, signal);
    },
  );
}
