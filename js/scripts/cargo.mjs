import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));

/**
 * Builds one package of the workspace.
 * @param {string[]} args what follows `cargo build`
 * @param {"cdylib" | "example"} kind
 * @returns {string} the path of its artifact of that kind, wherever Cargo put it
 */
export function cargoBuild(args, kind) {
  const report = execFileSync(
    "cargo",
    ["build", "--locked", "--message-format=json-render-diagnostics", ...args],
    { cwd: root, encoding: "utf8", stdio: ["ignore", "pipe", "inherit"], maxBuffer: Infinity },
  );
  const artifact = report
    .split("\n")
    .filter((line) => line.startsWith("{"))
    .map((line) => JSON.parse(line))
    .findLast((line) => line.reason === "compiler-artifact" && line.target.kind.includes(kind));
  /** @type {string[]} */
  const files = artifact.filenames;
  return artifact.executable ?? files.find((file) => /\.(so|dylib|dll)$/.test(file));
}
