//! The `Tool` trait, and the inputs and result of a call.

use super::schema::ToolSchema;
use crate::base::log::EpisodeLog;
use crate::base::outcome::Failure;
use crate::model::Image;
use crate::sandbox::{Sandbox, SandboxError};
use async_trait::async_trait;
use serde_json::Value;
use std::path::Path;
use std::time::Duration;

/// A tool that a model can call. An instance serves one episode, and may keep state between calls.
#[async_trait]
pub trait Tool: Send + 'static {
    /// Returns the name, description and parameters that the model sees.
    fn schema(&self) -> ToolSchema;

    /// Fails if the tool can't work in this sandbox.
    fn check_sandbox(&self, _sandbox: Option<&Sandbox>) -> Result<(), Failure> {
        Ok(())
    }

    /// Drops any handle to a process. It is called after a fork, which ends them all and may replace
    /// the sandbox.
    fn forget_processes(&mut self) {}

    /// Runs one call. `arguments` is an object that has passed the checks of [`ToolSchema`].
    ///
    /// [`SandboxError::Refused`] is reported to the model. Any other error ends the episode.
    async fn call(
        &mut self,
        arguments: &Value,
        context: ToolContext<'_>,
    ) -> Result<Observation, SandboxError>;
}

/// The episode's resources that one tool call may use.
#[derive(Clone, Copy)]
pub struct ToolContext<'a> {
    /// The episode's sandbox, if it has one.
    pub sandbox: Option<&'a Sandbox>,
    /// The workspace path as the task names it. On `local` this is not the real path.
    pub workspace: &'a Path,
    /// The log that records the call and its observation.
    pub log: &'a EpisodeLog,
    /// The longest that a command may run. The tool's own timeout applies if it is shorter.
    pub time_limit: Duration,
}

impl<'a> ToolContext<'a> {
    /// Returns the sandbox, or an error if the episode has none.
    pub fn require_sandbox(&self) -> Result<&'a Sandbox, SandboxError> {
        self.sandbox.ok_or_else(|| SandboxError::Lost("this tool requires a sandbox".into()))
    }
}

/// The result of a tool call.
#[derive(Debug, Clone, PartialEq)]
pub struct Observation {
    /// The text for the model.
    pub text: String,
    /// What the call means for the episode.
    pub effect: Effect,
    /// Images that go with the text. The text must make sense without them.
    pub images: Vec<Image>,
}

impl Observation {
    /// Creates an observation with no images.
    pub fn new(text: String, effect: Effect) -> Self {
        Self { text, effect, images: Vec::new() }
    }
}

/// What a tool call means for the episode.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    /// The call ran, and the episode continues.
    None,
    /// The call was invalid, or the sandbox rejected it.
    Error,
    /// The call's command timed out.
    TimedOut,
    /// The model has finished the task.
    Done {
        /// The final answer, if the tool takes one.
        answer: Option<String>,
    },
}

/// The observation of a call to a task's own tool that was stopped.
pub(super) fn timeout_message(timeout: Duration) -> String {
    format!("The tool timed out after {} seconds.", timeout.as_millis() as f64 / 1000.0)
}
