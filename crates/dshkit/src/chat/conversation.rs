//! A session, what its caller has seen of it, and the turn that it may have parked.

use super::desk::{Answer, Desk};
use super::history;
use super::part::{Finish, Part, StopReason};
use super::request::{AgentSettings, ApprovalPolicy, ChatRequest, ToolSpec};
use super::run::Run;
use super::stamp;
use super::stream::Outlet;
use super::transcript::{Call, Transcript};
use crate::{ContentBlock, Error, Input, Instructions, Result, Session, SessionBuilder};

/// The runtime gives the model a path to each file, so it takes one of these to open it.
const FILE_READERS: [&str; 3] = ["read", "bash", "pwsh"];

/// What a call does with its conversation.
#[derive(Default)]
pub(super) struct Opening {
    /// Answers for the parked turn. Without them, a new turn starts.
    pub answers: Option<Vec<(String, Answer)>>,
    /// The new user message. Without it, the model goes on from where the history ends.
    pub prompt: Option<Input>,
    /// Calls that the user approved for a turn that is gone.
    pub grants: Vec<(String, Call)>,
    pub warnings: Vec<String>,
}

pub(super) struct Conversation {
    pub transcript: Transcript,
    pub agent: AgentSettings,
    /// The turn in progress; between calls, a parked one.
    pub run: Option<Run>,
    session: Session,
    desk: Desk,
    instructions: Option<Instructions>,
    tools: Vec<ToolSpec>,
}

impl Conversation {
    /// Opens the session that `builder` names, with the request's settings.
    pub async fn open(builder: SessionBuilder, request: &ChatRequest) -> Result<Self> {
        let desk = Desk::default();
        Ok(Self {
            session: configure(builder, request, &desk).open().await?,
            transcript: Transcript::default(),
            agent: request.agent.clone(),
            run: None,
            desk,
            instructions: request.instructions.clone(),
            tools: request.tools.clone(),
        })
    }

    pub fn id(&self) -> &str {
        self.session.id()
    }

    pub fn tool_may_have_run(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.tool_may_have_run)
    }

    /// Whether the parked turn runs with the settings that `request` asks for. They cannot change
    /// within a turn.
    pub fn is_parked_with(&self, request: &ChatRequest) -> bool {
        self.run
            .as_ref()
            .is_some_and(|run| run.settings == request.model)
            && self.instructions == request.instructions
            && self.tools == request.tools
    }

    /// Sends the call's parts, all but the finish.
    pub async fn answer(
        &mut self,
        opening: Opening,
        request: ChatRequest,
        outlet: &Outlet,
    ) -> Result<Finish> {
        self.check_files(&request).await?;
        outlet.send(Part::Start {
            session_id: self.id().into(),
            stamp: stamp::of(self.id()),
            warnings: opening.warnings,
        });
        let run = match (&mut self.run, opening.answers) {
            (Some(run), Some(answers)) => {
                run.resume(answers, opening.prompt).await?;
                run
            }
            _ => {
                let mut run = self.start(opening.prompt, &request).await?;
                opening
                    .grants
                    .into_iter()
                    .for_each(|(id, call)| run.grant(id, call));
                self.run.insert(run)
            }
        };
        // It may hold large files, and a turn may take hours.
        drop(request);
        let finish = run.drive(outlet, &mut self.transcript).await?;
        if !matches!(finish.reason, StopReason::ToolCalls | StopReason::Approval) {
            self.run = None;
        }
        Ok(finish)
    }

    pub async fn close(self) {
        drop(self.run);
        if let Err(error) = self.session.close().await {
            tracing::debug!(error = error.name(), "a chat session did not close cleanly");
        }
    }

    async fn start(&mut self, prompt: Option<Input>, request: &ChatRequest) -> Result<Run> {
        // Dropping a parked turn cancels it.
        self.run = None;
        if self.instructions != request.instructions {
            self.instructions = request.instructions.clone();
            self.session
                .set_instructions(self.instructions.clone())
                .await?;
        }
        if self.tools != request.tools {
            self.tools = request.tools.clone();
            let tools = self.tools.iter().map(|spec| self.desk.tool(spec));
            self.session.set_tools(tools.collect::<Vec<_>>()).await?;
        }
        let turn = match prompt {
            Some(prompt) => self.session.send(prompt),
            None => self.session.proceed(),
        };
        Ok(Run::new(turn, self.desk.attend(), request))
    }

    async fn check_files(&self, request: &ChatRequest) -> Result<()> {
        let mut new_inputs = history::inputs(history::tail(&request.messages));
        let Some(name) = new_inputs.find_map(|block| match block {
            ContentBlock::FileData { name, .. } => Some(name),
            _ => None,
        }) else {
            return Ok(());
        };
        let tools = self.session.builtin_tools().await?;
        if tools
            .iter()
            .any(|tool| FILE_READERS.contains(&tool.as_str()))
        {
            return Ok(());
        }
        Err(Error::InvalidInput(format!(
            "the agent cannot open the file {name:?}: allow its `read` tool, or send the content as text"
        )))
    }
}

fn configure(mut builder: SessionBuilder, request: &ChatRequest, desk: &Desk) -> SessionBuilder {
    let agent = request.agent.clone();
    // Turns set these too. Subagents take them from the session.
    if let (Some(provider), Some(model)) = (&request.model.provider, &request.model.model) {
        builder = builder.provider(provider).model(model);
    }
    builder = match request.instructions.clone() {
        Some(Instructions::Add(text)) => builder.instructions(text),
        Some(Instructions::Replace(text)) => builder.system_prompt(text),
        None => builder,
    };
    if let Some(cwd) = agent.cwd {
        builder = builder.cwd(cwd);
    }
    if let Some(mode) = agent.permission {
        builder = builder.permission(mode);
    }
    if let Some(names) = agent.allow_tools {
        builder = builder.allow_tools(names);
    }
    if !agent.deny_tools.is_empty() {
        builder = builder.deny_tools(agent.deny_tools);
    }
    for (name, server) in agent.mcp_servers {
        builder = builder.mcp_server(name, server);
    }
    for spec in &request.tools {
        builder = builder.tool(desk.tool(spec));
    }
    builder = match agent.require_approval {
        ApprovalPolicy::All(true) => builder.require_approval_for_all(),
        ApprovalPolicy::All(false) => builder,
        ApprovalPolicy::Only(names) => builder.require_approval(names),
    };
    let desk = desk.clone();
    builder.on_approval(move |request| desk.approve(request, agent.deny_escalation))
}
