// Generated from src/protocol/bridge.rs by `cargo test --workspace --lib bridge_types`.
// biome-ignore-all format: generated
// biome-ignore-all lint: generated
import type { Block, HistoryMessage } from "./types.js";

export interface Methods {
  "bridge/open": { params: Open; result: Opened };
  "bridge/close": { params: Close; result: Done };
  "bridge/prompt": { params: Prompt; result: Done };
  "bridge/verdict": { params: GiveVerdict; result: Done };
  "bridge/plan": { params: SetPlanMode; result: Done };
  "bridge/steer": { params: Steer; result: Done };
  "bridge/cancel": { params: Cancel; result: Done };
  "bridge/watch": { params: Watch; result: Done };
  "bridge/permission": { params: SetPermission; result: Done };
  "bridge/directory": { params: WorkingDirectory; result: Directory };
  "bridge/tools": { params: BuiltinTools; result: Array<string> };
  "bridge/profile-tools": { params: ProfileTools; result: Array<string> };
  "bridge/compact": { params: Compact; result: Compacted };
  "bridge/outline": { params: Outline; result: Array<LoggedMessage> };
  "bridge/revise": { params: Revise; result: Done };
  "bridge/check-image": { params: CheckImage; result: boolean };
  "bridge/rehearse": { params: Rehearse; result: Done };
  "bridge/model": { params: LookUpModel; result: ModelInfo };
  "bridge/read": { params: ReadLog; result: SessionLog };
  "bridge/history": { params: ReadHistory; result: Array<HistoryMessage> };
}

export interface HostMethods {
  "bridge/tool": { params: RunTool; result: ToolContent };
  "bridge/before-tool": { params: BeforeTool; result: Screening };
  "bridge/approval": { params: AskApproval; result: Ruling };
  "bridge/after-tool": { params: AfterTool; result: Replacement | null };
  "bridge/questions": { params: AskQuestions; result: Answers };
  "bridge/model-reply": { params: GetReply; result: Replied };
  "bridge/model-fetch": { params: Fetch; result: Fetched };
  "bridge/model-stop": { params: StopAttempt; result: boolean };
  "bridge/model-admit": { params: Admit; result: Admitted };
  "bridge/model-count": { params: Count; result: Counted };
  "bridge/model-key": { params: LendKey; result: string | null };
  "bridge/confine": { params: Confine; result: Confining };
  "bridge/command-line": { params: AskCommandLine; result: Prepared };
  "bridge/explain": { params: Explain; result: string | null };
}

export type Access = "read" | "write" | "private" | "hidden" | "link";

export type Admit = {
  attempt: Attempt;
};

export type Admitted = {
  failure?: WireFailure | null;
  withheldHeader?: string | null;
};

export type AfterTool = {
  arguments: any;
  content: Array<Block>;
  id: string;
  isError?: boolean;
  name: string;
  sessionId: string;
  subagentId?: string | null;
};

export type AnswerTo = {
  custom?: string | null;
  id: string;
  selected: Array<string>;
};

export type AnsweredCall = {
  approvalId: string;
  arguments: any;
  bySubagent: boolean;
  denied?: string | null;
  id: string;
  name: string;
  place: Place;
};

export type Answers = {
  answers: Array<AnswerTo>;
};

export type Api = "anthropic" | "openai";

export type ApiKey = string;

export type AskApproval = {
  arguments: any;
  id: string;
  name: string;
  place: Place;
  reason?: string | null;
  sessionId: string;
  subagentId?: string | null;
  subject: Subject;
};

export type AskCommandLine = {
  mode: PermissionMode;
  searched: Array<string>;
  sessionId: string;
};

export type AskQuestions = {
  questions: Array<Question>;
  sessionId: string;
};

export type Attempt = {
  id: number;
  isOwned: boolean;
  request: ModelRequest;
};

export type BeforeTool = {
  arguments: any;
  id: string;
  name: string;
  sessionId: string;
  subagentId?: string | null;
};

export type BuiltinTools = {
  sessionId: string;
};

export type Cancel = {
  sessionId: string;
};

