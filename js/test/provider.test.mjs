// The provider object, its options and its processes.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { Worker } from "node:worker_threads";
import { createDsh, loadMcpServers } from "dshkit";
import { loadAddon } from "../dist/native.js";
import { ELSEWHERE, splitSettings } from "../dist/settings.js";
import { isRunning, sleeper, tracked } from "./support/processes.mjs";
import {
  after,
  bash,
  call,
  gated,
  POSIX,
  provide,
  reply,
  setUp,
  startModel,
  testBoth,
  testOnce,
  until,
  user,
} from "./support/setup.mjs";

const support = (name) => fileURLToPath(new URL(`support/${name}`, import.meta.url));

function put(path, text) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text);
  return path;
}

testBoth("it works in a registry and under middleware", async (t, ai) => {
  const { llm, dsh } = await setUp(t, ["ok"]);
  const registry = ai.createProviderRegistry({ dsh });
  const middleware = ai.defaultSettingsMiddleware({ settings: { temperature: 0.5 } });
  const model = ai.wrapLanguageModel({
    model: registry.languageModel("dsh:deepseek-v4-pro"),
    middleware,
  });
  const result = await ai.generateText({ model, prompt: "a" });
  const { body } = await llm.last();
  assert.deepEqual(
    [result.finishReason, result.usage.totalTokens, body.model, body.temperature],
    ["stop", 15, "deepseek-v4-pro", 0.5],
  );
  assert.throws(() => registry.embeddingModel("dsh:x"), ai.NoSuchModelError.isInstance);
  assert.throws(() => registry.imageModel("dsh:x"), ai.NoSuchModelError.isInstance);
});

testOnce("all options are optional, and a wrong one is named", () => {
  assert.equal(createDsh()().modelId, "deepseek-flash");
  assert.equal(createDsh({ runtime: { model: "other" } }).languageModel().modelId, "other");
  assert.throws(() => createDsh({ runtime: { dshhome: "x" } }), /dshhome/);
  assert.throws(() => createDsh({ runtime: { maxTokens: -1 } }), /runtime\.maxTokens/);
  assert.throws(() => createDsh({ runtime: { command: "a", binPath: "b" } }), /not both/);
});

testBoth(
  "a setting that is unknown or of the wrong type throws, wherever it is given",
  async (_t, ai) => {
    await using dsh = createDsh({ runtime: { binPath: "never-started" } });
    const wrong = {
      allowedTools: [],
      toolApproval: { bash: "user-approval" },
      allowTools: "read",
      denyTools: new Set(["bash"]),
      requireApproval: () => true,
      permission: null,
      denyEscalation: "no",
      maxSteps: Number.NaN,
      mcpServers: new Map(),
      beforeTool: "deny",
      conversationId: 7,
      systemPromptMode: "prepend",
    };
    for (const [name, value] of Object.entries(wrong)) {
      const [settings, message] = [{ [name]: value }, new RegExp(name)];
      assert.throws(() => createDsh({ defaults: settings }), { message });
      assert.throws(() => dsh(undefined, settings), { message });
      const providerOptions = { dsh: settings };
      await assert.rejects(ai.generateText({ model: dsh(), prompt: "a", providerOptions }), {
        message,
      });
    }
  },
);

testOnce("each of the library's settings has a field in options.ts", () => {
  const source = readFileSync(new URL("../src/options.ts", import.meta.url), "utf8");
  const body = source.match(/export type DshSettings = \{\n(.*?)\n\};/s)[1];
  const fields = body.match(/(?<=^ {2})\w+(?=\?:)/gm);
  const plain = (name) => name.replaceAll("_", "").toLowerCase();
  const providersOwn = Object.keys(splitSettings({}).own);
  const covered = [...fields.filter((it) => !providersOwn.includes(it)), ...Object.keys(ELSEWHERE)];
  assert.deepEqual(covered.map(plain).sort(), loadAddon().settingNames().map(plain).sort());
});

testOnce(
  "it starts lazily, warms on request, and closes once",
  async (t, ai) => {
    const llm = await startModel(t, [gated(reply("Half"))]);
    const { runtime, pids } = tracked(llm);
    const dsh = provide(llm, { runtime, pool: { size: 2 } });
    const model = dsh();
    assert.deepEqual(pids(), []);
    await dsh.warm();
    assert.equal(pids().filter(isRunning).length, 2);

    const interrupted = assert.rejects(ai.generateText({ model, prompt: "a", maxRetries: 0 }));
    await llm.reached();
    await Promise.all([dsh.close(), dsh.close(), interrupted]);
    await dsh.close();
    await assert.rejects(ai.generateText({ model, prompt: "a" }), /closed/);
    assert.deepEqual(pids().map(isRunning), [false, false]);
  },
  POSIX,
);

