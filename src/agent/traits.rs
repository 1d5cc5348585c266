//! The `Agent` trait, its inputs, and its registry entry.

use super::memory::Memory;
use super::tool_loop::ToolLoop;
use crate::base::log::EpisodeLog;
use crate::base::outcome::{AgentResult, Failure};
use crate::base::typed::{self, Invalid, Mapping};
use crate::model::{AuxiliaryModel, Budget, Endpoint, ModelSession};
use crate::sandbox::{Mount, Sandbox};
use crate::tools::{Extensions, Feature, ToolContext};
use crate::user::UserSettings;
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The inputs of an agent for one episode.
pub struct AgentContext<'a> {
    /// The id of the task.
    pub task_id: &'a str,
    /// The task's prompt, as Chat Completions messages.
    pub prompt: &'a [Value],
    /// The task's skills and MCP servers. The agent [supports](Agent::supports) all of them.
    pub extensions: &'a Extensions,
    /// The sandbox. `None` if neither the task nor the agent needs one.
    pub sandbox: Option<&'a Sandbox>,
    /// The workspace path as the task names it.
    pub workspace: &'a Path,
    /// Whether the sandbox may reach every public host. False under an allow-list.
    pub has_network: bool,
    /// Whether the provider applied [`Agent::mounts`]. If not, the files are at their host paths.
    pub supports_mounts: bool,
    /// The model. `Some` if the agent [uses one](Agent::uses_model) and an endpoint is configured.
    pub model: Option<&'a ModelSession<'a>>,
    /// The limits on turns and time.
    pub budget: &'a Budget,
    /// The episode's log.
    pub log: &'a EpisodeLog,
    /// The host directory for the agent's own logs.
    pub artifacts: &'a Path,
    /// The path of the episode's trace.
    pub(crate) trace: PathBuf,
    /// The task's simulated user and that user's model, if the agent talks to one.
    pub(crate) user: Option<(&'a UserSettings, &'a AuxiliaryModel)>,
    pub(crate) solution: &'a dyn Solution,
    /// Present if the conversation continues through the steps of the task.
    pub(crate) memory: Option<&'a Memory>,
}

impl<'a> AgentContext<'a> {
    /// Returns the context for a tool call that starts now, limited to the agent's remaining time.
    pub fn tool_context(&self) -> ToolContext<'a> {
        ToolContext {
            sandbox: self.sandbox,
            workspace: self.workspace,
            log: self.log,
            time_limit: self.budget.time_left(),
        }
    }
}

/// The task's reference solution.
#[async_trait]
pub(crate) trait Solution: Sync {
    async fn apply(
        &self,
        sandbox: Option<&Sandbox>,
        budget: &Budget,
    ) -> Result<AgentResult, Failure>;
}

/// An agent. The implementing type is also its config: the `agent` block, without `name` and
/// `model`. One instance can run many episodes at once.
#[async_trait]
pub trait Agent: Send + Sync {
    /// Works on the task until it is done or the budget is exhausted.
    ///
    /// Report the agent's own failures in the [`AgentResult`], which is graded. A [`Failure`] makes
    /// the episode an error, with no reward.
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure>;

    /// Whether the agent calls the model.
    fn uses_model(&self) -> bool {
        false
    }

    /// Whether an agent that uses the model can also run with no endpoint configured.
    fn is_model_optional(&self) -> bool {
        false
    }

    /// Returns the endpoint to use instead of the operator's. Only `replay` has one.
    #[doc(hidden)]
    fn own_endpoint(&self, _task_id: &str, _sample: usize) -> Result<Option<Endpoint>, Failure> {
        Ok(None)
    }

    /// Returns the tools of one episode. Only `react` has settings for them.
    #[doc(hidden)]
    fn tool_loop(&self, has_sandbox: bool) -> ToolLoop {
        ToolLoop::new(None, None, None, has_sandbox)
    }