export type CheckImage = {
  image: Block;
};

export type Choice = {
  description?: string | null;
  label: string;
};

export type Close = {
  sessionId: string;
};

export type CommandLine = {
  argv: Array<string>;
  env: Record<string, string>;
  folderOption?: string | null;
};

export type Compact = {
  sessionId: string;
};

export type Compacted = {
  replacedTokens: number;
  summary?: Array<Block> | null;
};

export type Configured = {
  baseUrl: string;
  patchKey?: ApiKey | null;
  searchKey?: ApiKey | null;
  searchUrl?: string | null;
};

export type Confine = {
  folder: string;
  runtime: Array<string>;
  sessionId: string;
};

export type Confining = {
  refused: string;
} | {
  earlierUploads: Array<string>;
  env: Record<string, string>;
  instructions?: Array<string> | null;
  privateFolder: string;
  signs: Array<string>;
  table: Table;
};

export type Count = {
  attempt: Attempt;
  isWhole: boolean;
  usage?: WireUsage | null;
};

export type Counted = object | void;

export type Defaulted = {
  maxTokens?: boolean;
  reasoningEffort?: boolean;
};

export type Directory = {
  cwd: string;
};

export type Done = object | void;

export type Ending = "stop" | "tool-calls" | "max-tokens" | "interrupted";

export type Entry = {
  access: Access;
  source: string;
};

export type Ephemeral = {
  mark: string;
  record: string;
};

export type Explain = {
  mode: PermissionMode;
  output: string;
  path?: string | null;
  sessionId: string;
};

export type Fetch = {
  attempt: Attempt;
  body: string;
  files?: FilesCall | null;
  http: Http;
};

export type Fetched = {
  failure?: WireFailure | null;
  text?: string | null;
};

export type FilesCall = {
  method: string;
  path: string;
};

export type GetReply = {
  attempt: Attempt;
  body: string;
  defaulted?: Defaulted;
  http: Http;
};

export type GiveVerdict = {
  message?: string | null;
  sessionId: string;
};

export type Handles = {
  after: boolean;
  approvals: boolean;
  before: boolean;
  questions: boolean;
};

export type Http = {
  configured: Configured;
  headers: Record<string, string>;
  silenceMs: number;
};

export type LendKey = object | void;

export type LoadedSkill = {
  content: string;
  description: string;
  folder?: string | null;
  modelInvocable: boolean;
  name: string;
};

export type LoggedMessage = {
  message: HistoryMessage;
  seq: number;
  stopped: boolean;
  summarised: boolean;
};

export type LookUpModel = {
  model: string;
  provider: string;
};

export type McpSettings = {
  args: Array<string>;
  command?: string | null;
  cwd?: string | null;
  env: Record<string, string>;
  headers: Record<string, string>;
  onlyTools?: Array<string> | null;
  serverName: string;
  timeoutMs: number;
  transport?: string | null;
  url?: string | null;
  withoutTools: Array<string>;
};

export type ModelChoice = {
  maxTokens?: number | null;
  model: string;
  provider: string;
  reasoningEffort?: string | null;
  stop?: Array<string> | null;
  temperature?: number | null;
};

export type ModelInfo = {
  acceptsImages: boolean;
  contextWindow?: number | null;
  reasoningEfforts: Array<string>;
};

export type ModelRequest = {
  isRetry: boolean;
  model: string;
  provider: string;
  purpose: Purpose;
  root: string;
  sessionId: string;
  turn?: number | null;
};

export type Open = {
  cwd: string;
  cwdRequired: boolean;
  ephemeral?: Ephemeral | null;
  forkBefore?: number | null;
  handles: Handles;
  mcp: Array<McpSettings>;
  model: ModelChoice;
  origin: Origin;
  permission?: PermissionMode | null;
  plan?: boolean | null;
  planTools?: Array<string> | null;
  privateFolder: string;
  restrict?: ToolLists | null;
  route: Route;
  sessionId: string;
  skills?: Array<LoadedSkill> | null;
  subagents?: Array<Subagent> | null;
};

