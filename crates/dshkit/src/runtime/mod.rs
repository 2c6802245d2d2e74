//! Finding, installing, launching and supervising the `dsh` runtime.
//!
//! The library never downloads anything unasked. Call [`install`] once, or point
//! [`Config::dsh_bin`] or `DSH_RUNTIME_BIN` at a runtime of your own.

mod cache;
mod child;
mod config;
mod install;
mod launch;
mod locate;
mod patches;
mod platform;
mod secrets;

pub(crate) use child::{Child, version_of};
pub use config::{ClientTimeouts, Config, Limits};
pub use install::{InstallStep, install, install_with_progress};
pub use launch::LaunchSpec;
pub(crate) use launch::{Launch, compose};
pub use locate::find;

/// The version of the Python package `deepseek-harness-runtime-bin` that dshkit is tested with,
/// and that [`install`] fetches.
pub const VERSION: &str = "0.2.1rc2";
