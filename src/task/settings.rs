//! The settings that every family has.

use super::components::Components;
use super::grading::GradingMode;
use super::phase_networks::PhaseNetworks;
use super::preparation::Setup;
use super::steps::Step;
use crate::base::text::excerpt;
use crate::base::typed::{Count, Invalid, Mapping, Seconds};
use crate::model::NO_TURN_CAP;
use crate::sandbox::{Network, SandboxConfig};
use crate::tools::Extensions;
use crate::user::UserSettings;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// The settings that every family has. [`Family::build`](super::Family::build) may fill in those
/// that are `None`; the methods apply the defaults for the rest.
#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSettings {
    /// The prompt: text, or a list of OpenAI messages.
    pub prompt: Prompt,
    /// Data for graders and reports. The agent never sees it.
    pub metadata: Mapping,
    /// The maximum number of model replies.
    pub max_turns: Option<Count>,
    /// The agent's time limit, in seconds.
    pub timeout: Option<Seconds>,
    /// Whether waiting for the model counts against `timeout`.
    pub timeout_includes_model: Option<bool>,
    /// The grader's time limit, in seconds.
    pub verify_timeout: Option<Seconds>,
    /// Whether an agent that did not finish gets a reward of 0.
    pub require_agent_success: Option<bool>,
    /// Whether to grade in a new sandbox or in the agent's own.
    pub grading: Option<GradingMode>,
    /// What the sandbox for clean grading may connect to, as in `sandbox.network`.
    pub grading_network: Option<Network>,
    /// The maximum size of a submission, in megabytes.
    pub max_submission_mb: Option<Count>,
    /// Shell text that runs first in each new sandbox, the grader's too.
    pub(crate) setup: Option<Setup>,
    /// A simulated user, who answers whenever the agent replies with no tool call.
    pub(crate) user: Option<UserSettings>,
    /// The default of `timeout_includes_model`, for a family whose leaderboards use wall time.
    #[serde(skip)]
    pub(crate) leaderboard_uses_wall_time: bool,
    /// Whether a task with no workspace is graded in a sandbox, which the agent does not get.
    #[serde(skip)]
    pub(crate) grader_needs_sandbox: bool,
    /// The sandbox settings. A family changes them with `Arc::make_mut`.
    #[serde(skip)]
    pub sandbox: Arc<SandboxConfig>,
    #[serde(skip)]
    pub(crate) components: Components,
    /// The skills and the MCP servers that the agent gets.
    #[serde(skip)]
    pub extensions: Extensions,
    /// The grader's sandbox settings, if they differ from the agent's.
    #[serde(skip)]
    pub(crate) grading_sandbox: Option<Arc<SandboxConfig>>,
    /// `None` if each sandbox keeps the network with which it starts.
    #[serde(skip)]
    pub(crate) phase_networks: Option<PhaseNetworks>,
    /// Present if these are the settings of one step of a task.
    #[serde(skip)]
    pub(crate) step: Option<Step>,
}

impl TaskSettings {
    /// The maximum number of model replies; 32 by default.
    pub fn max_turns(&self) -> u32 {
        self.max_turns.map_or(32, |count| count.0)
    }

    /// `max_turns`, or `None` if the family sets no limit.
    pub(crate) fn turn_cap(&self) -> Option<u32> {
        Some(self.max_turns()).filter(|&turns| turns < NO_TURN_CAP)
    }

    /// The agent's time limit; 30 minutes by default.
    ///
    /// `sandbox.runtime_timeout` caps this limit instead of stopping the sandbox. Otherwise an
    /// agent could turn a zero into an error by waiting.
    pub fn timeout(&self) -> Duration {
        let lifetime = self.sandbox.runtime_timeout.map_or(Duration::MAX, |time| time.0);
        self.timeout.unwrap_or(Seconds::new(1800)).0.min(lifetime)
    }

    pub(crate) fn timeout_includes_model(&self) -> bool {
        self.timeout_includes_model.unwrap_or(self.leaderboard_uses_wall_time)
    }

    /// The grader's time limit; 2 minutes by default.
    pub fn verify_timeout(&self) -> Duration {
        self.verify_timeout.unwrap_or(Seconds::new(120)).0
    }

    /// Whether an agent that did not finish gets a reward of 0; true by default.
    pub fn require_agent_success(&self) -> bool {
        self.require_agent_success.unwrap_or(true)
    }

    /// The grading mode; [`GradingMode::Clean`] by default.
    pub fn grading(&self) -> GradingMode {
        self.grading.unwrap_or(GradingMode::Clean)
    }

    pub(crate) fn max_submission_bytes(&self) -> u64 {
        u64::from(self.max_submission_mb.map_or(512, |size| size.0)) << 20
    }
}

/// A task's prompt, as OpenAI chat messages. In a config, a string is one user message.
#[derive(Debug, Default, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Prompt(
    /// The messages, each with a `role` and a `content`.
    pub Vec<Value>,
);

crate::base::schema::describe!(Prompt, |_| {"type": ["string", "array"], "items": {"type": "object"}});

impl Prompt {
    /// Creates a prompt of one user message.
    pub fn from_text(text: String) -> Self {
        let mut message = json!({"role": "user"});
        message["content"] = text.into();
        Self(vec![message])
    }

    /// The error for a row that has no `prompt`, and no text in the columns that can replace it.
    pub(crate) fn missing(row: &Mapping, alternatives: &[&str]) -> Invalid {
        let columns: Vec<_> = row.keys().map(|column| format!("{column:?}")).collect();
        let problem = format!(
            "the row has no prompt; give text in `prompt`, or in one of `{}` (the row's columns \
             are {})",
            alternatives.join("`, `"),
            excerpt(&columns.join(", "), 200),
        );
        Invalid::new("prompt", problem)
    }
}

impl TryFrom<Value> for Prompt {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let has_content = |message: &Value| {
            let content = &message["content"];
            content.is_string() || content.is_array() || message["tool_calls"].is_array()
        };
        match written {
            Value::String(text) if text.trim().is_empty() => Ok(Self::default()),
            Value::String(text) => Ok(Self::from_text(text)),
            Value::Array(messages) => {
                match messages
                    .iter()
                    .position(|message| !message["role"].is_string() || !has_content(message))
                {
                    Some(index) => Err(format!("message {index} needs a `role` and a `content`")),
                    None => Ok(Self(messages)),
                }
            }
            _ => Err("expected text, or a list of messages with a `role` and a `content`".into()),
        }
    }
}
