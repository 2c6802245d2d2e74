//! `dshkit approvals`, and the flags of `run` that leave a call waiting or answer one.

use dshkit::{ApprovalRequest, Config, Decision, Pool, PoolOptions};
use serde_json::Value;

use crate::agent::RuntimeArgs;
use crate::error::Result;
use crate::install;
use crate::output::{self, BOLD, DIM, harmless, one_line};

#[derive(clap::Args)]
pub struct Args {
    /// Only this session's
    #[arg(long, short, value_name = "ID")]
    session: Option<String>,
    /// Write each as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Approvals")]
pub struct AnswerArgs {
    /// Leave a call that needs approval waiting, and exit with status 75
    #[arg(long)]
    pub defer_approvals: bool,
    /// Run the call that waits under this id, and go on with its turn
    #[arg(long, value_name = "ID", conflicts_with_all = OF_A_PROMPT)]
    approve: Option<String>,
    /// Refuse the call that waits under this id, and go on with its turn
    #[arg(long, value_name = "ID", conflicts_with_all = OF_A_PROMPT, conflicts_with = "approve")]
    deny: Option<String>,
    /// What the model is told of the refusal
    #[arg(
        long,
        value_name = "TEXT",
        requires = "deny",
        conflicts_with = "approve"
    )]
    because: Option<String>,
}

/// An answer names its session, and adds no message.
const OF_A_PROMPT: [&str; 6] = ["words", "attach", "session", "resume", "latest", "fork"];

/// A decision on a call that waits.
pub struct Answer {
    pub request: ApprovalRequest,
    pub decision: Decision,
}

impl AnswerArgs {
    pub async fn find(&self, config: Config) -> Result<Option<Answer>> {
        let (id, decision) = match (&self.approve, &self.deny, &self.because) {
            (Some(id), ..) => (id, Decision::Allow),
            (_, Some(id), Some(reason)) => (id, Decision::Deny(reason.clone())),
            (_, Some(id), None) => (id, false.into()),
            (None, None, _) => return Ok(None),
        };
        let pending = home(config).await?.pending_approvals().await?;
        let request = pending.into_iter().find(|request| request.id == *id);
        let request = request.ok_or_else(|| dshkit::Error::ApprovalNotFound(id.clone()))?;
        Ok(Some(Answer { request, decision }))
    }
}

impl Answer {
    /// Hands the decision to a run that is still waiting for it, if there is one.
    pub async fn deliver(&self, config: Config) -> Result<bool> {
        let (ApprovalRequest { id, call, .. }, decision) = (&self.request, self.decision.clone());
        let home = home(config).await?;
        let is_delivered = home
            .deliver_approval(&call.session_id, id, decision)
            .await?;
        if is_delivered {
            output::note("The run that was waiting has the answer, and goes on.");
        }
        Ok(is_delivered)
    }
}

/// A pool starts no process until a session needs one, and approvals are only files.
async fn home(config: Config) -> Result<Pool> {
    install::if_missing().await?;
    Ok(Pool::new(config, PoolOptions::default())?)
}

pub async fn execute(args: Args) -> Result<()> {
    let home = home(args.runtime.config()?).await?;
    let pending = match &args.session {
        Some(id) => home.pending_approvals_of(id).await?,
        None => home.pending_approvals().await?,
    };
    if pending.is_empty() && !args.json {
        output::note("No call waits for approval.");
    }
    pending.iter().try_for_each(|request| {
        if args.json {
            return output::data(output::json_line(request)?);
        }
        let (id, call) = (one_line(&request.id), &request.call);
        let (tool, session) = (one_line(&call.name), one_line(&call.session_id));
        let who = call.subagent_id.as_ref().map_or("", |_| "a subagent of ");
        let details = details(request);
        output::styled(format!(
            "{BOLD}{id}{BOLD:#}  {tool}, in {who}{session}\n{details}"
        ))
    })
}

/// A call's arguments, and why it asks. Nothing is cut short, and no line starts at the margin.
pub fn details(ApprovalRequest { call, reason, .. }: &ApprovalRequest) -> String {
    let field = |name: &str, value: &Value| {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), String::from);
        let (name, text) = (one_line(name), harmless(&text).replace('\n', "\n    │ "));
        format!("  {DIM}{name}:{DIM:#} {text}\n")
    };
    let mut details: String = match &call.arguments {
        Value::Object(fields) => fields
            .iter()
            .map(|(name, value)| field(name, value))
            .collect(),
        other => field("arguments", other),
    };
    details.extend(
        reason
            .as_deref()
            .map(|reason| field("asks because", &reason.into())),
    );
    details
}
