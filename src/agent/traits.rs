//! What an agent is given, and what it supplies.

use crate::base::log::EpisodeLog;
use crate::base::outcome::{AgentResult, Failure};
use crate::base::typed::{self, Invalid, Mapping};
use crate::model::{Budget, Endpoint, ModelSession};
use crate::sandbox::{Mount, Sandbox};
use crate::tools::ToolContext;
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct AgentContext<'a> {
    pub task_id: &'a str,
    /// OpenAI messages.
    pub prompt: &'a [Value],
    /// Absent if neither the task nor the agent needs one.
    pub sandbox: Option<&'a Sandbox>,
    /// The workspace's path as the task names it.
    pub workspace: &'a Path,
    pub has_network: bool,
    /// If not, the agent's files are only where they are on the host.
    pub supports_mounts: bool,
    /// Present if the agent `uses_model`.
    pub model: Option<&'a ModelSession<'a>>,
    pub budget: &'a Budget,
    pub log: &'a EpisodeLog,
    /// Where the agent's own logs go.
    pub artifacts: &'a Path,
    pub solution: &'a dyn Solution,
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
pub trait Solution: Sync {
    async fn apply(
        &self,
        sandbox: Option<&Sandbox>,
        budget: &Budget,
    ) -> Result<AgentResult, Failure>;
}

/// An agent is its config: the keys of the `agent` block, `name` and `model` aside.
#[async_trait]
pub trait Agent: Send + Sync {
    /// Works until it is done or its budget is spent. Whatever goes wrong by its own doing is a
    /// result; a `Failure` costs the episode its reward.
    async fn run(&self, context: AgentContext<'_>) -> Result<AgentResult, Failure>;

    fn uses_model(&self) -> bool {
        false
    }

    /// Whether it runs though no endpoint is named.
    fn is_model_optional(&self) -> bool {
        false
    }

    /// What it calls in place of the operator's endpoint.
    fn own_endpoint(&self, _task_id: &str, _sample: usize) -> Result<Option<Endpoint>, Failure> {
        Ok(None)
    }

    /// What it brings into the sandbox.
    fn mounts(&self) -> Vec<Mount> {
        Vec::new()
    }

    /// Whether it needs a sandbox even for a task that has no workspace.
    fn needs_sandbox(&self) -> bool {
        false
    }

    /// Why it has nothing to submit for a task, if that is known before the run.
    fn nothing_to_submit(&self, _task_id: &str) -> Option<String> {
        None
    }

    fn needs_solution(&self) -> bool {
        false
    }

    /// The host's files and folders that it depends on. A run is resumed only if they are the same.
    fn inputs(&self) -> Vec<PathBuf> {
        self.mounts().into_iter().map(|mount| mount.source).collect()
    }
}

pub struct AgentEntry {
    pub parse: fn(Mapping) -> Result<Arc<dyn Agent>, Invalid>,
    pub keys: &'static [&'static str],
    /// Keys that no dataset row may set.
    pub operator_keys: &'static [&'static str],
    /// Dotted keys that hold paths on the host, which a config file gives relative to itself.
    pub path_keys: &'static [&'static str],
    /// No dataset row may name this agent.
    pub is_operator_only: bool,
    pub schema: Option<crate::base::schema::Describe>,
}

impl AgentEntry {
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

    /// The same, and `unirun schema` then knows the types of its keys.
    pub fn described<A: Agent + DeserializeOwned + 'static + schemars::JsonSchema>() -> Self {
        Self { schema: Some(A::json_schema), ..Self::of::<A>() }
    }

    pub fn resolve_paths(&self, block: &mut Value, dir: &Path) {
        fn anchor(paths: &mut Value, dir: &Path) {
            match paths {
                Value::String(path) => *path = dir.join(&*path).display().to_string(),
                Value::Array(list) => list.iter_mut().for_each(|it| anchor(it, dir)),
                Value::Object(mapping) => mapping.values_mut().for_each(|it| anchor(it, dir)),
                _ => {}
            }
        }
        for key in self.path_keys {
            let paths = block.pointer_mut(&format!("/{}", key.replace('.', "/")));
            paths.into_iter().for_each(|paths| anchor(paths, dir));
        }
    }

    pub fn operator_only(self) -> Self {
        Self { is_operator_only: true, ..self }
    }
}
