//! The scripted model: a loopback server that speaks the API that the runtime calls.

mod adapt;
mod gate;
mod player;
mod recording;
mod request;
mod response;
mod script;
mod server;
mod sse;

pub use gate::Gate;
pub use request::{Image, Message, Request, ToolOutcome};
pub use response::{Ending, Response};
pub use script::Script;
pub use server::ScriptedModel;