    /// Whether the agent can continue its conversation in the next step of a task.
    #[doc(hidden)]
    fn can_resume(&self) -> bool {
        !self.uses_model()
    }

    /// Whether the agent talks to a task's simulated user. Only `react` does.
    #[doc(hidden)]
    fn talks_to_user(&self) -> bool {
        false
    }

    /// Returns the host paths to mount in the sandbox.
    fn mounts(&self) -> Vec<Mount> {
        Vec::new()
    }

    /// Whether the agent can run a task that has this feature. By default, only an agent with no
    /// model can, and ignores it. A model that never saw the feature would get a misleading score.
    fn supports(&self, _feature: Feature) -> bool {
        !self.uses_model()
    }

    /// Whether the agent needs a sandbox even for a task that has no workspace.
    fn needs_sandbox(&self) -> bool {
        false
    }

    /// Returns the reason, if it is known before the run that the agent has no submission for a
    /// task.
    fn nothing_to_submit(&self, _task_id: &str) -> Option<String> {
        None
    }

    /// Whether the agent applies the task's reference solution. Only `oracle` does.
    #[doc(hidden)]
    fn needs_solution(&self) -> bool {
        false
    }

    /// Returns the host files and directories that the agent depends on. A run can be resumed only
    /// if they are unchanged.
    fn inputs(&self) -> Vec<PathBuf> {
        self.mounts().into_iter().map(|mount| mount.source).collect()
    }
}

/// The registration of an agent: how to parse its config, and which keys dataset rows may set.
pub struct AgentEntry {
    pub(crate) parse: fn(Mapping) -> Result<Arc<dyn Agent>, Invalid>,
    pub(crate) keys: &'static [&'static str],
    pub(crate) operator_keys: &'static [&'static str],
    pub(crate) path_keys: &'static [&'static str],
    pub(crate) is_operator_only: bool,
    /// Generates the JSON Schema of the config, if the entry is [`described`](Self::described).
    pub(crate) schema: Option<crate::base::schema::Describe>,
}

impl AgentEntry {
    /// Creates the entry for an agent that deserializes from the `agent` block.
    pub fn of<A: Agent + DeserializeOwned + 'static>() -> Self {
        Self {
            parse: |config| Ok(Arc::new(typed::parse::<A>(config)?)),
            keys: typed::keys_of::<A>(),
            operator_keys: &[],
            path_keys: &[],
            is_operator_only: false,
            schema: None,
        }
    }

    /// Like [`of`](Self::of), and also adds the types of the agent's keys to `unirun schema`.
    pub fn described<A: Agent + DeserializeOwned + 'static + schemars::JsonSchema>() -> Self {
        Self { schema: Some(A::json_schema), ..Self::of::<A>() }
    }

    /// Forbids dataset rows to select this agent.
    pub fn operator_only(self) -> Self {
        Self { is_operator_only: true, ..self }
    }

    /// Forbids dataset rows to set these keys.
    pub fn with_operator_keys(self, operator_keys: &'static [&'static str]) -> Self {
        Self { operator_keys, ..self }
    }

    /// Declares the dotted keys that hold host paths, which are relative to their config file.
    pub fn with_path_keys(self, path_keys: &'static [&'static str]) -> Self {
        Self { path_keys, ..self }
    }

    pub(crate) fn resolve_paths(&self, block: &mut Value, dir: &Path) {
        for key in self.path_keys {
            if let Some(paths) = block.pointer_mut(&format!("/{}", key.replace('.', "/"))) {
                resolve_against(paths, dir);
            }
        }
    }
}

fn resolve_against(paths: &mut Value, dir: &Path) {
    match paths {
        Value::String(path) => *path = dir.join(&*path).display().to_string(),
        Value::Array(list) => list.iter_mut().for_each(|it| resolve_against(it, dir)),
        Value::Object(mapping) => mapping.values_mut().for_each(|it| resolve_against(it, dir)),
        _ => {}
    }
}
