// Named subagents: the tool that starts one, and the limits that it works under.
// A child's id begins with its name, so the limits also hold when it is woken after a restart.

/** @import { Subagent } from "./protocol.js" */
/** @import { Agent, Block, Bridge, Context, Execution, Owned } from "./types.js" */
import { randomUUID } from "node:crypto";
import { ownerOf, parentIdOf } from "./lookup.mjs";
import { service } from "./runtime.mjs";

const NAMED_ID = /^([a-z0-9-]+)_[0-9a-f-]{36}$/;
/** The program's part of a system prompt, which comes after every section of the stock one. */
export const INSTRUCTIONS = { name: "dshkit", order: 10300, interpolate: false };

/**
 * The definition that a subagent was started from. One that has gone since leaves it no tools.
 * @param {Owned} owner
 * @param {Agent} child
 * @returns {Partial<Subagent> | undefined}
 */
function definitionOf({ params }, child) {
  const name = NAMED_ID.exec(child.id)?.[1];
  if (!name) return undefined;
  return params.subagents?.find((subagent) => subagent.name === name) ?? { tools: [] };
}

/**
 * The only tools that an agent may use, if it is a named subagent with a list, or works for one.
 * @param {Bridge} bridge
 * @param {Owned} owner
 * @param {Agent} agent
 * @returns {string[] | undefined}
 */
export function toolListOf(bridge, owner, agent) {
  const parentId = parentIdOf(agent);
  if (!parentId || agent === owner.agent) return undefined;
  const inherited = () => toolListOf(bridge, owner, bridge.ctx.agents.get(parentId));
  return definitionOf(owner, agent)?.tools ?? inherited();
}

/**
 * Gives a new subagent its instructions, and hides the built-in tools that it may not use.
 * @param {Bridge} bridge
 * @param {Owned} owner
 * @param {Agent} child
 */
export function shapeSubagent(bridge, owner, child) {
  const allow = toolListOf(bridge, owner, child)?.filter((name) => bridge.ctx.tools.get(name));
  if (allow) child.ctx.tools.restrict({ allow });
  const text = definitionOf(owner, child)?.instructions;
  if (text) child.ctx.systemPrompt.section({ ...INSTRUCTIONS, text });
}

/**
 * @param {Bridge} bridge
 * @param {Subagent} subagent
 * @param {string} task
 * @param {Execution} execution
 * @returns {Promise<Block[]>}
 */
async function delegate({ ctx }, { name, model }, task, { agent, signal }) {
  const run = await ctx.get("subagents").startActivation({
    provider: "spawn",
    label: name,
    childId: `${name}_${randomUUID()}`,
    delivery: "caller",
    signal,
    request: {
      parent: agent,
      prompt: [{ type: "text", text: task }],
      ...(model && { agentOptions: { model } }),
    },
  });
  const stop = () => void run.dispose().catch(() => {});
  signal.addEventListener("abort", stop);
  try {
    signal.throwIfAborted();
    /** @type {{ output: Block[], stopReason: string }} */
    const { output, stopReason } = await run.result;
    const text = output.flatMap((block) => (block.type === "text" ? block.text : [])).join("\n");
    if (stopReason !== "completed")
      throw new Error(`the subagent ${name} did not finish (${stopReason}). ${text}`.trim());
    return [{ type: "text", text: text || `The subagent ${name} finished without an answer.` }];
  } finally {
    signal.removeEventListener("abort", stop);
    await run.dispose();
  }
}

/**
 * Gives the root agent the tool `delegate`.
 * @param {Bridge} bridge
 * @param {Context} scope
 * @param {Subagent[]} subagents
 */
export function offerSubagents(bridge, scope, subagents) {
  if (subagents.length === 0) return;
  service(bridge, "subagents", "run subagents");
  const names = subagents.map(({ name }) => name);
  scope.tools.register({
    name: "delegate",
    description: [
      "Hand a task to one of these specialists, and get its answer. Calls in one message run side by side.",
      ...subagents.map(({ name, description }) => `- ${name}: ${description}`),
    ].join("\n"),
    parameters: {
      type: "object",
      properties: {
        agent: { type: "string", enum: names },
        prompt: {
          type: "string",
          description: "The whole task. The specialist does not see this conversation.",
        },
      },
      required: ["agent", "prompt"],
    },
    isConcurrencySafe: () => true,
    output: {
      schema: {},
      render: (/** @type {unknown} */ _input, /** @type {unknown} */ blocks) => blocks,
    },
    async execute(/** @type {any} */ input, /** @type {Execution} */ execution) {
      const subagent = subagents.find(({ name }) => name === input?.agent);
      if (!subagent) throw new Error(`agent must be one of: ${names.join(", ")}`);
      if (typeof input.prompt !== "string" || !input.prompt.trim())
        throw new Error("prompt must describe the task");
      return delegate(bridge, subagent, input.prompt, execution);
    },
  });
}

/**
 * Refuses whatever a list leaves out, however the subagent came by the tool. Call it after
 * `serveHost`, so that nobody is asked to approve such a call.
 * @param {Bridge} bridge
 */
export function enforceToolLists(bridge) {
  /** @type {(execution: Execution, next: () => unknown) => unknown} */
  const refuseUnlisted = ({ agent, name }, next) => {
    const owner = ownerOf(bridge, agent);
    const allowed = owner && toolListOf(bridge, owner, agent);
    // A workflow's child answers through `structured_output`.
    if (!allowed || allowed.includes(name) || name === "structured_output") return next();
    return { kind: "deny", reason: `this subagent does not have the tool ${name}` };
  };
  bridge.ctx.on("tools/pre-execute", refuseUnlisted, { prepend: true });
}
