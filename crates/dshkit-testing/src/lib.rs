//! Test dshkit agents on the real runtime, with a scripted model and no API key.
//!
//! - [`TestRuntime`] is the real runtime in a scratch home, wired to a [`ScriptedModel`].
//! - A [`Script`] or a closure gives the [`Response`] to each [`Request`]; a [`Gate`] holds one back.
//! - [`FakeRuntime`] lets a test play the runtime itself, to cause faults on the wire.

mod fake;
mod model;
mod runtime;

pub use fake::{FakeRuntime, Peer};
pub use model::{
    Ending, Gate, Image, Message, Request, Response, Script, ScriptedModel, ToolOutcome,
};
pub use runtime::TestRuntime;
