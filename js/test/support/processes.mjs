import { execFileSync } from "node:child_process";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** Runtime options that note the id of each process that they start, and a way to read those. */
export function tracked(llm) {
  const file = join(llm.env.DSH_HOME, "pids");
  const args = ["-c", 'echo $$ >> "$0"; exec "$@"', file, llm.env.DSH_RUNTIME_BIN];
  const pids = () =>
    existsSync(file) ? readFileSync(file, "utf8").trim().split("\n").map(Number) : [];
  return { runtime: { command: "/bin/sh", args }, pids };
}

function table() {
  const rows = execFileSync("ps", ["-A", "-o", "pid=,stat=,args="], { encoding: "utf8" });
  // An orphan's exit status is for init to collect, which a container may lack.
  return rows.split("\n").filter((row) => !/^\s*\d+\s+Z/.test(row));
}

export const isRunning = (pid) => table().some((row) => Number.parseInt(row, 10) === pid);

/** A command that runs for an hour, and a way to tell whether it is running. */
export function sleeper() {
  const command = `sleep 3600.${String(Math.random()).slice(2, 11)}`;
  return { command, isRunning: () => table().some((row) => row.endsWith(` ${command}`)) };
}
