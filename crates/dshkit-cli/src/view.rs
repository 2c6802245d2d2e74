//! A conversation as a person reads it.

use clap::builder::styling::Style;
use dshkit::{CompactionPhase, Event, OUTPUT_TOOL};
use indicatif::ProgressBar;
use serde_json::Value;

use crate::error::Result;
use crate::output::{self, BOLD, CYAN, DIM, PLAIN, RED, YELLOW, harmless, one_line};

/// The arguments that say most about a call, best first.
const TELLING_ARGUMENTS: [&str; 7] = [
    "command",
    "file_path",
    "pattern",
    "path",
    "url",
    "query",
    "description",
];
const RESULT_LINES: usize = 4;

/// Paragraphs of different kinds get a blank line between them.
#[derive(Clone, Copy, PartialEq)]
enum Paragraph {
    Prompt,
    Text,
    Reasoning,
    Activity,
}

#[derive(Default)]
pub struct View {
    paragraph: Option<Paragraph>,
    mid_line: bool,
    /// Whether text has streamed that the model has not yet committed.
    provisional: bool,
    /// The call on the last line, whose result needs no name.
    last_call: Option<String>,
    in_subagent: bool,
    /// Shows that the agent is at work while there is nothing else to show.
    spinner: Option<ProgressBar>,
}

impl View {
    pub fn show(&mut self, event: &Event) -> Result<()> {
        self.show_event(event)?;
        let needs_no_spinner = matches!(
            event,
            Event::Text { .. } | Event::Reasoning { .. } | Event::Finished(_)
        );
        if !needs_no_spinner && !self.mid_line && self.spinner.is_none() && output::has_colour() {
            output::spin(
                self.spinner
                    .insert(output::progress_bar("{spinner} {elapsed}")),
            );
        }
        Ok(())
    }

    fn show_event(&mut self, event: &Event) -> Result<()> {
        match event {
            Event::Text { text } => self.text(text),
            Event::Reasoning { text } => self.reasoning(text),
            Event::Message { .. } => {
                self.provisional = false;
                self.end_line()
            }
            Event::Withdrawn if std::mem::take(&mut self.provisional) => {
                self.activity(YELLOW, "! That reply broke off and does not count.")
            }
            Event::ToolInput { .. } if self.mid_line => self.end_line(),
            Event::SubagentFinished { ok: true, .. } => {
                self.activity(DIM, "· A subagent finished.")
            }
            Event::SubagentFinished { .. } => self.activity(RED, "· A subagent failed."),
            Event::Subagent { event, .. } => {
                self.in_subagent = true;
                let shown = self.show_work(event);
                self.in_subagent = false;
                shown
            }
            Event::Finished(summary) => match &summary.output {
                Some(answer) => self.text(&output::json_document(answer)?),
                None => self.end_line(),
            },
            _ => self.show_work(event),
        }
    }

    /// The events that are shown for subagents too. Their text would interleave.
    fn show_work(&mut self, event: &Event) -> Result<()> {
        match event {
            Event::ToolCall(call) if call.name != OUTPUT_TOOL => {
                self.tool_call(&call.id, &call.name, &call.arguments)
            }
            Event::ToolResult(result) if result.name != OUTPUT_TOOL || result.is_error => {
                self.tool_result(&result.id, &result.name, &result.text(), result.is_error)
            }
            Event::Retry {
                attempt,
                delay_ms,
                failure,
            } => {
                let (seconds, cause) = (*delay_ms as f64 / 1000.0, &failure.message);
                self.activity(
                    YELLOW,
                    &format!("! Retry {attempt} in {seconds:.1} s: {cause}"),
                )
            }
            Event::Compaction {
                phase: CompactionPhase::Started,
            } => self.activity(DIM, "· Summarising older messages."),
            _ => Ok(()),
        }
    }

    pub fn prompt(&mut self, text: &str) -> Result<()> {
        self.flow(
            Paragraph::Prompt,
            BOLD,
            &format!("> {}\n", text.replace('\n', "\n> ")),
        )
    }

    pub fn text(&mut self, text: &str) -> Result<()> {
        self.provisional = true;
        self.flow(Paragraph::Text, PLAIN, text)
    }

    pub fn reasoning(&mut self, text: &str) -> Result<()> {
        self.provisional = true;
        self.flow(Paragraph::Reasoning, DIM.italic(), text)
    }

    pub fn tool_call(&mut self, id: &str, name: &str, arguments: &Value) -> Result<()> {
        let telling = TELLING_ARGUMENTS
            .iter()
            .find_map(|key| arguments[key].as_str());
        let gist = telling.map_or_else(|| arguments.to_string(), String::from);
        self.activity(CYAN, &format!("● {name} {gist}"))?;
        self.last_call = Some(id.into());
        Ok(())
    }

    pub fn tool_result(&mut self, id: &str, name: &str, text: &str, is_error: bool) -> Result<()> {
        let style = if is_error { RED } else { DIM };
        if self.last_call.as_deref() != Some(id) {
            self.activity(style, &format!("  {name}:"))?;
        }
        let mut lines = without_envelope(text).trim_end().lines();
        for line in lines.by_ref().take(RESULT_LINES) {
            self.activity(style, &format!("  │ {line}"))?;
        }
        match lines.clone().count() {
            0 => Ok(()),
            1 => self.activity(style, &format!("  │ {}", lines.collect::<String>())),
            rest => self.activity(DIM, &format!("  │ … {}", output::count(rest, "more line"))),
        }
    }

    /// Leaves the cursor at the start of an empty line.
    pub fn end_line(&mut self) -> Result<()> {
        self.spinner = None;
        if std::mem::take(&mut self.mid_line) {
            output::styled("\n")?;
        }
        Ok(())
    }

    /// One line, cut to the terminal's width.
    fn activity(&mut self, style: Style, line: &str) -> Result<()> {
        let indent = if self.in_subagent { "    " } else { "" };
        let line = format!("{indent}{}", one_line(line));
        let size = console::Term::stdout().size_checked();
        let width = size.map_or(120, |(_, columns)| columns.into());
        let line = console::truncate_str(&line, width, "…");
        self.flow(Paragraph::Activity, style, &format!("{line}\n"))
    }

    fn flow(&mut self, paragraph: Paragraph, style: Style, text: &str) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        self.spinner = None;
        if self
            .paragraph
            .replace(paragraph)
            .is_some_and(|last| last != paragraph)
        {
            self.end_line()?;
            output::styled("\n")?;
        }
        self.last_call = None;
        self.mid_line = !text.ends_with('\n');
        output::styled(format!("{style}{}{style:#}", harmless(text)))
    }
}

/// The file tools wrap their result in tags that only repeat the call.
fn without_envelope(result: &str) -> &str {
    let content = || {
        let (_, rest) = result.strip_prefix("<path>")?.split_once("<content>\n")?;
        rest.strip_suffix("</content>")
    };
    content().unwrap_or(result)
}
