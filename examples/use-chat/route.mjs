import { mkdtempSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  convertToModelMessages,
  createUIMessageStream,
  createUIMessageStreamResponse,
  isStepCount,
  streamText,
  tool,
  toUIMessageStream,
  validateUIMessages,
} from "ai";
import { createDsh } from "dshkit";
import { z } from "zod";

// One provider serves every user.
export const dsh = createDsh({
  runtime: { cwd: process.env.AGENT_FOLDER ?? mkdtempSync(join(tmpdir(), "dshkit-chat-")) },
  defaults: { requireApproval: [process.platform === "win32" ? "pwsh" : "bash"] },
});

const tools = {
  clock: tool({
    description: "The date and time in a time zone",
    inputSchema: z.object({ timeZone: z.string() }),
    execute: ({ timeZone }) => new Date().toLocaleString("en-GB", { timeZone }),
  }),
};

/** This page is for its developer. A public one would log the error and say less. */
const onError = (/** @type {unknown} */ error) => String(error);

/** @param {Request} request */
export async function POST(request) {
  const messages = await validateUIMessages(await request.json());
  const result = streamText({
    model: dsh("deepseek-flash"),
    instructions: "Keep your answers short.",
    // Stop can leave a call without its result.
    messages: await convertToModelMessages(messages, { ignoreIncompleteToolCalls: true }),
    tools,
    stopWhen: isStepCount(20),
    abortSignal: request.signal,
  });
  // Merging ends the response properly even if the reply fails halfway.
  const stream = createUIMessageStream({
    originalMessages: messages,
    execute: ({ writer }) => writer.merge(toUIMessageStream({ stream: result.stream, onError })),
    onError,
  });
  return createUIMessageStreamResponse({ stream });
}
