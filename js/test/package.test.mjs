// The package as a user gets it: types, the packed tarball, and the samples in the manual.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { transformSync } from "esbuild";
import { root } from "../scripts/cargo.mjs";
import { call, reply, startModel } from "./support/setup.mjs";

const SLOW = { timeout: 900_000 };

async function node(args, options) {
  const run = promisify(execFile)(process.execPath, args, options);
  return run.then(
    (it) => it.stdout,
    (error) => assert.fail(error.message + error.stdout),
  );
}
const npm = (args, cwd) => node([process.env.npm_execpath, ...args], { cwd });
const tsc = (project) => node([join(root, "node_modules/typescript/bin/tsc"), "-p", project]);
const installed = (name) => createRequire(import.meta.url)(`${name}/package.json`).version;

function samples() {
  const pages = ["README.md", "docs/ai-sdk.md"].map((page) => join(root, page));
  const text = pages.map((page) => readFileSync(page, "utf8")).join("\n");
  return [...text.matchAll(/^```(?:ts|typescript)\r?\n(.*?)^```/gms)].map((match) => match[1]);
}

for (const project of ["ai-6", "ai-7", "example"]) {
  test(`the types fit: ${project}`, SLOW, () =>
    tsc(join(root, `js/test/types/tsconfig.${project}.json`)),
  );
}

test("the tarball works outside the checkout", SLOW, async (t) => {
  const app = mkdtempSync(join(tmpdir(), "dshkit app "));
  t.after(() => rmSync(app, { recursive: true, force: true }));
  await npm(["pack", "--ignore-scripts", "--pack-destination", app], root);
  const tarball = `./${readdirSync(app)[0]}`;
  writeFileSync(join(app, "package.json"), '{ "type": "module" }');
  const peers = ["ai", "zod", "@types/node"].map((name) => `${name}@${installed(name)}`);
  await npm(
    ["install", "--ignore-scripts", "--prefer-offline", "--no-audit", tarball, ...peers],
    app,
  );

  const files = samples().map((source, index) => {
    writeFileSync(join(app, `sample${index}.ts`), source);
    writeFileSync(join(app, `sample${index}.js`), transformSync(source, { loader: "ts" }).code);
    return `sample${index}`;
  });
  assert.ok(files.length >= 8);

  await t.test("the manual's samples type-check", () => {
    const compilerOptions = {
      module: "nodenext",
      strict: true,
      skipLibCheck: true,
      noEmit: true,
      types: ["node"],
    };
    writeFileSync(join(app, "tsconfig.json"), JSON.stringify({ compilerOptions }));
    return tsc(app);
  });

  for (const file of files) {
    await t.test(`${file} runs`, async (t) => {
      const llm = await startModel(t, {
        on: {
          "order 7": [reply(call("order", { id: 7 })), "It has shipped."],
          "Audit this": [reply(call("structured_output", { risk: "low", findings: [] }))],
          "Start a changelog": [
            reply(call("write", { file_path: "CHANGELOG.md", content: "" })),
            "Done.",
          ],
        },
        otherwise: "Hello.",
      });
      await node([join(app, `${file}.js`)], {
        cwd: llm.workspace,
        env: { ...process.env, ...llm.env },
      });
      // A failed stream only logs its error, so look for the request.
      const callsAtOnce = /^(const .* = )?(await )?(generate|stream)Text\(/m;
      if (callsAtOnce.test(readFileSync(join(app, `${file}.ts`), "utf8"))) {
        assert.notEqual((await llm.requests()).length, 0);
      }
    });
  }

  await t.test("a missing addon is explained", async () => {
    rmSync(
      join(app, `node_modules/dshkit/js/dist/dshkit.${process.platform}-${process.arch}.node`),
    );
    const script = ["-e", 'import("dshkit").then((it) => it.createDsh())'];
    await assert.rejects(node(script, { cwd: app }), /could not load its native addon/);
  });
});
