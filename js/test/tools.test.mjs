// The runtime's tools, and the caller's.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { z } from "zod";
import { post, typed } from "./support/browser.mjs";
import {
  after,
  all,
  bash,
  call,
  POSIX,
  provide,
  reply,
  sessionOf,
  setUp,
  testBoth,
  testOnce,
  until,
  user,
} from "./support/setup.mjs";

const inputSchema = z.object({ city: z.string(), unit: z.string().default("C") });
const weather = (city) => call("weather", { city });
const texts = (request) => request.results.map((result) => result.text);
const sessions = async (llm) => new Set((await llm.requests()).map((it) => it.sessionId)).size;

/** Stops at a call of a tool that has no `execute`, and gives the history with its result. */
async function parkAndAnswer(ai, model) {
  const tools = { weather: ai.tool({ inputSchema }) };
  const first = await ai.generateText({ model, tools, prompt: "Weather?" });
  assert.equal(first.finishReason, "tool-calls");
  const [{ toolCallId, toolName }] = first.toolCalls;
  const result = {
    type: "tool-result",
    toolCallId,
    toolName,
    output: { type: "text", value: "sunny" },
  };
  return {
    id: sessionOf(first),
    tools,
    messages: [...after([user("Weather?")], first), { role: "tool", content: [result] }],
  };
}

testBoth(
  "the runtime's tools show with their input and results",
  async (t, ai) => {
    const calls = reply(bash("echo hi"), call("read", { file_path: "none" }), call("nonesuch", {}));
    const { model } = await setUp(t, {
      on: { Go: [{ ...calls, chunk_chars: 9 }, "Done."] },
      otherwise: "ok",
    });
    const parts = await all(ai.streamText({ model, prompt: "Go" }).fullStream);
    const [start, ...rest] = parts.filter((part) => part.type.startsWith("tool-input"));
    const deltas = rest
      .filter((part) => part.id === start.id && part.delta)
      .map((part) => part.delta);
    assert.ok(deltas.length > 1);
    assert.equal(JSON.parse(deltas.join("")).command, "echo hi");
    assert.equal(parts.filter((part) => part.type === "finish-step").length, 1);

    const page = await post(ai, [typed("Go")], { model });
    assert.deepEqual(
      page.tools.map((it) => [it.type, it.toolName, it.providerExecuted, it.state]),
      [
        ["dynamic-tool", "bash", true, "output-available"],
        ["dynamic-tool", "read", true, "output-error"],
        ["dynamic-tool", "nonesuch", true, "output-error"],
      ],
    );
    assert.match(page.tools[0].output, /^hi/);
    assert.match(page.tools[1].errorText, /none/);
    // Even the call of an unknown tool can be seeded elsewhere.
    assert.equal(
      (await post(ai, [typed("Edited"), page.messages[1], typed("Next")], { model })).text,
      "ok",
    );
  },
  POSIX,
);

testBoth("the caller's tools run in parallel, within one turn", async (t, ai) => {
  const cities = Array.from({ length: 12 }, (_, n) => `city ${n}`);
  const { llm, model } = await setUp(t, {
    on: { Weather: [reply("Checking.", ...cities.map(weather)), reply(weather("last")), "Mild."] },
  });
  for (const run of [ai.generateText, ai.streamText]) {
    let [started, release] = [0];
    const allStarted = new Promise((resolve) => {
      release = resolve;
    });
    const execute = async ({ city, unit }) => {
      if (++started === cities.length) release();
      await allStarted;
      return { city, unit };
    };
    const tools = { weather: ai.tool({ description: "The weather", inputSchema, execute }) };
    const result = await run({ model, tools, prompt: "Weather?", stopWhen: ai.stepCountIs(5) });
    assert.deepEqual([await result.text, (await result.steps).length], ["Mild.", 3]);
    assert.deepEqual(
      texts(await llm.last()),
      [...cities, "last"].map((city) => JSON.stringify({ city, unit: "C" })),
    );
  }
  assert.equal(await sessions(llm), 2);
  const offered = (await llm.last()).body.tools.find((tool) => tool.name === "weather");
  assert.deepEqual([offered.description, offered.input_schema.required], ["The weather", ["city"]]);
});

