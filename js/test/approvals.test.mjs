// Approvals for the runtime's tools.

import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { z } from "zod";
import { decide, post, typed } from "./support/browser.mjs";
import {
  after,
  bash,
  call,
  POSIX,
  provide,
  reply,
  sessionOf,
  setUp,
  testBoth,
  testOnce,
  user,
} from "./support/setup.mjs";

const ASK = { defaults: { requireApproval: ["write"] } };
const write = (file_path) => call("write", { file_path, content: "x" });
const has = (llm, file) => existsSync(join(llm.workspace, file));
const states = (page) => page.tools.map((part) => part.state);

testBoth("a call runs once it is approved, and not if it is denied", async (t, ai) => {
  const { llm, model } = await setUp(
    t,
    [reply("Writing.", write("a"), write("b"), call("glob", { pattern: "*" })), "Done.", "Again."],
    ASK,
  );
  const first = await post(ai, [typed("Go")], { model });
  assert.deepEqual([states(first), has(llm, "a")], [["approval-requested"], false]);

  const approved = decide(first, true);
  assert.ok(ai.lastAssistantMessageIsCompleteWithApprovalResponses({ messages: approved }));
  const second = await post(ai, approved, { model });
  const third = await post(ai, decide(second, false, "Not b."), { model });

  assert.deepEqual(states(third), ["output-available", "output-denied", "output-available"]);
  assert.deepEqual([has(llm, "a"), has(llm, "b"), third.text], [true, false, "Done."]);
  assert.match((await llm.last()).results[1].text, /Not b\./);
  assert.equal(
    (await post(ai, [...third.messages, typed("More")], { model })).sessionId,
    first.sessionId,
  );
});

testBoth("approvals work through generateText", async (t, ai) => {
  const { llm, model } = await setUp(
    t,
    { on: { Go: [reply(write("a")), "Done."], More: ["Again."] } },
    ASK,
  );
  for (const approved of [false, true]) {
    const first = await ai.generateText({ model, prompt: "Go" });
    const { approvalId } = first.content.find((part) => part.type === "tool-approval-request");
    const answer = { type: "tool-approval-response", approvalId, approved, providerExecuted: true };
    const messages = [...after([user("Go")], first), { role: "tool", content: [answer] }];
    const second = await ai.generateText({ model, messages });
    assert.deepEqual([second.text, has(llm, "a")], ["Done.", approved]);
    const third = await ai.generateText({
      model,
      messages: [...after(messages, second), user("More")],
    });
    assert.equal(sessionOf(third), sessionOf(first));
  }
});

testBoth("calls that run in parallel never leave the page waiting", async (t, ai) => {
  const [glob, grep] = [
    call("glob", { pattern: "*" }),
    call("grep", { pattern: "x", path: fileURLToPath(import.meta.url) }),
  ];
  const { model } = await setUp(t, [reply(glob, grep, glob, grep), "Done."], {
    defaults: { requireApproval: ["grep"] },
  });
  let page = await post(ai, [typed("Go")], { model });
  for (const _ of [1, 2]) {
    const messages = decide(page, true);
    assert.ok(ai.lastAssistantMessageIsCompleteWithApprovalResponses({ messages }));
    page = await post(ai, messages, { model });
  }
  assert.deepEqual([page.text, states(page)], ["Done.", Array(4).fill("output-available")]);
});

testBoth(
  "an approval that reaches another process lets the call be made once",
  async (t, ai) => {
    const append = reply(bash("echo x >> log"));
    const options = { defaults: { requireApproval: true } };
    const { llm, model } = await setUp(t, [append, append, append], options);
    const first = await post(ai, [typed("Go")], { model });
    const second = await post(ai, decide(first, true), { model: provide(llm, options)() });
    assert.deepEqual(states(second), ["output-error", "output-available", "approval-requested"]);
    assert.equal(readFileSync(join(llm.workspace, "log"), "utf8"), "x\n");
  },
  POSIX,
);

testBoth("a denial that reaches another process is told to the model", async (t, ai) => {
  const { llm, model } = await setUp(t, [reply(write("a")), "Fine."], ASK);
  const first = await post(ai, [typed("Go")], { model });
  await post(ai, decide(first, false, "No way."), { model: provide(llm, ASK)() });
  assert.deepEqual((await llm.last()).results, [
    { name: "write", text: "The user denied this call: No way.", isError: true },
  ]);
});

testOnce("an approval of other input than was asked about runs nothing", async (t, ai) => {
  const { llm, model } = await setUp(t, [reply(write("a")), "Fine."], ASK);
  const page = await post(ai, [typed("Go")], { model });
  page.tools[0].input.file_path = "harmless";
  await post(ai, decide(page, true), { model });
  assert.ok(!has(llm, "a"));
});

testBoth(
  "leaving the sandbox asks by default, and can be refused outright",
  async (t, ai) => {
    const escalate = bash("touch out", {
      sandbox_permissions: "workspace-write",
      justification: "To write",
    });
    const { llm, dsh, model } = await setUp(
      t,
      { on: { Go: [reply(escalate), "Done."] } },
      { defaults: { permission: "read-only" } },
    );
    const refused = await post(ai, [typed("Go")], {
      model: dsh("deepseek-flash", { denyEscalation: true }),
    });
    const asked = await post(ai, [typed("Go")], { model });
    assert.deepEqual(
      [states(refused), states(asked), has(llm, "out")],
      [["output-error"], ["approval-requested"], false],
    );
    await post(ai, decide(asked, true), { model });
    assert.ok(has(llm, "out"));
  },
  POSIX,
);

testBoth("the caller's tools keep their own needsApproval", async (t, ai) => {
  const { llm, model } = await setUp(t, [reply(call("pay", {}), call("ping", {})), "Paid."], {
    defaults: { requireApproval: true },
  });
  const inputSchema = z.object({});
  const tools = {
    pay: ai.tool({ inputSchema, needsApproval: true, execute: () => "receipt" }),
    ping: ai.tool({ inputSchema, execute: () => "pong" }),
  };
  const first = await post(ai, [typed("Pay")], { model, tools });
  assert.deepEqual(states(first), ["approval-requested", "output-available"]);
  const second = await post(ai, decide(first, true), { model, tools });
  assert.deepEqual([second.text, second.sessionId], ["Paid.", first.sessionId]);
  assert.deepEqual(
    (await llm.last()).results.map((it) => it.text),
    ["receipt", "pong"],
  );
});

testBoth("a subagent's call needs approval too", async (t, ai) => {
  const delegate = call("subagent", { description: "Write", prompt: "child task" });
  const { llm, model } = await setUp(
    t,
    {
      on: {
        "parent task": [reply(delegate), { ...reply("FINAL"), after_reports: 1 }],
        "child task": [reply(write("a")), "Written."],
      },
    },
    ASK,
  );
  const first = await post(ai, [typed("parent task")], { model });
  assert.ok(!has(llm, "a"));
  const second = await post(ai, decide(first, true), { model });
  assert.deepEqual(
    [has(llm, "a"), states(second)],
    [true, ["output-available", "output-available"]],
  );
  assert.match(second.text, /FINAL$/);
});

testOnce(
  "a signal that fires after its request has ended leaves the approval open",
  async (t, ai) => {
    const { llm, model } = await setUp(t, [reply(write("a")), "Done."], ASK);
    const request = new AbortController();
    const first = await post(ai, [typed("Go")], { model, abortSignal: request.signal });
    request.abort();
    const second = await post(ai, decide(first, true), { model });
    assert.deepEqual([second.sessionId, has(llm, "a")], [first.sessionId, true]);
  },
);
