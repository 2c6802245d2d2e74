//! Finding, installing, launching and supervising the `dsh` runtime.
//!
//! The library never downloads anything unasked. Call [`install`] once, or point
//! [`Config::dsh_bin`] or `DSH_RUNTIME_BIN` at a runtime of your own.

mod cache;
mod child;
mod config;
mod diagnosis;
mod install;
mod launch;
mod locate;
mod patches;
mod platform;
mod secrets;

pub(crate) use cache::cache_folder;
pub(crate) use child::Child;
pub use config::{ClientTimeouts, Config, Limits};
pub(crate) use diagnosis::diagnose;
pub use install::{InstallStep, find_or_install, install, install_with_progress};
pub use launch::LaunchSpec;
pub(crate) use launch::{KEY_VARIABLE, Launch, compose, existing_folder};
pub use locate::find;
pub(crate) use secrets::looks_secret;

/// The version of the Python package `deepseek-harness-runtime-bin` that dshkit's bridge runs on,
/// and that [`install`] fetches.
pub const VERSION: &str = "0.2.1rc2";
