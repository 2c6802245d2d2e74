//! Put a DeepSeek Harness (`dsh`) agent inside a program.

mod background;
mod error;
pub mod runtime;

pub use error::{Error, Failure, FailureKind, Result};
pub use runtime::{ClientTimeouts, Config, LaunchSpec, Limits};
