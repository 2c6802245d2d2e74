// One call's options in the core's shapes, and a warning for each that has no place there.

import type { LanguageModelV3CallOptions, SharedV3Warning } from "@ai-sdk/provider";
import { toJson } from "./native.js";
import type { DshSettings } from "./options.js";
import { convertPrompt } from "./prompt.js";

/** Version 7 passes `reasoning` to a V3 model too. */
type CallOptions = LanguageModelV3CallOptions & { reasoning?: string };

const UNSUPPORTED = ["topP", "topK", "presencePenalty", "frequencyPenalty", "seed"] as const;

const EFFORTS: Record<string, string> = {
  none: "off",
  minimal: "low",
  medium: "high",
  xhigh: "max",
};

/** Later settings win, except where they are undefined. */
export function mergeSettings(...layers: (object | undefined)[]): DshSettings {
  const entries = layers.flatMap((layer) => Object.entries(layer ?? {}));
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

export function convertRequest(model: string, modelSettings: DshSettings, options: CallOptions) {
  const {
    cwd,
    permission,
    allowTools,
    denyTools,
    mcpServers,
    requireApproval,
    denyEscalation,
    provider,
    reasoningEffort,
    maxSteps,
    systemPromptMode,
    sessionId,
    ...unknown
  } = mergeSettings(modelSettings, options.providerOptions?.dsh);
  const { hasLateSystem, ...prompt } = convertPrompt(options.prompt);

  const warnings: SharedV3Warning[] = [
    ...ignored(options),
    ...Object.keys(unknown).map((key) => `providerOptions.dsh.${key}`),
  ].map((feature) => ({ type: "unsupported", feature }));
  if (hasLateSystem) {
    const details = "They were added to the system prompt at the top.";
    warnings.push({ type: "compatibility", feature: "system messages in mid-history", details });
  }

  const toolless = options.toolChoice?.type === "none";
  const request = toJson({
    ...prompt,
    sessionId,
    systemPromptMode,
    tools: toolless ? [] : (options.tools ?? []).filter((tool) => tool.type === "function"),
    agent: {
      cwd,
      permission,
      denyEscalation,
      ...(toolless ? { allowTools: [] } : { allowTools, denyTools, mcpServers, requireApproval }),
    },
    model: {
      provider,
      model,
      reasoningEffort: reasoningEffort ?? convertEffort(options.reasoning, warnings),
      maxTokens: options.maxOutputTokens,
      temperature: options.temperature,
      stopSequences: options.stopSequences,
      maxSteps,
      outputSchema: outputSchema(options.responseFormat),
    },
  });
  return { request, warnings };
}

function* ignored(options: CallOptions): Generator<string> {
  yield* UNSUPPORTED.filter((name) => options[name] != null);
  const choice = options.toolChoice?.type;
  if (choice === "required" || choice === "tool") yield "toolChoice";
  if (options.includeRawChunks) yield "includeRawChunks";
  // The AI SDK adds a user agent of its own to every call.
  const headers = Object.entries(options.headers ?? {});
  if (headers.some(([name, value]) => value != null && name.toLowerCase() !== "user-agent")) {
    yield "headers";
  }
  for (const tool of options.tools ?? []) {
    if (tool.type !== "function") yield `provider tool ${tool.id}`;
    else if (tool.strict) yield `strict on tool ${tool.name}`;
    if ("inputExamples" in tool && tool.inputExamples) yield `inputExamples on tool ${tool.name}`;
  }
}

function convertEffort(reasoning: string | undefined, warnings: SharedV3Warning[]) {
  if (reasoning === undefined || reasoning === "provider-default") return undefined;
  const effort = EFFORTS[reasoning] ?? reasoning;
  if (effort !== reasoning && reasoning !== "none") {
    const details = `"${reasoning}" was sent as "${effort}".`;
    warnings.push({ type: "compatibility", feature: "reasoning", details });
  }
  return effort;
}

function outputSchema(format: CallOptions["responseFormat"]) {
  if (format?.type !== "json") return undefined;
  return { title: format.name, description: format.description, ...format.schema };
}
