import { setImmediate } from "node:timers/promises";
import type {
  LanguageModelV3,
  LanguageModelV3CallOptions,
  LanguageModelV3StreamPart,
  SharedV3Warning,
} from "@ai-sdk/provider";
import { unlessAborted, watch } from "./abort.js";
import { notify } from "./callbacks.js";
import { rethrow, toError } from "./errors.js";
import { Bell, turnToStart } from "./event-loop.js";
import type { Failure, NativeCall, NativeChat, Part, Start } from "./native.js";
import type { DshModelSettings } from "./options.js";
import { collect, partConverter } from "./parts.js";
import { convertRequest } from "./request.js";

type Parts = AsyncGenerator<LanguageModelV3StreamPart, void>;

/** The most parts that cross at once, so that a backlog does not stall the event loop. */
const BATCH = 256;

/** What the models of one provider share. */
export interface Backend {
  /** The chat, once its runtime is installed. */
  ready(): Promise<NativeChat>;
  /** About the provider's own options. */
  warnings: SharedV3Warning[];
}

export function createModel(
  backend: Backend,
  modelId: string,
  settings: DshModelSettings,
): LanguageModelV3 {
  async function begin(options: LanguageModelV3CallOptions, live: boolean) {
    const signal = options.abortSignal;
    signal?.throwIfAborted();
    await turnToStart();
    const { request, dispatch, warnings, callbacks } = convertRequest(modelId, settings, options);
    const chat = await unlessAborted(backend.ready(), signal);
    signal?.throwIfAborted();
    try {
      const bell = new Bell();
      const call = chat.start(request, live, dispatch, bell.ring);
      const parts = read(
        call,
        bell,
        options,
        [...backend.warnings, ...warnings],
        callbacks.onStart,
      );
      return { call, parts };
    } catch (error) {
      rethrow(error);
    }
  }

  return {
    specificationVersion: "v3",
    provider: "dsh",
    modelId,
    // None, so the AI SDK downloads every URL.
    supportedUrls: {},

    async doGenerate(options) {
      return collect((await begin(options, false)).parts, options.prompt);
    },

    async doStream(options) {
      const { call, parts } = await begin(options, true);
      // Version 6 retries only what `doStream` itself throws, so it waits for the reply to begin.
      const first = await parts.next();
      const stream = new ReadableStream<LanguageModelV3StreamPart>({
        start: (controller) => (first.done ? controller.close() : controller.enqueue(first.value)),
        pull: (controller) => pump(parts, controller, options.abortSignal),
        cancel() {
          call.abort();
          parts.return();
        },
      });
      return { stream };
    },
  };
}

/** A call's parts. The first is held until there is content, or the call has ended. */
async function* read(
  call: NativeCall,
  bell: Bell,
  { abortSignal: signal, tools }: LanguageModelV3CallOptions,
  warnings: SharedV3Warning[],
  onStart: DshModelSettings["onStart"],
): Parts {
  const unwatch = watch(call, signal);
  const steer = (message: string) => call.steer(message).catch(rethrow);
  let convert!: ReturnType<typeof partConverter>;
  let begun = false;
  try {
    for (;;) {
      const batch: (Start | Part | Failure)[] = JSON.parse(call.take(BATCH));
      for (const part of batch) {
        signal?.throwIfAborted();
        if (part.type === "failure") throw toError(part);
        if (part.type === "start") {
          warnings.push(...part.warnings);
          convert = partConverter(part, tools);
          // Not awaited, since the callback may wait for a part of this very call.
          if (onStart) void notify("onStart", onStart, { sessionId: part.sessionId, steer });
          continue;
        }
        if (!begun) {
          begun = true;
          yield { type: "stream-start", warnings };
        }
        for (const converted of convert(part)) yield converted;
        if (part.type === "finish") return;
      }
      await (batch.length < BATCH ? bell.wait() : setImmediate());
    }
  } finally {
    unwatch();
  }
}

async function pump(
  parts: Parts,
  controller: ReadableStreamDefaultController<LanguageModelV3StreamPart>,
  signal: AbortSignal | undefined,
) {
  try {
    const { done, value } = await parts.next();
    if (done) controller.close();
    else controller.enqueue(value);
  } catch (error) {
    // The part reaches `onError` and the UI. Only a broken stream makes `result.text` reject
    // instead of passing half a reply for a whole one. Breaking it drops whatever is still on
    // its way through the AI SDK, hence the pause.
    if (!signal?.aborted) {
      controller.enqueue({ type: "error", error });
      await setImmediate();
    }
    throw error;
  }
}
