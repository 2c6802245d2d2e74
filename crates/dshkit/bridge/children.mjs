// The processes that the runtime starts. If the runtime dies the host ends them, so it is told of
// each. If the host dies, that falls to the runtime as it exits.

/** @import { ChildProcess } from "node:child_process" */
import { subscribe } from "node:diagnostics_channel";
import { readdirSync, readFileSync } from "node:fs";

/** @param {(method: string, params: object) => void} notify */
export function reportChildren(notify) {
  /** @type {Set<number>} */
  const running = new Set();
  subscribe("child_process", (message) => {
    const child = /** @type {{ process: ChildProcess }} */ (message).process;
    child.once("spawn", () => {
      const pid = /** @type {number} */ (child.pid);
      running.add(pid);
      notify("bridge.child", { pid, running: true });
      child.once("exit", () => {
        running.delete(pid);
        notify("bridge.child", { pid, running: false });
      });
    });
  });
  process.once("exit", () => {
    // A child that has not been reaped keeps its number, so neither can name a stranger.
    for (const pid of running) [-pid, pid].forEach(kill);
    markedDescendants().forEach(kill);
  });
}

/** On Linux the host marks the runtime with a limit on file locks, which descendants inherit. */
function markedDescendants() {
  const mark = readProc("self", "limits").match(/^Max file locks +\d{19} /m)?.[0];
  if (!mark) return [];
  const startOf = (/** @type {string} */ pid) =>
    Number(readProc(pid, "stat").split(") ").at(-1)?.split(" ")[19]);
  // A launcher that started the runtime bears the mark too, but is older.
  const born = startOf("self");
  return readdirSync("/proc")
    .filter((pid) => startOf(pid) > born && readProc(pid, "limits").includes(mark))
    .map(Number);
}

/**
 * @param {string} pid
 * @param {string} name
 */
function readProc(pid, name) {
  try {
    return readFileSync(`/proc/${pid}/${name}`, "utf8");
  } catch {
    return "";
  }
}

/** @param {number} pid */
function kill(pid) {
  try {
    process.kill(pid, "SIGKILL");
  } catch {
    // It has ended already.
  }
}
