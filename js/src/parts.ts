// The core's parts in the AI SDK's shapes.

import type {
  LanguageModelV3Content,
  LanguageModelV3GenerateResult,
  LanguageModelV3Prompt,
  LanguageModelV3StreamPart,
  LanguageModelV3ToolCall,
  LanguageModelV3Usage,
  SharedV3Warning,
} from "@ai-sdk/provider";
import type { Finish, Part, Start, Usage } from "./native.js";
import type { DshMetadata } from "./options.js";

// Without `dynamic`, the AI SDK looks for the tool among the caller's and calls it invalid.
const owner = (byRuntime: boolean) => (byRuntime ? { providerExecuted: true, dynamic: true } : {});

export function convertPart(part: Part, start: Start): LanguageModelV3StreamPart {
  // Only metadata on content comes back in later prompts.
  const providerMetadata = { dsh: { stamp: start.stamp } };
  switch (part.type) {
    case "text-start":
    case "reasoning-start":
      return { ...part, providerMetadata };
    case "tool-input-start":
      return { type: part.type, id: part.id, toolName: part.name, ...owner(part.byRuntime) };
    case "tool-call": {
      const { type, id: toolCallId, name: toolName, input } = part;
      return { type, toolCallId, toolName, input, providerMetadata, ...owner(part.byRuntime) };
    }
    case "tool-result": {
      const { type, id: toolCallId, name: toolName, output: result, isError } = part;
      return { type, toolCallId, toolName, result, isError, providerMetadata, ...owner(true) };
    }
    case "approval-request":
      return { type: "tool-approval-request", approvalId: part.id, toolCallId: part.callId };
    case "finish":
      return convertFinish(part, start);
    default:
      return part;
  }
}

function convertFinish(finish: Finish, { sessionId }: Start): LanguageModelV3StreamPart {
  const { reason, terminalReason, turn } = finish;
  const dsh: DshMetadata = { sessionId };
  if (turn !== null) dsh.turnId = turn;
  if (terminalReason !== null) dsh.terminalReason = terminalReason;
  return {
    type: "finish",
    finishReason: {
      unified: reason === "approval" ? "tool-calls" : reason,
      raw: terminalReason ?? (reason === "stop" ? "completed" : reason),
    },
    usage: convertUsage(finish.usage),
    providerMetadata: { dsh },
  };
}

function convertUsage(usage: Usage): LanguageModelV3Usage {
  const { cache_read_tokens: cacheRead, cache_write_tokens: cacheWrite } = usage;
  const { input_tokens: input, output_tokens: output, reasoning_tokens: reasoning } = usage;
  return {
    inputTokens: { total: input, noCache: input - cacheRead - cacheWrite, cacheRead, cacheWrite },
    outputTokens: { total: output, text: output - reasoning, reasoning },
  };
}

/** A whole stream as one result. */
export async function collect(
  parts: AsyncIterable<LanguageModelV3StreamPart>,
  prompt: LanguageModelV3Prompt,
): Promise<LanguageModelV3GenerateResult> {
  const content: LanguageModelV3Content[] = [];
  let warnings: SharedV3Warning[] = [];
  let block = { text: "" };
  for await (const part of parts) {
    switch (part.type) {
      case "stream-start":
        warnings = part.warnings;
        break;
      case "text-start":
      case "reasoning-start": {
        const type = part.type === "text-start" ? "text" : "reasoning";
        const started = { type, text: "", providerMetadata: part.providerMetadata } as const;
        content.push(started);
        block = started;
        break;
      }
      case "text-delta":
      case "reasoning-delta":
        block.text += part.delta;
        break;
      case "tool-result":
        // `generateText` throws on a result whose call was in an earlier step, as after an approval.
        if (!content.some((it) => it.type === "tool-call" && it.toolCallId === part.toolCallId)) {
          content.push(repeatCall(prompt, part));
        }
        content.push(part);
        break;
      case "tool-call":
      case "tool-approval-request":
        content.push(part);
        break;
      case "finish": {
        const { finishReason, usage, providerMetadata } = part;
        return { content, warnings, finishReason, usage, providerMetadata };
      }
    }
  }
  throw new Error("dsh: the reply ended without a finish");
}

function repeatCall(
  prompt: LanguageModelV3Prompt,
  { toolCallId, toolName }: { toolCallId: string; toolName: string },
): LanguageModelV3ToolCall {
  const earlier = prompt
    .flatMap((message) => (message.role === "assistant" ? message.content : []))
    .filter((part) => part.type === "tool-call")
    .findLast((call) => call.toolCallId === toolCallId);
  const input = JSON.stringify(earlier?.input ?? {});
  return { type: "tool-call", toolCallId, toolName, input, ...owner(true) };
}