for (const ending of ["returns", "parks", "is killed"]) {
  testOnce(
    `a script that never closes and ${ending} leaves no process`,
    async (t) => {
      const sleep = sleeper();
      const last = reply(ending === "parks" ? call("ask", {}) : "Bye.");
      const llm = await startModel(t, [
        reply(bash(sleep.command, { run_in_background: true })),
        gated(last),
      ]);
      const { runtime, pids } = tracked(llm);
      const options = JSON.stringify({ runtime: { ...runtime, env: llm.env, cwd: llm.workspace } });
      const run = promisify(execFile)(process.execPath, [support("script.mjs"), options]);
      await until(t, sleep.isRunning);
      await llm.reached();
      if (ending === "is killed") {
        run.child.kill("SIGKILL");
        await assert.rejects(run);
      } else {
        await llm.open();
        assert.equal((await run).stdout.trim(), ending === "parks" ? "tool-calls" : "stop");
      }
      await until(t, () => !pids().some(isRunning) && !sleep.isRunning());
    },
    POSIX,
  );
}

testOnce("it works in a worker thread, with the worker's environment", async (t) => {
  const llm = await startModel(t, { otherwise: "ok" });
  for (const _ of [1, 2]) {
    const argv = [JSON.stringify({ runtime: { cwd: llm.workspace } }), "close"];
    const worker = new Worker(support("script.mjs"), {
      argv,
      env: { ...process.env, ...llm.env },
      stdout: true,
    });
    assert.deepEqual(await once(worker, "exit"), [0]);
  }
  assert.equal((await llm.requests()).length, 2);
});

testOnce(
  "a worker's commands get what was given, and not what it inherited",
  async (t) => {
    const llm = await startModel(t, [bash("env"), "ok"]);
    const runtime = { cwd: llm.workspace, env: { GIVEN: "on purpose" } };
    const worker = new Worker(support("script.mjs"), {
      argv: [JSON.stringify({ runtime }), "close"],
      env: { ...process.env, ...llm.env, DATABASE_URL: "CANARY" },
      stdout: true,
    });
    assert.deepEqual(await once(worker, "exit"), [0]);
    const seen = JSON.stringify(await llm.last());
    assert.match(seen, /GIVEN=on purpose/);
    assert.doesNotMatch(seen, /CANARY/);
  },
  POSIX,
);

testOnce("the minimal patch takes every shell away", async (t, ai) => {
  const configPath = createRequire(import.meta.url).resolve("dshkit/runtime/cordis.minimal.yml");
  const { llm, model } = await setUp(t, ["ok"], { runtime: { configPath } });
  await ai.generateText({ model, prompt: "a" });
  const { tools } = await llm.last();
  assert.deepEqual(
    tools.filter((name) => /bash|pwsh|job|workflow|run_code/.test(name)),
    [],
  );
  assert.ok(
    ["read", "write", "edit", "subagent", "todo_write"].every((name) => tools.includes(name)),
  );
});

testOnce("binPath, profile, patches and dshHome reach the runtime", async (t, ai) => {
  const llm = await startModel(t, ["ok"]);
  const dshHome = join(llm.workspace, "other home");
  const patches = [
    put(
      join(llm.workspace, "-my patch.yml"),
      "- { id: system-prompt, config: { personaPrefix: PATCHED } }",
    ),
  ];
  const runtime = {
    binPath: llm.env.DSH_RUNTIME_BIN,
    env: { DSH_RUNTIME_BIN: "none" },
    profile: "sdk-minimal",
    patches,
    dshHome,
  };
  await ai.generateText({ model: provide(llm, { runtime })(), prompt: "a" });
  const request = await llm.last();
  assert.match(request.system, /PATCHED/);
  assert.ok(!request.tools.includes("subagent") && existsSync(join(dshHome, "sessions")));
});