testBoth(
  "both kinds of tool mix in one message",
  async (t, ai) => {
    const mixed = reply(
      call("glob", { pattern: "*" }),
      weather("Oslo"),
      bash("echo between"),
      weather("Rome"),
      call("glob", { pattern: "x" }),
    );
    const { llm, model } = await setUp(t, [mixed, "Done.", "Again."]);
    const tools = { weather: ai.tool({ inputSchema, execute: ({ city }) => city }) };
    const page = await post(ai, [typed("Go")], { model, tools });
    assert.deepEqual(
      page.tools.map((it) => it.state),
      Array(5).fill("output-available"),
    );
    assert.deepEqual(
      (await llm.last()).results.map((it) => it.name),
      ["glob", "weather", "bash", "weather", "glob"],
    );
    await post(ai, [...page.messages, typed("More")], { model, tools });
    assert.equal(await sessions(llm), 1);
  },
  POSIX,
);

testBoth("a tool's error and bad input go back to the model", async (t, ai) => {
  const calls = reply(weather("Atlantis"), call("weather", { town: 1 }));
  const { llm, model } = await setUp(t, [calls, "Sorry."]);
  const execute = () => Promise.reject(new Error("sunk"));
  const tools = { weather: ai.tool({ inputSchema, execute }) };
  const result = await ai.generateText({ model, tools, prompt: "a", stopWhen: ai.stepCountIs(3) });
  const { results } = await llm.last();
  assert.deepEqual([result.text, results.map((it) => it.isError)], ["Sorry.", [true, true]]);
  assert.match(results[0].text, /sunk/);
  assert.equal(await sessions(llm), 1);
});

testBoth("a tool without execute is answered from the browser", async (t, ai) => {
  const { llm, model } = await setUp(t, [reply(weather("Oslo")), "Sunny."]);
  const tools = { weather: ai.tool({ inputSchema }) };
  const page = await post(ai, [typed("Weather?")], { model, tools });
  Object.assign(page.tools[0], { state: "output-available", output: "sunny" });
  const next = await post(ai, page.messages, { model, tools });
  assert.deepEqual([next.text, next.sessionId], ["Sunny.", page.sessionId]);
  assert.deepEqual(texts(await llm.last()), ["sunny"]);
});

testBoth("results that reach another process work, with nothing added", async (t, ai) => {
  const { llm, model } = await setUp(t, [reply(weather("Oslo")), "Sunny."]);
  const { tools, messages } = await parkAndAnswer(ai, model);
  assert.equal((await ai.generateText({ model: provide(llm)(), tools, messages })).text, "Sunny.");
  const request = await llm.last();
  assert.deepEqual(request.messages, [
    ["user", "Weather?"],
    ["assistant", ""],
    ["user", ""],
  ]);
  assert.deepEqual(texts(request), ["sunny"]);
});

testBoth("results may come together with a new message", async (t, ai) => {
  const { llm, model } = await setUp(t, [reply(weather("Oslo")), "Both."]);
  const { id, tools, messages } = await parkAndAnswer(ai, model);
  const next = await ai.generateText({ model, tools, messages: [...messages, user("And Rome?")] });
  const request = await llm.last();
  assert.deepEqual([next.text, sessionOf(next)], ["Both.", id]);
  assert.deepEqual([texts(request), request.messages.at(-1)], [["sunny"], ["user", "And Rome?"]]);
});

testOnce("a parked turn expires, and its results still work", async (t, ai) => {
  const { llm, model } = await setUp(
    t,
    { sequence: [reply(weather("Oslo"))], otherwise: "Sunny." },
    { conversations: { parkedTimeoutMs: 1 } },
  );
  const { id, tools, messages } = await parkAndAnswer(ai, model);
  const other = provide(llm)("deepseek-flash", { sessionId: id });
  await until(t, () =>
    ai
      .generateText({ model: other, prompt: "Mine" })
      .catch((error) => assert.match(error.message, /busy/)),
  );
  const next = await ai.generateText({ model, tools, messages });
  assert.notEqual(sessionOf(next), id);
  assert.deepEqual(texts(await llm.last()), ["sunny"]);
});

