//! The settings that every family has.

use super::components::Components;
use super::grading::GradingMode;
use crate::base::typed::{Count, Mapping, Seconds};
use crate::model::NO_TURN_CAP;
use crate::sandbox::SandboxConfig;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::Duration;

/// What is `None` here a family may fill in; the methods give the defaults for the rest.
#[derive(Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSettings {
    /// Text, or a list of OpenAI messages.
    pub prompt: Prompt,
    /// For graders and reports. No agent sees it.
    pub metadata: Mapping,
    /// The most replies that the model may give.
    pub max_turns: Option<Count>,
    /// The agent's seconds.
    pub timeout: Option<Seconds>,
    /// Whether waiting for the model counts against `timeout`.
    pub timeout_includes_model: Option<bool>,
    /// The grader's seconds.
    pub verify_timeout: Option<Seconds>,
    /// An agent that did not finish gets 0.
    pub require_agent_success: Option<bool>,
    pub grading: Option<GradingMode>,
    /// Whether clean grading has a network.
    pub grading_network: Option<bool>,
    pub max_submission_mb: Option<Count>,
    /// The default of `timeout_includes_model`, for a family whose leaderboards use wall time.
    #[serde(skip)]
    pub leaderboard_uses_wall_time: bool,
    #[serde(skip)]
    pub sandbox: Arc<SandboxConfig>,
    #[serde(skip)]
    pub components: Components,
    /// For a grader whose sandbox is not made like the agent's.
    #[serde(skip)]
    pub grading_sandbox: Option<Arc<SandboxConfig>>,
}

impl TaskSettings {
    pub fn max_turns(&self) -> u32 {
        self.max_turns.map_or(32, |count| count.0)
    }

    /// `None` if the family sets no cap.
    pub fn turn_cap(&self) -> Option<u32> {
        Some(self.max_turns()).filter(|&turns| turns < NO_TURN_CAP)
    }

    /// A sandbox's lifetime ends the agent's time: were it to end the sandbox instead, an agent
    /// could trade its zero for an error by waiting.
    pub fn timeout(&self) -> Duration {
        let lifetime = self.sandbox.runtime_timeout.map_or(Duration::MAX, |time| time.0);
        self.timeout.unwrap_or(Seconds::new(1800)).0.min(lifetime)
    }

    pub fn timeout_includes_model(&self) -> bool {
        self.timeout_includes_model.unwrap_or(self.leaderboard_uses_wall_time)
    }

    pub fn verify_timeout(&self) -> Duration {
        self.verify_timeout.unwrap_or(Seconds::new(120)).0
    }

    pub fn require_agent_success(&self) -> bool {
        self.require_agent_success.unwrap_or(true)
    }

    pub fn grading(&self) -> GradingMode {
        self.grading.unwrap_or(GradingMode::Clean)
    }

    pub fn max_submission_bytes(&self) -> u64 {
        u64::from(self.max_submission_mb.map_or(512, |size| size.0)) << 20
    }
}

/// OpenAI messages. A string is one user message.
#[derive(Debug, Default, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Prompt(pub Vec<Value>);

crate::base::schema::describe!(Prompt, |_| {"type": ["string", "array"], "items": {"type": "object"}});

impl Prompt {
    pub fn from_text(text: String) -> Self {
        let mut message = json!({"role": "user"});
        message["content"] = text.into();
        Self(vec![message])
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
            _ => Err("it must be text, or a list of messages with a `role` and a `content`".into()),
        }
    }
}
