// The AI SDK's messages in the core's shapes.

import {
  type LanguageModelV3Prompt,
  type LanguageModelV3ToolResultOutput,
  UnsupportedFunctionalityError,
} from "@ai-sdk/provider";
import { type Approval, type Block, type Message, toJson } from "./native.js";

export function convertPrompt(prompt: LanguageModelV3Prompt) {
  const system: string[] = [];
  const messages: Message[] = [];
  const approvals: Approval[] = [];
  const unanswered = new Set<string>();
  let stamp: string | undefined;
  let hasLateSystem = false;

  for (const message of prompt) {
    if (message.role === "system") {
      system.push(message.content);
      hasLateSystem ||= messages.length > 0;
      continue;
    }
    // The results of the runtime's tools sit inside an assistant message, and split it.
    let content: Block[] | undefined;
    for (const part of message.content) {
      const stamped = part.providerOptions?.dsh?.stamp;
      if (typeof stamped === "string") stamp = stamped;

      if (part.type === "tool-approval-response") {
        approvals.push({ id: part.approvalId, approved: part.approved, reason: part.reason });
      } else if (part.type === "tool-result") {
        content = undefined;
        unanswered.delete(part.toolCallId);
        messages.push({ role: "tool", call_id: part.toolCallId, ...convertOutput(part.output) });
      } else if (part.type === "tool-call" && unanswered.has(part.toolCallId)) {
        // `collect` repeated this call beside its result.
      } else {
        if (!content) {
          content = [];
          messages.push({ role: message.role === "user" ? "user" : "assistant", content });
        }
        if (part.type === "file") content.push(attachment(part));
        else if (part.type === "text" || part.type === "reasoning") {
          content.push({ type: part.type, text: part.text });
        } else if (part.type === "tool-call") {
          const { toolCallId: id, toolName: name, input } = part;
          if (part.providerExecuted) unanswered.add(id);
          content.push({ type: "tool-call", id, name, arguments: toJson(input ?? {}) });
        } else unsupported(part);
      }
    }
  }
  return { system: system.join("\n\n") || undefined, messages, approvals, stamp, hasLateSystem };
}

function convertOutput(output: LanguageModelV3ToolResultOutput) {
  const only = (text: string, is_error: boolean) => ({
    content: [{ type: "text", text } satisfies Block],
    is_error,
  });
  switch (output.type) {
    case "text":
    case "error-text":
      return only(output.value, output.type === "error-text");
    case "json":
      return only(toJson(output.value ?? null), false);
    case "error-json":
      // The AI SDK hands back the error text of the runtime's tools this way.
      return only(typeof output.value === "string" ? output.value : toJson(output.value), true);
    case "execution-denied":
      return only(`The user denied this call${output.reason ? `: ${output.reason}` : "."}`, true);
    case "content": {
      const content = output.value.map((item): Block => {
        if (item.type === "text") return { type: "text", text: item.text };
        return "data" in item ? attachment(item) : unsupported(item);
      });
      return { content, is_error: false };
    }
    default:
      return unsupported(output);
  }
}

function attachment(file: { data: unknown; mediaType: string; filename?: string }): Block {
  const data = toBase64(file.data);
  return file.mediaType.startsWith("image/")
    ? { type: "image", mimeType: file.mediaType, data }
    : { type: "file", name: file.filename ?? "attachment", data };
}

function toBase64(data: unknown): string {
  // The round trip mends line breaks and padding, and throws on what is not base64.
  if (typeof data === "string") return btoa(atob(data));
  if (ArrayBuffer.isView(data)) {
    return Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString("base64");
  }
  // Version 7 has kinds of file data that the V3 types lack.
  const { type, text } = Object(data);
  if (type === "text") return Buffer.from(text).toString("base64");
  throw new UnsupportedFunctionalityError({ functionality: "files given by URL or by reference" });
}

function unsupported(part: { type: string }): never {
  throw new UnsupportedFunctionalityError({ functionality: `"${part.type}" content` });
}
