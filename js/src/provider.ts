import { isMainThread } from "node:worker_threads";
import {
  type LanguageModelV3,
  NoSuchModelError,
  type ProviderV3,
  type SharedV3Warning,
} from "@ai-sdk/provider";
import { rethrow } from "./errors.js";
import { type Backend, createModel } from "./model.js";
import { loadAddon, type NativeChat, toJson } from "./native.js";
import type { DshModelSettings, DshOptions } from "./options.js";
import { createSessions, type DshSessions } from "./sessions.js";
import { checkSettings, mergeSettings } from "./settings.js";

/** A DeepSeek Harness agent as a source of AI SDK language models. */
export interface DshProvider extends ProviderV3, AsyncDisposable {
  /** The same as `languageModel`. */
  (modelId?: string, settings?: DshModelSettings): LanguageModelV3;
  /** The agent, thinking with this model. Without an id, `runtime.model`. */
  languageModel(modelId?: string, settings?: DshModelSettings): LanguageModelV3;
  /** Lists, deletes and rewinds stored sessions. */
  readonly sessions: DshSessions;
  /** Installs and starts the runtime now, so that the first call does not wait for it. */
  warm(): Promise<void>;
  /** Ends every call and process. Closing twice is fine, and a script exits without it. */
  close(): Promise<void>;
}

const REMOVED_VARIABLES = { DSH_CWD: "runtime.cwd", DSH_SESSION_ROOT: "runtime.dshHome" };

/** Makes a provider. Nothing is installed or started until the first call. */
export function createDsh(options: DshOptions = {}): DshProvider {
  const { runtime: { sessionId, ...runtime } = {}, defaults, apiKey, baseURL, ...rest } = options;
  // A worker's `process.env` is its own copy, which native code cannot see.
  const inherited = isMainThread ? {} : process.env;
  const inheritedNames = Object.keys(inherited).filter((name) => runtime.env?.[name] === undefined);
  const env = {
    ...inherited,
    ...runtime.env,
    ...(apiKey !== undefined && { DEEPSEEK_API_KEY: apiKey }),
    ...(baseURL !== undefined && { DEEPSEEK_BASE_URL: baseURL }),
  };
  const shared = mergeSettings(
    checkSettings({ sessionId }, "runtime"),
    checkSettings(defaults, "defaults"),
  );
  const chat = openChat({ ...rest, runtime: { ...runtime, env, inheritedNames } });

  let isPrepared = false;
  const backend: Backend = {
    async ready() {
      if (!isPrepared) await chat.prepare().catch(rethrow);
      isPrepared = true;
      return chat;
    },
    warnings: Object.entries(REMOVED_VARIABLES)
      .filter(([name]) => runtime.env?.[name])
      .map(
        ([feature, use]): SharedV3Warning => ({
          type: "unsupported",
          feature,
          details: `Use ${use}.`,
        }),
      ),
  };
  const languageModel = (modelId = chat.defaultModel, settings?: DshModelSettings) =>
    createModel(backend, modelId, mergeSettings(shared, checkSettings(settings, "settings")));
  const lacks = (modelType: "embeddingModel" | "imageModel") => (modelId: string) => {
    throw new NoSuchModelError({ modelId, modelType });
  };
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= chat.close().catch(rethrow));

  return Object.assign(
    (modelId?: string, settings?: DshModelSettings) => languageModel(modelId, settings),
    {
      specificationVersion: "v3" as const,
      languageModel,
      embeddingModel: lacks("embeddingModel"),
      imageModel: lacks("imageModel"),
      sessions: createSessions(backend.ready),
      warm: () =>
        backend
          .ready()
          .then(() => chat.warm())
          .catch(rethrow),
      close,
      [Symbol.asyncDispose]: close,
    },
  );
}

function openChat(options: object): NativeChat {
  const addon = loadAddon();
  try {
    return new addon.NativeChat(toJson(options));
  } catch (error) {
    rethrow(error);
  }
}
