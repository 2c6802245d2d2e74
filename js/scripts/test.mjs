// Runs js/test, or just the files named on the command line, against the scripted model.

import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { cargoBuild, root } from "./cargo.mjs";

const model = cargoBuild(["--package", "dshkit-node", "--example", "scripted_model"], "example");

const folder = join(root, "js/test");
const all = readdirSync(folder).filter((name) => name.endsWith(".test.mjs"));
const named = process.argv.slice(2);
const files = named.length > 0 ? named : all.map((name) => join(folder, name));

// One file at a time: packing rewrites js/dist, which the others import.
const { status } = spawnSync(
  process.execPath,
  ["--test", "--test-concurrency=1", "--test-reporter=spec", ...files],
  { stdio: "inherit", env: { ...process.env, DSHKIT_SCRIPTED_MODEL: model } },
);
process.exit(status ?? 1);
