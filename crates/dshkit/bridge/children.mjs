// Tells the host which processes the runtime starts, so that it can end them if the runtime dies.

import { subscribe } from "node:diagnostics_channel";

/** @param {(method: string, params: object) => void} notify */
export function reportChildren(notify) {
  subscribe("child_process", (message) => {
    const child = /** @type {{ process: import("node:child_process").ChildProcess }} */ (message)
      .process;
    /** @param {boolean} running */
    const report = (running) => () => notify("bridge.child", { pid: child.pid, running });
    child.once("spawn", report(true)).once("exit", report(false));
  });
}
