//! `dshkit sessions`: what the home has stored.

use std::collections::HashMap;

use dshkit::{ContentBlock, DeepSeekHarness, Message, StoredSession};
use dshkit_testing::Script;
use indicatif::DecimalBytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::agent::{self, RuntimeArgs};
use crate::error::Result;
use crate::output::{self, BOLD, one_line};
use crate::view::View;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the sessions, newest first
    List {
        /// Write each session as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a session's conversation
    Show {
        /// The session
        id: String,
        /// Write each message, whole, as a line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Write a session's whole log as JSON
    Export {
        /// The session
        id: String,
        /// Write a script that replays the model's side, for `mock-model` and the test kit
        #[arg(long)]
        script: bool,
    },
}

pub async fn execute(args: Args) -> Result<()> {
    let config = args.runtime.config()?;
    agent::with_harness(config, async |harness| args.action.perform(harness).await).await
}

impl Action {
    async fn perform(&self, harness: &DeepSeekHarness) -> Result<()> {
        match self {
            Self::List { json: true } => json_lines(&harness.list_sessions().await?),
            Self::List { json: false } => match harness.list_sessions().await?.as_slice() {
                [] => {
                    let home = harness.dsh_home().display();
                    output::note(&format!("No sessions are stored in {home}."));
                    Ok(())
                }
                sessions => table(sessions),
            },
            Self::Show { id, json: true } => json_lines(&harness.history(id).await?),
            Self::Show { id, json: false } => conversation(&harness.history(id).await?),
            Self::Export { id, script: false } => {
                output::data(output::json_document(&harness.export(id).await?)?)
            }
            Self::Export { id, script: true } => {
                output::data(output::json_document(&Script::record(harness, id).await?)?)
            }
        }
    }
}

fn json_lines(items: &[impl Serialize]) -> Result<()> {
    items
        .iter()
        .try_for_each(|item| output::data(output::json_line(item)?))
}

fn table(sessions: &[StoredSession]) -> Result<()> {
    let ids: Vec<_> = sessions
        .iter()
        .map(|session| one_line(&session.id))
        .collect();
    let width = ids.iter().map(|id| id.chars().count()).fold(2, usize::max);
    let row = |id: &str, created: &str, size: &str, folder: &str| {
        format!("{id:width$}  {created:16}  {size:>9}  {folder}")
    };
    let mut table = format!("{BOLD}{}{BOLD:#}\n", row("ID", "CREATED", "SIZE", "FOLDER"));
    let zone = TimeZone::system();
    for (session, id) in sessions.iter().zip(&ids) {
        let created = Timestamp::from_millisecond(session.created_at_ms as i64).unwrap_or_default();
        let created = created
            .to_zoned_datetime(zone.clone())
            .strftime("%F %R")
            .to_string();
        let size = DecimalBytes(session.size_bytes).to_string();
        let folder = session.cwd.clone().unwrap_or_default();
        table += &row(id, &created, &size, &one_line(&folder.to_string_lossy()));
        table.push('\n');
    }
    output::styled(table)
}

fn conversation(messages: &[Message]) -> Result<()> {
    let mut view = View::default();
    let mut tools = HashMap::new();
    for message in messages {
        match message {
            Message::User(content) => view.prompt(&describe(content))?,
            Message::Tool {
                call_id,
                content,
                is_error,
            } => {
                let name = tools.remove(call_id).unwrap_or("tool");
                view.tool_result(call_id, name, &describe(content), *is_error)?;
            }
            Message::Assistant(content) => {
                for block in content {
                    match block {
                        ContentBlock::Reasoning { text } => view.reasoning(text)?,
                        ContentBlock::ToolCall {
                            id,
                            name,
                            arguments,
                        } => {
                            tools.insert(id, name.as_str());
                            let parsed = arguments.parse();
                            view.tool_call(id, name, &parsed.unwrap_or(arguments.as_str().into()))?;
                        }
                        other => view.text(&describe(std::slice::from_ref(other)))?,
                    }
                }
            }
        }
        view.end_line()?;
    }
    Ok(())
}

fn describe(content: &[ContentBlock]) -> String {
    let describe = |block: &ContentBlock| match block {
        ContentBlock::Image { attachment } => {
            format!("[image, {} × {}]", attachment.width, attachment.height)
        }
        ContentBlock::File { attachment } => format!("[file {}]", attachment.name),
        other => other
            .as_text()
            .unwrap_or("[other content; see --json]")
            .into(),
    };
    content.iter().map(describe).collect::<Vec<_>>().join("\n")
}
