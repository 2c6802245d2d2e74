//! Put a DeepSeek Harness (`dsh`) agent inside a program.
//!
//! dshkit runs the real `dsh` runtime as a child process. A [`DeepSeekHarness`] is one such process
//! and a [`Pool`] is several. A [`Session`] is a conversation, and a [`Turn`] is one prompt in it,
//! which can be awaited, streamed, steered and cancelled.
//!
//! ```no_run
//! use dshkit::{Config, DeepSeekHarness, Event};
//!
//! # #[tokio::main]
//! # async fn main() -> dshkit::Result<()> {
//! dshkit::runtime::install().await?;
//! let harness = DeepSeekHarness::start(Config::default()).await?;
//! let session = harness.session().instructions("Be brief.").open().await?;
//!
//! println!("{}", session.send("What is in this folder?").await?.text);
//!
//! let mut turn = session.send("Write a README for it.");
//! while let Some(event) = turn.next().await {
//!     if let Event::Text { text } = event? {
//!         print!("{text}");
//!     }
//! }
//! harness.close().await
//! # }
//! ```
//!
//! [`SessionBuilder`] has the settings of a session: [`Tool`]s, approvals, hooks and MCP servers.
//! [`HarnessClient`] is the JSON-RPC connection underneath. The `dshkit-testing` crate runs all of
//! this against a scripted model, with no API key.

// Each module uses only those above it.
mod background;
mod digest;
mod files;
mod git_config;

mod error;

mod queue;

#[macro_use]
mod settings;

mod protocol;

mod rpc;

pub mod runtime;

mod client;

mod model;

mod confine;

mod store;

mod host;

mod limits;

mod session;

mod stock;

mod pool;

pub mod chat;

#[cfg(test)]
mod bridge_types;

#[cfg(fuzzing)]
pub mod fuzzing;

pub use client::{HarnessClient, InitializeResult, NotificationSubscription, ServerInfo};
pub use confine::{Confinement, Shell, ShellOutput};
pub use error::{Error, Failure, FailureKind, Result};
#[doc(hidden)]
pub use files::remove as remove_tree;
pub use host::{
    Answer, ApprovalRequest, Choice, Decision, IntoToolOutput, OUTPUT_TOOL, PLAN_TOOL, Question,
    RequestUsage, Stop, Tool, ToolContext, ToolOutput, ToolUse, Verdict,
};
pub use limits::SharedBudget;
pub use pool::Pool;
pub use protocol::bridge::ModelInfo;
pub use protocol::{
    ChangeKind, ChangedFile, CompactionPhase, ContentBlock, Diff, Event, FileAttachmentRef,
    FinishReason, ImageAttachmentRef, ImageDimensions, Message, Notification,
    SessionEventNotification, SessionLog, SessionStatusNotification, Spending,
    SubagentFinishedNotification, SubagentStartedNotification, Summary, Todo, TodoStatus, ToolCall,
    ToolResult, Usage,
};
pub use runtime::{ClientTimeouts, Config, LaunchSpec, Limits};
pub use session::{
    Activity, Compaction, DeepSeekHarness, Input, PoolOptions, Pruned, Reply, Session,
    SessionBuilder, Turn, TurnHandle, Watch,
};
pub use settings::{
    Api, ApiKey, ApprovalPolicy, Env, Instructions, McpServer, PermissionMode, Price, Schema,
    Settings, Skill, Subagent,
};
pub use stock::RunResult;
pub use store::{
    Patch, Rewind, Rewound, SessionFilter, SessionList, Snapshot, StoredSession, in_git_work_tree,
};