export type Opened = {
  cwd: string;
  warnings?: Array<string>;
};

export type Origin = {
  kind: "new";
} | {
  kind: "stored";
} | {
  kind: "either";
} | {
  from: string;
  kind: "fork";
} | {
  from: Array<HistoryMessage>;
  kind: "history";
};

export type Outline = {
  sessionId: string;
};

export type PermissionMode = "read-only" | "workspace-write" | "danger-full-access";

export type Place = {
  cwd: string;
  replyId: string;
};

export type Prepared = {
  table: Table;
  unavailable: string;
} | {
  line: CommandLine;
  table: Table;
};

export type ProfileTools = object | void;

export type Prompt = {
  answered?: AnsweredCall | null;
  content: Array<Block>;
  fromUser: boolean;
  instructions?: PromptSection | null;
  model: ModelChoice;
  needsVerdict?: boolean | null;
  sessionId: string;
  tools: Array<ToolDefinition>;
  turnId: number;
};

export type PromptSection = {
  replace: boolean;
  text: string;
};

export type Purpose = "step" | "compaction" | "search" | "other";

export type Question = {
  header?: string | null;
  id: string;
  multiSelect?: boolean;
  options?: Array<Choice>;
  question: string;
};

export type Range_of_uint64 = {
  end: number;
  start: number;
};

export type ReadHistory = {
  sessionId: string;
};

export type ReadLog = {
  sessionId: string;
};

export type RefusalCode = "config" | "input" | "unsupported" | "ended" | "cancelled" | "not-found" | "busy" | "runtime" | "disk" | "lapsed";

export type Rehearse = {
  model: string;
  provider: string;
};

export type Replacement = {
  content: Array<Block>;
  isError: boolean;
};

export type Replied = {
  blocks: Array<ReplyBlock>;
  failure?: WireFailure | null;
  stop?: Ending | null;
  usage?: WireUsage | null;
};

export type ReplyBlock = {
  text: string;
  type: "text";
} | {
  signature: string;
  text: string;
  type: "reasoning";
} | {
  arguments: string;
  id: string;
  name: string;
  type: "tool-call";
};

export type Revise = {
  append: Array<HistoryMessage>;
  hide: Array<Range_of_uint64>;
  note?: string | null;
  sessionId: string;
};

export type Route = {
  account: string;
  api: Api;
  contextWindow?: number | null;
};

export type Ruling = {
  denied?: string | null;
};

export type RunTool = {
  arguments: any;
  id: string;
  name: string;
  sessionId: string;
  subagentId?: string | null;
};

export type Screening = {
  denied?: string | null;
  needsApproval: boolean;
};

export type SessionLog = {
  events: Array<any>;
  header: any;
};

export type SetPermission = {
  mode: PermissionMode;
  sessionId: string;
};

export type SetPlanMode = {
  on?: boolean | null;
  sessionId: string;
};

export type Steer = {
  content: Array<Block>;
  sessionId: string;
  turnId: number;
};

export type StopAttempt = {
  id: number;
};

export type Subagent = {
  description: string;
  instructions?: string;
  model?: string | null;
  name: string;
  tools?: Array<string> | null;
};

export type Subject = "rule" | "escalation" | "plan";

export type Table = Record<string, Entry>;

export type ToolContent = {
  content: Array<Block>;
};

export type ToolDefinition = {
  concludes: boolean;
  description: string;
  name: string;
  parallel: boolean;
  parameters: any;
};

export type ToolLists = {
  allow?: Array<string> | null;
  deny?: Array<string> | null;
};

export type Watch = {
  on: boolean;
  sessionId: string;
  watcherId: number;
};

export type WireFailure = {
  code: string;
  message: string;
  providerRetryAfterMs?: number | null;
  requestId?: string | null;
  status?: number | null;
};

export type WireUsage = {
  cacheReadTokens?: number;
  cacheWriteTokens?: number;
  inputTokens?: number;
  outputTokens?: number;
  reasoningTokens?: number;
  totalTokens?: number;
};

export type WorkingDirectory = {
  path?: string | null;
  sessionId: string;
};
