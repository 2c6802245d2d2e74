//! `dshkit doctor`: tries what a run needs, and gives the remedy for what is missing.
//!
//! It installs nothing, stores no session in the user's home and contacts no model endpoint.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fs};

use dshkit::{Config, Confinement, Event, PermissionMode, Settings, runtime};
use dshkit_testing::{Response, Script, TestRuntime};
use serde_json::json;

use crate::agent::{self, Agent, AgentArgs};
use crate::error::{Error, Exit, Result};
use crate::output::{self, DIM, GREEN, RED};
use crate::stop;

const KEY: &str = "DEEPSEEK_API_KEY";
/// The files of the home in which the runtime also looks for a key.
const KEY_FILES: [&str; 2] = [".credentials.yaml", ".env"];
const PATIENCE: Duration = Duration::from_secs(30);

enum Finding {
    Good(String),
    Bad(String),
    Skipped,
}

use Finding::{Bad, Good, Skipped};

#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    /// Prints a finding, and tells whether the checks that depend on it can run.
    fn add(&mut self, subject: &str, finding: Finding) -> Result<bool> {
        let (style, label, detail) = match &finding {
            Good(detail) => (GREEN, "ok", detail.as_str()),
            Bad(detail) => (RED, "FAIL", detail.as_str()),
            Skipped => (DIM, "skip", "needs what failed above"),
        };
        let detail = output::harmless(detail).replace('\n', &format!("\n{:15}", ""));
        output::styled(format!("{style}{label:4}{style:#}  {subject:8} {detail}\n"))?;
        self.failures += usize::from(matches!(finding, Bad(_)));
        Ok(matches!(finding, Good(_)))
    }

    /// Runs a check if what it `needs` is there. Its error is a finding, unless the user asked to stop.
    async fn check(
        &mut self,
        subject: &str,
        needs: bool,
        check: impl Future<Output = Result<Finding>>,
    ) -> Result<bool> {
        if !needs {
            return self.add(subject, Skipped);
        }
        match check.await {
            Err(error) if matches!(error.exit, Exit::Interrupted | Exit::Terminated) => Err(error),
            found => self.add(subject, found.unwrap_or_else(|error| Bad(error.message))),
        }
    }
}

pub async fn execute(args: AgentArgs) -> Result<()> {
    let file = args.runtime.file()?;
    let agent = Agent::load(args, &file)?.granting_its_repository();
    let config = agent.config();
    let home = config.home();

    let mut report = Report::default();
    let has_runtime = report
        .check("runtime", true, check_runtime(&config))
        .await?;
    let has_home = report.add("home", check_home(&home))?;
    let has_bridge = report
        .check("bridge", has_runtime && has_home, check_bridge(&config))
        .await?;
    report.add("key", check_key(&agent.settings(), &home))?;
    report
        .check("sandbox", has_bridge, check_sandbox(&config))
        .await?;
    report.check("reach", has_home, check_reach(&agent)).await?;
    match report.failures {
        0 => Ok(()),
        failures => {
            let message = format!("{} failed", output::count(failures, "check"));
            Err(Error::new(Exit::Failed, "check_failed", message))
        }
    }
}

async fn check_runtime(config: &Config) -> Result<Finding> {
    let remedy = "Unset DSH_RUNTIME_BIN if it is set, and run `dshkit install`.";
    let program = match runtime::find(config) {
        Err(dshkit::Error::RuntimeNotFound(_)) => {
            return Ok(Bad(
                "none is installed\nRun `dshkit install`, or set DSH_RUNTIME_BIN.".into(),
            ));
        }
        found => found.map_err(|error| Error::from(error).advise(remedy))?,
    };
    let place = program.display();
    let mut command = tokio::process::Command::new(&program);
    let asked = command
        .arg("--version")
        .stdin(Stdio::null())
        .kill_on_drop(true)
        .output();
    let answer =
        stop::stoppable(async { Ok::<_, Error>(tokio::time::timeout(PATIENCE, asked).await) });
    let version = match answer.await? {
        Ok(Ok(output)) if output.status.success() => {
            String::from_utf8_lossy(&output.stdout).trim().to_owned()
        }
        _ => return Ok(Bad(format!("{place} does not answer --version\n{remedy}"))),
    };
    // The executable says 0.2.1-rc.2 where its Python package says 0.2.1rc2.
    let tested = runtime::VERSION;
    Ok(if version.replace("-rc.", "rc") == tested {
        Good(format!("{version} at {place}"))
    } else {
        Bad(format!(
            "{version} at {place}\ndshkit needs {tested}. {remedy}"
        ))
    })
}