testOnce(
  "DSH_SYSTEM_PROMPT sets the persona, and a system prompt can replace it all",
  async (t, ai) => {
    const env = { DSH_SYSTEM_PROMPT: "You are a {{pirate}}." };
    const { llm, dsh, model } = await setUp(t, { otherwise: "ok" }, { runtime: { env } });
    await ai.generateText({ model, prompt: "a" });
    await ai.generateText({
      model: dsh(undefined, { systemPromptMode: "replace" }),
      system: "Only this.",
      prompt: "a",
    });
    const [persona, replaced] = (await llm.requests()).map((request) => request.system);
    assert.match(persona, /You are a \{\{pirate\}\}\./);
    assert.doesNotMatch(persona, /coding agent powered/);
    assert.equal(replaced, "Only this.");
  },
);

testOnce("skills are found in their native folders, beside a .env", async (t, ai) => {
  const { llm, model } = await setUp(t, [reply(call("skill", { name: "beta" })), "ok"]);
  const roots = {
    alpha: [llm.workspace, ".dsh"],
    beta: [llm.workspace, ".agents"],
    gamma: [llm.env.DSH_HOME],
  };
  for (const [name, root] of Object.entries(roots)) {
    put(
      join(...root, "skills", name, "SKILL.md"),
      `---\nname: ${name}\ndescription: About ${name}\n---\nBody of ${name}\n`,
    );
  }
  put(join(llm.workspace, ".env"), "EDITOR=vi\n");
  const result = await ai.generateText({ model, prompt: "a" });
  assert.match(JSON.stringify((await llm.last()).body), /About alpha.*About beta.*About gamma/);
  assert.match(result.toolResults[0].output, /Body of beta/);
});

testBoth("folder, permission and tool lists apply per model and per call", async (t, ai) => {
  const { llm, dsh } = await setUp(t, {
    on: { Write: [reply(call("write", { file_path: "new", content: "x" })), "ok"], Hi: ["Hello."] },
  });
  const cwd = dirname(put(join(llm.workspace, "sub folder", "old"), ""));
  const model = dsh("deepseek-flash", { cwd, allowTools: ["read", "write"] });
  const first = await ai.generateText({ model, prompt: "Hi" });
  assert.deepEqual((await llm.last()).tools.sort(), ["read", "write"]);

  const messages = [...after([user("Hi")], first), user("Write")];
  await ai.generateText({ model, messages, providerOptions: { dsh: { permission: "read-only" } } });
  assert.ok(!existsSync(join(cwd, "new")));
  await ai.generateText({ model, messages });
  assert.ok(existsSync(join(cwd, "new")));
});

testBoth("an MCP server's tools show as the runtime's", async (t, ai) => {
  const { model } = await setUp(t, [reply(call("mcp__shop__stock", {})), "ok"]);
  const shop = {
    command: process.execPath,
    args: [support("mcp-server.mjs")],
    env: { STOCK: "7 left" },
  };
  const result = await ai.generateText({
    model,
    prompt: "a",
    providerOptions: { dsh: { mcpServers: { shop } } },
  });
  assert.deepEqual(
    result.toolResults.map((it) => [it.output, it.providerExecuted]),
    [["7 left", true]],
  );
});

testOnce("an MCP file loads with its variables, and a bad tool is a warning", async (t, ai) => {
  const { model, llm } = await setUp(t, [reply(call("mcp__notes__count", {})), "ok"]);
  const program = "../../crates/dshkit/tests/agent/mcp_server.mjs";
  const notes = { command: "node", args: [`\${env:DSHKIT_TEST_FOLDER}/${program}`], timeout: 60 };
  const file = join(llm.workspace, "mcp.json");
  writeFileSync(file, `// Mine\n${JSON.stringify({ servers: { notes } })}`);
  assert.throws(() => loadMcpServers(file), /DSHKIT_TEST_FOLDER is not set/);
  process.env.DSHKIT_TEST_FOLDER = import.meta.dirname;
  const dsh = { mcpServers: loadMcpServers(file) };
  const result = await ai.generateText({ model, prompt: "a", providerOptions: { dsh } });
  assert.equal(result.toolResults[0].output, "1");
  assert.match(result.warnings[0].message, /mcp__notes__broken is malformed/);
});

testBoth("apiKey and baseURL win over the variables", async (t, ai) => {
  const [llm, other] = [await startModel(t, ["mine"]), await startModel(t, ["other"])];
  const dsh = provide(other, {
    apiKey: "from-the-option",
    baseURL: llm.env.DEEPSEEK_BASE_URL,
    runtime: { env: { DEEPSEEK_API_KEY: "" } },
  });
  assert.equal((await ai.generateText({ model: dsh(), prompt: "a" })).text, "mine");
});
