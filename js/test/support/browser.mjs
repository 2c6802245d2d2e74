// What `useChat` and its route do to a history, without a browser.

/** Posts `messages`, and returns them with the reply, as they would come back through JSON. */
export async function post(ai, messages, options) {
  const result = ai.streamText({
    messages: await ai.convertToModelMessages(await ai.validateUIMessages({ messages })),
    stopWhen: ai.stepCountIs(10),
    ...options,
  });
  const continued = messages.at(-1).role === "assistant";
  let message = continued ? structuredClone(messages.at(-1)) : undefined;
  const stream = result.toUIMessageStream({
    originalMessages: messages,
    generateMessageId: () => crypto.randomUUID(),
    onError: String,
  });
  for await (message of ai.readUIMessageStream({ message, stream, terminateOnError: true }));
  const all = JSON.parse(
    JSON.stringify([...messages.slice(0, continued ? -1 : undefined), message]),
  );
  return {
    messages: all,
    tools: all.at(-1).parts.filter((part) => part.toolCallId),
    text: await result.text,
    sessionId: (await result.providerMetadata).dsh.sessionId,
  };
}

export const typed = (text) => ({
  id: crypto.randomUUID(),
  role: "user",
  parts: [{ type: "text", text }],
});

/** Clicks Approve or Deny on the open request. */
export function decide(page, approved, reason) {
  const part = page.tools.find((it) => it.state === "approval-requested");
  Object.assign(part, {
    state: "approval-responded",
    approval: { ...part.approval, approved, reason },
  });
  return page.messages;
}