fn check_home(home: &Path) -> Finding {
    // A home that is yet to be made needs a folder above it that can be written.
    let existing = home
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(home);
    match tempfile::tempfile_in(existing) {
        Ok(_) => Good(home.display().to_string()),
        Err(error) => Bad(format!(
            "cannot write in {}: {error}\nSet DSH_HOME to a folder that you can write in.",
            existing.display()
        )),
    }
}

async fn check_bridge(config: &Config) -> Result<Finding> {
    agent::with_harness(config.clone(), async |harness| {
        let sessions = output::count(harness.list_sessions().await?.len(), "stored session");
        Ok(Good(format!(
            "loaded in profile {}; {sessions}",
            config.profile
        )))
    })
    .await
}

fn check_key(settings: &Settings, home: &Path) -> Finding {
    if settings.api_key.is_some() {
        return Good("a flag or the config file gives one (not tried)".into());
    }
    if let Some(url) = &settings.base_url {
        return Good(format!("none is sent to {url}"));
    }
    if env::var(KEY).is_ok_and(|key| !key.trim().is_empty()) {
        return Good(format!("{KEY} is set (not tried)"));
    }
    let names_key = |text: String| {
        text.lines()
            .any(|line| line.contains(KEY) && !line.trim_start().starts_with('#'))
    };
    let mut files = KEY_FILES.iter().map(|name| home.join(name));
    match files.find(|file| fs::read_to_string(file).is_ok_and(names_key)) {
        Some(file) => Good(format!("{KEY} is in {} (not tried)", file.display())),
        None => Bad(format!("none is set\nSet {KEY} to your DeepSeek API key.")),
    }
}

/// The table that `dshkit run` would give an agent, with the same flags.
async fn check_reach(agent: &Agent) -> Result<Finding> {
    let confinement = Confinement::new(&agent.config(), &agent.settings())?;
    let folder = std::path::absolute(agent.cwd())?;
    let table = format!("of an agent in {}\n{confinement}", folder.display());
    Ok(Good(table.trim_end().into()))
}

/// Has a scripted model run one confined command, because only the runtime knows what it can use.
async fn check_sandbox(config: &Config) -> Result<Finding> {
    let shell = if cfg!(windows) { "pwsh" } else { "bash" };
    let arguments = json!({"command": "echo confined", "description": "Try the sandbox"});
    let script = Script::sequence([Response::tool_call(shell, arguments), "Done.".into()]);
    let test = TestRuntime::new(script).await?;
    let config = Config {
        patches: config.patches.clone(),
        ..test.config()
    };
    agent::with_harness(config, async |harness| {
        let session = harness
            .session()
            .permission(PermissionMode::WorkspaceWrite)
            .open()
            .await?;
        let mut turn = session.send("Try the sandbox.").deadline(PATIENCE);
        while let Some(event) = turn.next().await.transpose()? {
            match &event {
                _ if event.shows_missing_sandbox() => return Ok(Bad(agent::NO_SANDBOX.into())),
                Event::ToolResult(result) if result.text().trim() == "confined" => {
                    return Ok(Good("a confined shell command ran".into()));
                }
                Event::ToolResult(result) => {
                    return Ok(Bad(format!("a confined command failed: {}", result.text())));
                }
                _ => {}
            }
        }
        Ok(Bad(format!("the agent did not call {shell}")))
    })
    .await
}