testOnce("a fixed session gets late results after a restart", async (t, ai) => {
  const options = { runtime: { sessionId: "fixed" } };
  const { llm, dsh, model } = await setUp(t, [reply(weather("Oslo")), "Sunny."], options);
  const { tools, messages } = await parkAndAnswer(ai, model);
  await dsh.close();
  assert.equal(
    (await ai.generateText({ model: provide(llm, options)(), tools, messages })).text,
    "Sunny.",
  );
  assert.match((await llm.last()).messages.at(-1)[1], /returned:\s+sunny/);
});

testOnce("a new message to a fixed session ends its parked turn", async (t, ai) => {
  const { model } = await setUp(t, [reply(weather("Oslo")), "Fine."], {
    runtime: { sessionId: "fixed" },
  });
  await parkAndAnswer(ai, model);
  assert.equal((await ai.generateText({ model, prompt: "Never mind" })).text, "Fine.");
});

testOnce("parked turns starve nobody, not even a tool that calls the model", async (t, ai) => {
  const { model } = await setUp(
    t,
    { on: { Weather: [reply(weather("Oslo")), "Outer."], inner: ["Inner."] } },
    { pool: { maxConcurrentCalls: 1 } },
  );
  await Promise.all([1, 2, 3].map(() => parkAndAnswer(ai, model)));
  const execute = async () => (await ai.generateText({ model, prompt: "inner" })).text;
  const tools = { weather: ai.tool({ inputSchema, execute }) };
  const result = await ai.generateText({
    model,
    tools,
    prompt: "Weather?",
    stopWhen: ai.stepCountIs(2),
  });
  assert.deepEqual([result.steps[0].toolResults[0].output, result.text], ["Inner.", "Outer."]);
});

testBoth("a caller's tool takes the place of a built-in with its name", async (t, ai) => {
  const { llm, model } = await setUp(t, [reply(call("read", { page: 3 })), "Done."]);
  const read = ai.tool({
    inputSchema: z.object({ page: z.number() }),
    execute: ({ page }) => `page ${page}`,
  });
  await ai.generateText({ model, tools: { read }, prompt: "a", stopWhen: ai.stepCountIs(2) });
  assert.deepEqual(texts(await llm.last()), ["page 3"]);
});

testBoth("prepareStep can change the model and take the tools away", async (t, ai) => {
  const { llm, dsh, model } = await setUp(t, [reply(weather("Oslo")), "Done."]);
  await ai.generateText({
    model,
    tools: { weather: ai.tool({ inputSchema, execute: () => "sunny" }) },
    prompt: "a",
    stopWhen: ai.stepCountIs(2),
    prepareStep: ({ stepNumber }) =>
      stepNumber ? { model: dsh("deepseek-v4-pro"), toolChoice: "none" } : {},
  });
  const request = await llm.last();
  assert.deepEqual(
    [request.body.model, request.tools, texts(request)],
    ["deepseek-v4-pro", [], ["sunny"]],
  );
});

testBoth("a subagent can use the caller's tools, and no denied one", async (t, ai) => {
  const delegate = call("subagent", { description: "Ask", prompt: "child task" });
  const { llm, model } = await setUp(
    t,
    {
      on: {
        "parent task": [reply(delegate), { ...reply("FINAL"), after_reports: 1 }],
        "child task": [reply(call("read", { file_path: "secret" }), weather("Oslo")), "Reported."],
      },
    },
    { defaults: { denyTools: ["read"] } },
  );
  writeFileSync(join(llm.workspace, "secret"), "HIDDEN");
  const tools = { weather: ai.tool({ inputSchema, execute: () => "sunny" }) };
  const page = await post(ai, [typed("parent task")], { model, tools });
  assert.match(page.text, /FINAL$/);
  const child = (await llm.requests()).findLast((it) => it.sessionId !== page.sessionId);
  assert.deepEqual([child.results[0].isError, child.results[1].text], [true, "sunny"]);
  assert.equal(await sessions(llm), 2);
});
