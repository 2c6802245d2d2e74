// Builds js/dist: the compiled TypeScript and this platform's addon.
// DSHKIT_DEBUG_BUILD=1 makes the addon quicker to build and slower to run.

import { execFileSync } from "node:child_process";
import { copyFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { cargoBuild, root } from "./cargo.mjs";

const profile = process.env.DSHKIT_DEBUG_BUILD ? "dev" : "release";
const library = cargoBuild(["--package", "dshkit-node", "--profile", profile], "cdylib");

execFileSync(process.execPath, [join(root, "node_modules/typescript/bin/tsc")], {
  cwd: root,
  stdio: "inherit",
});

// Writing over an addon in place would crash a process that has it loaded.
const addon = join(root, `js/dist/dshkit.${process.platform}-${process.arch}.node`);
copyFileSync(library, `${addon}.new`);
renameSync(`${addon}.new`, addon);
