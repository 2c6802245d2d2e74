// The parts of the runtime that the bridge touches. The runtime ships no types of its own.
// biome-ignore-all lint/suspicious/noExplicitAny: what the runtime hands over has no types to name

import type { Open, Prompt, ToolDefinition } from "./protocol.js";

/** A plugin context. Its services and events are looked up by name at run time. */
export type Context = any;
/** A module of the runtime. */
export type Module = any;
export type Block = { type: string; [field: string]: any };
export type Message = { id: string; content: Block[]; source: { kind: string } };
export type LogEvent = {
  type: string;
  seq: number;
  time: number;
  data: any;
  surfaceOp?: any;
  sourceEventSeqs?: number[];
};
/** Adds an event to a log, and returns its position. */
export type Log = (type: string, data: object, extra?: object) => number;

export interface Header {
  id: string;
  cwd?: string;
  origin?: string;
  parentSession?: string;
  createdAt: number;
}

export interface Agent {
  id: string;
  ctx: Context;
  status: "idle" | "running";
  session: {
    header: Header;
    seq: number;
    /** The entries that make up the next request. */
    surface: { nodes: number[] };
    append(type: string, data: unknown, placement?: object): LogEvent;
    eventAt(seq: number): LogEvent;
    requestHeader(): { config: { model: string }; adapterDefaults?: object } | undefined;
    deriveMessages(): (Message & { role: string })[];
    requestContext(): { contextWindow?: number } | undefined;
  };
  inbox: { nextTurn: Message[]; nextStep: Message[]; remove(id: string): void; clear(): void };
  followup(message: Message): void;
  inject(message: Message): void;
  steer(message: Message): void;
  cancel(cause: { kind: string }): void;
  whenIdle(): Promise<void>;
  runMaintenance(job: () => Promise<void>): Promise<void>;
}

/** One tool call on its way through the runtime. */
export interface Execution {
  agent: Agent;
  callId: string;
  name: string;
  arguments: unknown;
  signal: AbortSignal;
  concludeTurn(): void;
}

export type HistoryMessage = {
  role: "user" | "assistant" | "tool";
  content: Block[];
  call_id?: string;
  is_error?: boolean;
};

export interface Turn {
  params: Prompt;
  /** Whether the prompt has gone to the agent. */
  started: boolean;
  /** Jobs of earlier turns, and their notices that came during this one. */
  olderJobs: string[];
  heldNotices: Message[];
  /** Settled with the stop hooks' message, or with nothing if they accept the answer. */
  verdict?: PromiseWithResolvers<string | null | undefined>;
  stopping?: Promise<void>;
  ended?: Promise<void>;
}

/** A session that the bridge owns. */
export interface Owned {
  params: Open;
  confined: import("./confine/types.js").Confined;
  agent: Agent;
  dispose(): Promise<void>;
  turn?: Turn;
  /** While there is one, the agent may work between turns. */
  watchers: Set<number>;
  /** A compaction that the client asked for, while it runs. */
  compacting?: { abort: AbortController; ended: Promise<unknown> };
  tools: ToolDefinition[];
  /** What was last applied to the agent's scope, and how to take it back. */
  turnSetup: { key: string; undo: (() => void)[] };
  /** The next request rewrites the top of the prompt instead of appending changes to it. */
  newSeries: boolean;
}

export interface Bridge {
  ctx: Context;
  wire: import("./wire.mjs").Wire;
  /** The agent that the running code works for. */
  agentAtWork(): Agent | undefined;
  llm: Module;
  owned: Map<string, Owned>;
  load(name: string): Promise<Module>;
}
