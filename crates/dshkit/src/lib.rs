//! Put a DeepSeek Harness (`dsh`) agent inside a program.

mod background;
mod error;

pub use error::{Error, Failure, FailureKind, Result};
