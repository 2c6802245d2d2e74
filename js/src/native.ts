// The addon, and the shapes that cross to it. crates/dshkit-node is the other side.

import { existsSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import type { SharedV3Warning } from "@ai-sdk/provider";
import type { DshChangedFile, DshTodo } from "./options.js";

export type Block =
  | { type: "text" | "reasoning"; text: string }
  | { type: "image"; mimeType: string; data: string }
  | { type: "file"; name: string; data: string }
  | { type: "tool-call"; id: string; name: string; arguments: string };

export type Message =
  | { role: "user" | "assistant"; content: Block[] }
  | { role: "tool"; call_id: string; content: Block[]; is_error: boolean };

export interface Approval {
  id: string;
  approved: boolean;
  reason?: string;
}

export interface Usage {
  input_tokens: number;
  output_tokens: number;
  cache_read_tokens: number;
  cache_write_tokens: number;
  reasoning_tokens: number;
  cost_usd: number | null;
}

export interface Start {
  type: "start";
  sessionId: string;
  stamp: string;
  warnings: SharedV3Warning[];
}

export interface Finish {
  type: "finish";
  reason: "stop" | "length" | "tool-calls" | "approval" | "other";
  terminalReason: string | null;
  turn: number | null;
  usage: Usage;
  changedFiles: DshChangedFile[] | null;
}

export interface Failure {
  type: "failure";
  kind: string;
  message: string;
  retryable: boolean;
  unauthenticated: boolean;
  code: string | null;
  status: number | null;
  sessionId: string | null;
}

type ToolPart = { id: string; name: string; subagentId: string | null };

export interface ToolResult extends ToolPart {
  type: "tool-result";
  output: string;
  isError: boolean;
  diffs: { path: string; old_text: string | null; new_text: string }[];
  todos: DshTodo[] | null;
}

export type Part =
  | { type: "text-start" | "reasoning-start"; id: string }
  | { type: "text-delta" | "reasoning-delta" | "tool-input-delta"; id: string; delta: string }
  | { type: "text-end" | "reasoning-end" | "tool-input-end"; id: string }
  | { type: "tool-input-start"; id: string; name: string; byRuntime: boolean }
  | (ToolPart & { type: "tool-call"; input: string; byRuntime: boolean; repeated: boolean })
  | (ToolPart & { type: "tool-output"; delta: string })
  | ToolResult
  | { type: "subagent-text"; id: string; subagentId: string; text: string }
  | { type: "approval-request"; id: string; callId: string }
  | Finish;

export interface NativeCall {
  /** What is waiting, as a JSON array of `Start`, `Part` and `Failure`. */
  take(most: number): string;
  steer(text: string): Promise<boolean>;
  abort(): void;
  readonly active: boolean;
}

/** The message of whatever these throw is a `Failure` in JSON. */
export interface NativeChat {
  readonly defaultModel: string;
  prepare(): Promise<void>;
  warm(): Promise<void>;
  start(
    request: string,
    live: boolean,
    dispatch: (call: string) => Promise<string>,
    onMore: () => void,
  ): NativeCall;
  sessions(request: string): Promise<string>;
  close(): Promise<void>;
}

interface ChatAddon {
  NativeChat: new (options: string) => NativeChat;
  checkSettings(own: string, session: string, place: string): void;
}

let addon: unknown;

/** A checkout or a tarball holds the addon itself, and a release has a package for each platform. */
export function loadAddon<Addon = ChatAddon>(): Addon {
  addon ??= requireAddon();
  return addon as Addon;
}

function requireAddon() {
  const platform = `${process.platform}-${process.arch}`;
  try {
    const own = `./dshkit.${platform}.node`;
    const isBuiltHere = existsSync(join(import.meta.dirname, own));
    return createRequire(import.meta.url)(isBuiltHere ? own : `dshkit-${platform}`);
  } catch (cause) {
    throw new Error(
      `dshkit could not load its native addon for ${platform}. A release needs its optional ` +
        `dependency dshkit-${platform}, a tarball must be packed on this platform, and a git ` +
        "install needs Rust and no --ignore-scripts. A bundler must leave dshkit external (in " +
        "Next.js: serverExternalPackages).",
      { cause },
    );
  }
}

/** JSON that Rust can read: half of a surrogate pair becomes U+FFFD. */
export function toJson(value: unknown): string {
  // JSON.stringify escapes only the surrogates that stand alone.
  return JSON.stringify(value).replace(/\\(?:\\|ud[89a-f]..)/g, (escaped) =>
    escaped === "\\\\" ? escaped : "\ufffd",
  );
}
