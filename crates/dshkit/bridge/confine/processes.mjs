// Starts each process of a session with the command line that the host has made for it.

/** @import { Bridge, Module } from "../types.js" */
/** @import { CommandLine, PermissionMode } from "../protocol.js" */
/** @import { Confined, ToolCall } from "./types.js" */
/** @typedef {{ argv: string[], cwd: string, env?: Record<string, string | undefined> }} Spec */
import { existsSync, mkdirSync, realpathSync } from "node:fs";
import { isAbsolute, join, sep } from "node:path";
import { current, currentCall, FULL_ACCESS, modeOf, READ_ONLY } from "./scope.mjs";
import { HAS_DESCRIPTORS, View } from "./view.mjs";

/** These start ripgrep without asking the sandbox. */
const SEARCHES = ["glob", "grep"];
/** They name places that the session cannot reach. */
const RUNTIME_PATHS = ["DSH_HOME", "DSH_PROFILE_DIR"];
/** The runtime adds these for a child even where it has not inherited them. */
const PROXIES = ["http_proxy", "https_proxy", "all_proxy", "no_proxy", "node_use_env_proxy"]
  .flatMap((name) => [name, name.toUpperCase()])
  .map((name) => [name, undefined]);

const OWN_RUNNER =
  "no sandbox backend is usable on this host, so commands are refused: a patch sets runnerCommand, " +
  "which cannot apply the session's confinement. Remove it, and put bubblewrap on PATH";

/** The commands that `confine` has passed, on their way to `spawn`. @type {WeakMap<string[], CommandLine>} */
const lines = new WeakMap();

/**
 * @param {Bridge} bridge
 * @param {Confined} confined
 * @param {PermissionMode} mode
 * @param {AbortSignal} [signal]
 * @param {string[]} [searched]
 */
async function askForLine({ wire }, confined, mode, signal, searched = []) {
  const params = { sessionId: confined.agent?.id ?? "", mode, searched };
  const answer = await wire.request("bridge/command-line", params, signal);
  confined.view = new View(answer.table);
  return "line" in answer ? answer.line : answer;
}

/**
 * `spawn` cannot wait for the host, so a search gets its command line before it starts.
 * @param {Bridge} bridge
 * @param {ToolCall} call
 */
export async function prepareSearch(bridge, call) {
  const confined = current(bridge);
  if (!confined || !SEARCHES.includes(call.execution.name)) return;
  if (modeOf(bridge, confined) === FULL_ACCESS) return;
  const { agent, arguments: input, signal } = call.execution;
  const cwd = await bridge.ctx.get("workingDirectory").ensure(agent);
  const path = String(/** @type {any} */ (input)?.path ?? ".");
  const full = isAbsolute(path) ? path : `${cwd}${sep}${path}`;
  const line = await askForLine(bridge, confined, READ_ONLY, signal, [cwd, full]);
  if ("argv" in line) {
    call.search = line;
    return;
  }
  // Without a sandbox no command runs, so no link can be made, and ripgrep follows none that exists.
  const { view = new View({}) } = confined;
  const onHost = existsSync(full) && realpathSync.native(full);
  if (!onHost || view.locate(onHost)?.host !== onHost)
    throw new Error(`cannot search "${full}": not found`);
  const isCutOut = (/** @type {string} */ inner) =>
    inner.startsWith(join(onHost, sep)) &&
    view.table[inner].access !== "link" &&
    view.locate(inner)?.host !== inner;
  if (Object.keys(view.table).some(isCutOut))
    throw new Error(
      `without a sandbox, "${path}" cannot be searched, as a part of it is hidden; search a folder in it`,
    );
  call.search = "checked";
}

/**
 * @param {Bridge} bridge
 * @param {Module} Provider
 * @param {Module} HarnessError
 */
export function confinedSandbox(bridge, Provider, HarnessError) {
  return class extends Provider {
    /** @type {(command: string[], policy: { mode: PermissionMode }, signal?: AbortSignal) => Promise<object>} */
    async confine(command, policy, signal) {
      const confined = current(bridge);
      if (!confined) throw new Error("no session owns this command");
      if (this.runnerCommand) throw new HarnessError(OWN_RUNNER, "SANDBOX_UNAVAILABLE");
      // A subagent keeps the mode that it started with, which the root's may since have undercut.
      const mode = modeOf(bridge, confined) === READ_ONLY ? READ_ONLY : policy.mode;
      const line = await askForLine(bridge, confined, mode, signal);
      if ("unavailable" in line) throw new HarnessError(line.unavailable, "SANDBOX_UNAVAILABLE");
      const argv = [...command];
      lines.set(argv, line);
      return {
        argv,
        enforcement: "full",
        denialSignatures: [HAS_DESCRIPTORS ? "read-only file system" : "operation not permitted"],
        runnerFailureRules: [{ fatalSignatures: ["bwrap: ", "sandbox-exec: "] }],
      };
    }
  };
}

/**
 * @param {Bridge} bridge
 * @param {Confined | undefined} confined
 * @param {Spec} spec
 * @returns {Spec}
 */
function confineSpec(bridge, confined, spec) {
  const line = lines.get(spec.argv) ?? currentCall(bridge)?.search;
  if (line === "checked") return spec;
  if (!line && modeOf(bridge, confined) === FULL_ACCESS)
    return { ...spec, env: { ...confined?.env, ...spec.env } };
  if (!line || !confined?.view)
    throw new Error(
      `${spec.argv[0]} was started outside the sandbox, which only ${FULL_ACCESS} allows`,
    );

  // `undefined` takes away a variable that the process would inherit.
  const inherited = Object.keys(process.env).map((name) => [name, undefined]);
  const asked = Object.entries(spec.env ?? {}).filter(([name]) => !RUNTIME_PATHS.includes(name));
  const env = Object.fromEntries([...inherited, ...PROXIES, ...Object.entries(line.env), ...asked]);
  if (!line.folderOption) return { ...spec, env, argv: [...line.argv, "--", ...spec.argv] };

  const folder = confined.view.open(confined.view.follow(spec.cwd));
  if (!folder && spec.cwd !== "/") throw new Error(`cannot run in "${spec.cwd}": not found`);
  folder?.close();
  return {
    ...spec,
    env,
    cwd: "/",
    argv: [...line.argv, line.folderOption, spec.cwd, "--", ...spec.argv],
  };
}

/**
 * @param {Bridge} bridge
 * @param {Module} Provider
 */
export function confinedProcesses(bridge, Provider) {
  return class extends Provider {
    /** @param {Spec} spec */
    spawn(spec) {
      const confined = current(bridge);
      const checked = confineSpec(bridge, confined, spec);
      // Output that is too long to keep in memory goes to this folder, which `spawn` reads at once.
      const spillDir = join(confined?.privateFolder ?? "", "spill");
      mkdirSync(spillDir, { recursive: true, mode: 0o700 });
      this.internals.spillDir = spillDir;
      return super.spawn(checked);
    }

    /** @param {Spec} spec */
    async spawnTerminal(spec) {
      return super.spawnTerminal(confineSpec(bridge, current(bridge), spec));
    }
  };
}
