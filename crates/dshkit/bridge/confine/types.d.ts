import type { CommandLine, PermissionMode } from "../protocol.js";
import type { Agent, Execution } from "../types.js";
import type { View } from "./view.mjs";

/** A session tree's confinement. Only its folder is known until the host has answered. */
export interface Confined {
  privateFolder: string;
  /** The ancestors' folders at which a fork sees its own uploads too, oldest first. */
  earlierUploads?: string[];
  /** The root. */
  agent?: Agent;
  view?: View;
  /** The root's permission mode, as of this position in its log. */
  standing?: { mode: PermissionMode; seq: number };
  /** Whether its log had a permission mode before it was opened. */
  hasStoredMode?: boolean;
  /** If set, instructions and skills come from these paths alone. */
  instructions?: string[] | null;
  /** The session's own variables, for a command that is not confined. */
  env?: Record<string, string>;
  /** A result that has none of these needs no explanation. */
  signs?: string[];
}

/** A tool call, as the providers that it reaches see it. */
export interface ToolCall {
  execution: Execution;
  running: boolean;
  /** The wider permission mode that the host approved for this call. */
  approvedMode?: PermissionMode;
  /** How a search runs: in the sandbox, or where there is none, on a path that has been checked. */
  search?: CommandLine | "checked";
}
