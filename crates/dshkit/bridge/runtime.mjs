// Everything that the bridge uses of the runtime, and the check at the start that it is all there.
// A hook that never fires or a service that is missing would otherwise lift a restriction silently.
// To use something new, add a line here: a test holds the other files against these names, though
// not against the methods.

/** @import { Bridge, Context } from "./types.js" */
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { PINNED } from "./launch/build.cjs";
import { checkProfile } from "./profile.mjs";
import { Refusal } from "./wire.mjs";

/**
 * Each service, with the methods that the bridge calls. One that names the package it comes `from`
 * is needed only where the profile loads that package; the others are always needed.
 * @type {Record<string, { from?: string, methods: string[] }>}
 */
const SERVICES = {
  agentLoop: { methods: ["createStoredSession"] },
  agents: { methods: ["create", "currentInitiator", "get", "list", "resume", "withInitiator"] },
  attachments: {
    from: "dsh-attachment-local",
    methods: [
      "fileHostPath",
      "imageHostPath",
      "readImage",
      "saveFile",
      "saveImage",
      "validateImage",
    ],
  },
  compaction: { from: "dsh-compaction-basic", methods: ["compactNow"] },
  credentials: { from: "dsh-credentials-local", methods: ["resolve"] },
  fs: { methods: ["editText", "resolve", "stat", "withLock", "writeText"] },
  jobs: { from: "dsh-jobs-local", methods: ["kill", "list", "readAt", "wait"] },
  llm: { methods: ["listProviders", "registration", "resolveCallConfig", "resolveModelInfo"] },
  loader: { methods: ["await", "entries", "import"] },
  mcpResources: { from: "dsh-mcp-resources", methods: ["register", "request"] },
  permissionPresets: { from: "dsh-permission-presets", methods: ["set"] },
  planMode: { from: "dsh-plan-mode", methods: ["get", "set"] },
  profileContext: { methods: [] },
  sandbox: { from: "dsh-sandbox-local", methods: ["confine"] },
  sandboxPolicy: { from: "dsh-sandbox-policy", methods: ["overrideOf", "resolve"] },
  sessionPersistence: {
    from: "dsh-session-persistence-jsonl",
    methods: ["listProjectDirs", "locate", "open"],
  },
  sessions: { methods: ["flush", "get"] },
  skills: { from: "dsh-skill", methods: ["register"] },
  spillStore: { from: "dsh-spill-local", methods: ["saveText"] },
  subagents: {
    from: "dsh-subagent",
    methods: ["drainChildren", "drainDescendants", "startActivation", "waitForChildren"],
  },
  subprocess: { from: "dsh-subprocess-local", methods: ["spawn", "spawnTerminal"] },
  systemPrompt: { methods: ["getSectionOrder", "section", "variable"] },
  tools: { methods: ["execute", "get", "register", "restrict", "schemas"] },
  userQuestions: { from: "dsh-user-questions", methods: [] },
  workingDirectory: { methods: ["ensure", "get", "set"] },
};

/** The events that the bridge listens to. */
const HOOKS = [
  "agent/created",
  "agent/error",
  "agent/pre-step",
  "agent/request",
  "agent/request-error",
  "approval/request",
  "llm/adapters-updated",
  "llm/stream",
  "system-prompt/assemble",
  "tools/execute",
  "tools/post-execute",
  "tools/pre-execute",
  "tools/result",
  "user-questions/request",
];

/**
 * A service that not every profile has.
 * @param {Bridge} bridge
 * @param {string} name
 * @param {string} feature What the caller cannot do without it.
 */
export function service({ ctx }, name, feature) {
  const found = ctx.get(name);
  if (found) return found;
  throw new Refusal("unsupported", `this profile cannot ${feature}: it has no ${name} service`);
}

/**
 * Refuses a runtime on which the bridge could not keep its promises. Call it once all rows loaded.
 * @param {Bridge} bridge
 */
export async function checkRuntime({ ctx, load }) {
  const boot = await load("dsh-app-boot");
  const version = boot.getDshRuntimeVersion?.() ?? "unknown";
  if (version !== PINNED)
    throw new Refusal("runtime", `the runtime is version ${version}, and dshkit needs ${PINNED}`);
  await checkProfile(ctx, boot);
  const missing = [...missingServices(ctx), ...missingHooks(ctx)];
  if (missing.length > 0) throw new Refusal("runtime", `the runtime lacks ${missing.join(", ")}`);
}

/** @param {Context} ctx */
function* missingServices(ctx) {
  const enabled = [...ctx.loader.entries()].filter((entry) => !entry.disabled);
  for (const [name, { from, methods }] of Object.entries(SERVICES)) {
    const found = ctx.get(name);
    const provider = enabled.find(({ options }) => options.name === `@deepseek-ai/${from}`);
    if (found) {
      const absent = methods.filter((method) => typeof found[method] !== "function");
      yield* absent.map((method) => `the method ${name}.${method}`);
    } else if (provider) yield `the service ${name} (row "${provider.options.id}" is not active)`;
    else if (!from) yield `the service ${name}`;
  }
}

/**
 * Listening to an unknown event is no error, so the runtime's catalog of its API is consulted. It
 * is searched as text, which takes a fraction of the time of loading it.
 * @param {Context} ctx
 */
function missingHooks(ctx) {
  const { resolve } = createRequire(ctx.get("profileContext").installAnchor);
  const manifest = resolve("@deepseek-ai/dsh-tool-cordis/package.json");
  const catalog = readFileSync(manifest.replace(/package\.json$/, "lib/types/api-catalog.js"));
  const events = catalog.subarray(catalog.indexOf("const EVENT_API"));
  return HOOKS.filter((hook) => !events.includes(`name: '${hook}',`)).map(
    (hook) => `the hook ${hook}`,
  );
}
