//! `terminus_2`: an agent that behaves like Terminal-Bench's reference agent. The model has no
//! tools. It replies with keystrokes in a JSON object, and is shown a terminal's output.

mod history;
mod messages;
mod reply;

use super::traits::{Agent, AgentContext};
use crate::base::outcome::{AgentResult, ErrorKind, Failure, StopReason};
use crate::base::typed::{AtLeast, Count, Mapping, Variables};
use crate::model::{ModelSession, prompt_text};
use crate::results::text_actions::{ActionLog, TextActions};
use crate::sandbox::SandboxError;
use crate::tools::Feature;
use crate::tools::terminal::{Dimension, TerminalOptions, TerminalSession};
use async_trait::async_trait;
use history::{Answer, History, SummaryRules};
use reply::Reply;
use serde::Deserialize;
use serde_json::json;

const MAX_OUTPUT_BYTES: u64 = 10_000;

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Terminus {
    width: Dimension,
    height: Dimension,
    env_vars: Variables,
    /// If false, a full context ends the episode.
    enable_summarize: bool,
    /// The history is summarized once fewer tokens than this are free.
    proactive_summarization_threshold: AtLeast<0>,
    /// The model's context size in tokens. Defaults to `model.max_total_tokens`, or else to the
    /// size that the server lists.
    context_size: Option<Count>,
}

impl Default for Terminus {
    fn default() -> Self {
        Self {
            width: Dimension::DEFAULT_WIDTH,
            height: Dimension::DEFAULT_HEIGHT,
            env_vars: Variables::default(),
            enable_summarize: true,
            proactive_summarization_threshold: AtLeast(8000),
            context_size: None,
        }
    }
}

impl Terminus {
    async fn open_terminal(&self, context: &AgentContext<'_>) -> Result<TerminalSession, Failure> {
        TerminalSession::check_sandbox(context.sandbox)?;
        let Self { width, height, .. } = *self;
        let options =
            TerminalOptions { width, height, env_vars: self.env_vars.clone(), login: true };
        let sandbox = context.tool_context().require_sandbox()?;
        let time_limit = context.budget.time_left();
        let terminal =
            TerminalSession::open(sandbox, &options, MAX_OUTPUT_BYTES, time_limit).await?;
        if let Some(code) = terminal.exit_code() {
            let cause = format!("the terminal's shell exited with {code} as it started");
            return Err(Failure::of(ErrorKind::Sandbox, cause));
        }
        Ok(terminal)
    }

    async fn summary_rules(&self, session: &ModelSession<'_>) -> Option<SummaryRules> {
        if !self.enable_summarize {
            return None;
        }
        let context_size = match self.context_size {
            Some(size) => Some(size.0.into()),
            None => session.context_size().await,
        };
        let threshold = self.proactive_summarization_threshold.0.into();
        Some(SummaryRules { context_size, threshold })
    }
}

#[async_trait]
impl Agent for Terminus {
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure> {
        let session = context
            .model
            .ok_or_else(|| Failure::of(ErrorKind::Model, "no model endpoint is configured"))?;
        let (extensions, tool_context) = (context.extensions, context.tool_context());
        extensions.check_servers(tool_context).await?;
        let prompt = extensions.add_skills_to_prompt(context.prompt, tool_context).await?;
        let task = prompt_text(&prompt) + &extensions.describe_servers();
        let mut terminal = self.open_terminal(&context).await?;
        let mut history = History::new(session, &task, self.summary_rules(session).await);
        let mut actions = ActionLog::create(context.artifacts)?;
        let mut message = messages::opening(&task, terminal.take_view());
        let mut output = String::new();
        let mut unreadable_replies = 0u32;
        let mut awaits_confirmation = false;

        let stop_reason = loop {
            let (text, parsed) = match history.ask(message, || terminal.screen().text()).await? {
                Answer::Text(text) => {
                    let parsed = reply::parse(&text).map_err(|it| messages::unreadable(&it));
                    (text, parsed)
                }
                Answer::CutOff(text) => (text, Err(messages::CUT_OFF.into())),
                Answer::Stop(reason) => break reason,
            };
            context.log.note(format_args!("model:\n{text}"))?;
            let turn = context.budget.turns();
            let reply = match parsed {
                Ok(reply) => reply,
                Err(correction) => {
                    unreadable_replies += 1;
                    message = correction;
                    actions.append(&TextActions::new(turn, text, &message))?;
                    continue;
                }
            };

            run_commands(&mut terminal, &reply, &context).await?;
            let shown = messages::output(terminal.take_view());
            let is_confirmed = reply.is_complete && awaits_confirmation;
            awaits_confirmation = reply.is_complete;
            message = if reply.is_complete && !is_confirmed {
                messages::confirmation_request(&shown)
            } else {
                messages::with_warnings(&reply.warnings, shown)
            };
            context.log.note(format_args!("observation:\n{message}"))?;
            actions.append(&describe(turn, &reply, &message))?;
            output = reply.analysis;
            if context.budget.time_left().is_zero() {
                break StopReason::Timeout;
            }
            if is_confirmed || terminal.exit_code().is_some() {
                break StopReason::Finished;
            }
        };

        let mut info = Mapping::new();
        info.insert("steps".into(), context.budget.step_turns().into());
        info.insert("errors".into(), unreadable_replies.into());
        info.insert("summaries".into(), history.summaries.into());
        info.insert("total_tokens".into(), session.context_tokens().into());
        if let Some(code) = terminal.exit_code() {
            info.insert("shell_exit_code".into(), code.into());
        }
        Ok(AgentResult { stop_reason, output, info })
    }

    fn uses_model(&self) -> bool {
        true
    }

    fn supports(&self, feature: Feature) -> bool {
        // A header's value would be part of the prompt.
        feature != Feature::ServerHeaders
    }

    fn needs_sandbox(&self) -> bool {
        true
    }
}

/// Types each command and waits its whole duration, until the time is up or the shell exits.
async fn run_commands(
    terminal: &mut TerminalSession,
    reply: &Reply,
    context: &AgentContext<'_>,
) -> Result<(), SandboxError> {
    let time_left = || context.budget.time_left();
    terminal.check_shell().await?;
    for command in &reply.commands {
        if time_left().is_zero() || terminal.exit_code().is_some() {
            break;
        }
        terminal.send_keys(&command.keystrokes, time_left()).await;
        terminal.wait(command.duration.min(time_left()), |_| false).await?;
    }
    Ok(())
}

/// The step for the trajectory, with the names that Harbor's tools expect.
fn describe(turn: u32, reply: &Reply, observation: &str) -> TextActions {
    let parts = [("Analysis", &reply.analysis), ("Plan", &reply.plan)];
    let parts = parts.iter().filter(|(_, text)| !text.is_empty());
    let message: Vec<_> = parts.map(|(label, text)| format!("{label}: {text}")).collect();
    let mut actions = TextActions::new(turn, message.join("\n"), observation);
    for command in &reply.commands {
        let seconds = command.duration.as_secs_f64();
        let arguments = json!({"keystrokes": command.keystrokes, "duration": seconds});
        actions.calls.push(("bash_command".into(), arguments));
    }
    if reply.is_complete {
        actions.calls.push(("mark_task_complete".into(), json!({})));
    }
    actions
}
