//! The handshake of a harness, which refuses a runtime that is not the one it asked for.

use super::{HarnessClient, InitializeResult};
use crate::error::{Error, Result};
use crate::protocol::refusal::decode_refusal;
use crate::runtime::{self, Config, Launch};

impl HarnessClient {
    /// Starts the process of `launch`. Call [`greet`](Self::greet) next.
    pub(crate) fn launch(config: &Config, launch: &Launch) -> Result<Self> {
        launch.restore_files()?;
        Self::spawn_with_limits(&launch.spec, config.client_timeouts(), config.limits)
    }

    /// Performs the handshake. If that fails, the process is gone before the error returns, and the
    /// error gives the cause.
    pub(crate) async fn greet(&self, config: &Config, launch: &Launch) -> Result<InitializeResult> {
        let effort = config.reasoning_effort.as_deref();
        let (provider, model) = (&config.provider, &config.model);
        let greeted = self.initialize(&launch.cwd, provider, model, effort, config.max_tokens);
        let error = match greeted.await {
            Ok(answer) if answer.bridge.is_some() || !config.bridge => return Ok(answer),
            Ok(_) => Error::TransportClosed("the runtime answered without dshkit's bridge".into()),
            Err(error) => decode_refusal(error),
        };
        let was_closed = self.link.closing.is_cancelled();
        let output = self.link.output_so_far();
        self.close().await?;
        if was_closed {
            return Err(error);
        }
        let with_cause = async |report: &str| match runtime::diagnose(config, launch).await {
            Some(cause) => format!("{cause}\n{}", without_stacks(report)),
            None => without_stacks(report),
        };
        Err(match error {
            Error::RequestTimeout {
                method, timeout, ..
            } => Error::RequestTimeout {
                method,
                timeout,
                profile: Some(config.profile.clone()),
                detail: Some(with_cause(&format!("{output}\n{IF_SILENT}")).await),
            },
            Error::TransportClosed(report) => Error::TransportClosed(with_cause(&report).await),
            Error::Unsupported(lack) => Error::TransportClosed(with_cause(&lack).await),
            other => other,
        })
    }
}

const IF_SILENT: &str = "Check that the program is a dsh runtime and that no plugin holds up its \
    start. On a slow machine, raise Config::initialize_timeout.";

/// The frames of a JavaScript stack name only the runtime's own files, and bury its message.
fn without_stacks(report: &str) -> String {
    let is_frame = |line: &&str| line.starts_with("    ") && line.trim_start().starts_with("at ");
    let lines: Vec<_> = report.lines().filter(|line| !is_frame(line)).collect();
    lines.join("\n")
}
