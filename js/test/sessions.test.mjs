// Listing, deleting and rewinding stored sessions.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { getErrorMetadata } from "dshkit";
import { post, typed } from "./support/browser.mjs";
import {
  call,
  provide,
  reply,
  setUp,
  startModel,
  testBoth,
  testOnce,
  user,
} from "./support/setup.mjs";

const write = (file_path) => reply(call("write", { file_path, content: "x" }));
const said = (request) => request.messages.map(([, text]) => text);
const ids = (sessions) => sessions.map((it) => it.id);

testBoth("sessions are listed by label, and a deleted one's chat goes on", async (t, ai) => {
  const { llm, dsh } = await setUp(t, { otherwise: "ok" });
  const ann = dsh(undefined, { labels: { user: "ann" } });
  const bob = dsh(undefined, { labels: { user: "bob" }, title: "Tax", conversationId: "7" });
  const first = await post(ai, [typed("Hello")], { model: ann });
  const second = await post(ai, [typed("Hi")], { model: bob });

  assert.deepEqual(ids(await dsh.sessions.list()), [second.sessionId, first.sessionId]);
  const [found, ...others] = await dsh.sessions.list({ labels: { user: "ann" } });
  assert.deepEqual([found.id, found.title, others], [first.sessionId, "Hello", []]);
  assert.ok(found.sizeBytes > 0 && found.createdAt <= found.lastUsedAt);
  assert.deepEqual(ids(await dsh.sessions.list({ title: "tax" })), [second.sessionId]);
  await assert.rejects(dsh.sessions.list({ labels: { user: undefined } }), /user has no value/);
  await assert.rejects(dsh.sessions.list({ label: "ann" }), /unknown field `label`/);

  await dsh.sessions.delete(first.sessionId);
  await dsh.sessions.delete({ conversationId: "7" });
  assert.deepEqual(await dsh.sessions.list({ otherClients: true }), []);
  await assert.rejects(
    dsh.sessions.delete(first.sessionId),
    (error) => getErrorMetadata(error).kind === "session_not_found",
  );

  await post(ai, [...first.messages, typed("More")], { model: ann });
  assert.deepEqual(said(await llm.last()), ["Hello", "ok", "More"]);
});

testBoth("a rewind takes files and conversation back, and can be undone", async (t, ai) => {
  const options = { defaults: { conversationId: "7", checkpoints: true } };
  const on = { One: [write("a"), "Wrote a."], Two: [write("b"), "Wrote b."] };
  const { llm, dsh, model } = await setUp(t, { on, otherwise: "ok" }, options);
  const files = () => readdirSync(llm.workspace);
  await ai.generateText({ model, prompt: "One" });
  // Plain text, so the session is revised between the turns, and their numbers have a gap.
  const kept = [user("One"), { role: "assistant", content: "Wrote a." }];
  const second = await ai.generateText({ model, messages: [...kept, user("Two")] });
  const { turnId, changedFiles } = second.providerMetadata.dsh;
  assert.deepEqual(changedFiles, [{ path: "b", kind: "added" }]);

  const name = { conversationId: "7" };
  const rewound = await dsh.sessions.rewind(name, { beforeTurn: turnId });
  assert.deepEqual([rewound.turns, rewound.files.length, files()], [1, 1, ["a"]]);
  await dsh.close();

  const restarted = provide(llm, options);
  await restarted.sessions.rewind(name, { undo: true, only: "files" });
  assert.deepEqual(files(), ["a", "b"]);
  await ai.generateText({ model: restarted(), messages: [...kept, user("Three")] });
  assert.deepEqual(said(await llm.last()), ["One", "Wrote a.", "Three"]);
});

testOnce("a fixed session forgets what was rewound", async (t, ai) => {
  const { llm, dsh, model } = await setUp(t, { otherwise: "ok" }, { defaults: { sessionId: "s" } });
  for (const prompt of ["One", "Two"]) await ai.generateText({ model, prompt });
  await assert.rejects(dsh.sessions.rewind("s", {}), /either beforeTurn or undo/);
  await assert.rejects(dsh.sessions.rewind("s", { beforeTurn: 99 }), /has no turn 99/);
  // The second time finds nothing left to do.
  for (const _ of [1, 2]) await dsh.sessions.rewind("s", { beforeTurn: 2, only: "conversation" });
  await ai.generateText({ model, prompt: "Three" });
  assert.deepEqual(said(await llm.last()), ["One", "ok", "Three"]);
});

testOnce("a seeded session stays if it has an open approval", async (t, ai) => {
  const options = { defaults: { requireApproval: ["write"] } };
  const { llm, dsh, model } = await setUp(t, [write("a"), "ok"], options);
  const messages = [user("Hi"), { role: "assistant", content: "Hello." }, user("Go")];
  const asked = await ai.generateText({ model, messages });
  await ai.generateText({ model, messages });
  await dsh.close();
  assert.deepEqual(ids(await provide(llm).sessions.list()), [asked.providerMetadata.dsh.sessionId]);
});

testOnce("a session of its own endpoint does not go on at the harness's", async (t, ai) => {
  const { llm, dsh } = await setUp(t, { otherwise: "ok" }, { defaults: { sessionId: "s" } });
  const own = await startModel(t, { otherwise: "ok" });
  const settings = { baseURL: own.env.DEEPSEEK_BASE_URL, apiKey: "own" };
  await ai.generateText({ model: dsh(undefined, settings), prompt: "Private" });
  await assert.rejects(ai.generateText({ model: dsh(), prompt: "More" }), /endpoint of its own/);
  assert.deepEqual(await llm.requests(), []);
});
