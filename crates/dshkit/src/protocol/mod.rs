//! What travels on the wire, and what it means. No I/O.

pub(crate) mod bridge;
mod content;
mod event;
mod message;
mod notification;
pub(crate) mod refusal;
mod stored;
mod transcript;
mod turn_end;
mod usage;
mod work;

pub use content::{ContentBlock, FileAttachmentRef, ImageAttachmentRef, ImageDimensions};
pub use event::{CompactionPhase, Event, FinishReason, Summary, ToolCall, ToolResult};
pub use message::Message;
pub use notification::{
    Notification, SessionEventNotification, SessionStatusNotification,
    SubagentFinishedNotification, SubagentStartedNotification,
};
pub use stored::{ChangeKind, ChangedFile, SessionLog};
pub use usage::{Spending, Usage};
pub use work::{Diff, Todo, TodoStatus};

pub(crate) use content::text_of;
pub(crate) use message::{check_history, check_prompt};
pub(crate) use notification::{Notice, Topic, session_of};
pub(crate) use transcript::Transcript;
pub(crate) use turn_end::TurnEnd;
pub(crate) use usage::WireUsage;
