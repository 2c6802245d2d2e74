// Checked against both majors of the AI SDK, and never run.

import {
  type APICallError,
  createProviderRegistry,
  customProvider,
  generateText,
  type LanguageModel,
  streamText,
  wrapLanguageModel,
} from "ai";
import { createDsh, type DshMetadata, type DshSettings, isAPICallError } from "dshkit";

const dsh = createDsh({ runtime: { env: process.env }, pool: { size: 2 } });
const settings: DshSettings = { permission: "read-only", mcpServers: { a: { command: "a" } } };

export const models: LanguageModel[] = [
  dsh(),
  dsh.languageModel("deepseek-flash", settings),
  createProviderRegistry({ dsh }).languageModel("dsh:deepseek-flash"),
  customProvider({ languageModels: { agent: dsh() }, fallbackProvider: dsh }).languageModel(
    "agent",
  ),
  wrapLanguageModel({ model: dsh(), middleware: [] }),
];

streamText({ model: dsh(), prompt: "", providerOptions: { dsh: settings } });
const result = await generateText({ model: dsh(), prompt: "" });
export const metadata = result.providerMetadata?.dsh as DshMetadata;

export const status = (error: unknown): APICallError["statusCode"] =>
  isAPICallError(error) ? error.statusCode : undefined;

// @ts-expect-error: not a permission mode
dsh("deepseek-flash", { permission: "all" });
