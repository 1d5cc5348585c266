//! What a task needs in order to run.

use crate::config::TaskConfig;
use crate::results::provider_keys;
use crate::sandbox::{ReadOnly, Spec};

/// Tasks with equal requirements share a provider and an endpoint.
#[derive(PartialEq, Eq, Hash, Clone)]
pub struct Requirements {
    pub family: String,
    pub uses_model: bool,
    pub uses_judge: bool,
    pub uses_user: bool,
    /// The agent's sandbox and the grader's, if the task needs any.
    pub specs: Option<[Spec; 2]>,
    /// The sandboxes in which the task's later steps are graded.
    pub later_specs: Vec<Spec>,
    /// The providers to try, in order.
    pub providers: Vec<String>,
}

impl Requirements {
    pub fn of(task: &TaskConfig) -> Self {
        Self {
            family: task.family.clone(),
            uses_model: task.uses_model,
            uses_judge: task.settings.components.judge.is_some(),
            uses_user: task.uses_user,
            specs: task.specs(),
            later_specs: task.later_grading_specs(),
            providers: task.settings.sandbox.providers(),
        }
    }

    /// The specs of every sandbox, with those of the sidecars.
    pub fn all_specs(&self) -> impl Iterator<Item = &Spec> {
        self.specs.iter().flatten().chain(&self.later_specs).flat_map(Spec::members)
    }

    /// The key under which `run.json` stores the provider of such sandboxes.
    pub(super) fn provider_key(&self) -> Option<String> {
        let [agent, grading] = self.specs.as_ref()?;
        let features = provider_keys::Features {
            own_image: agent.image_is_required,
            network: agent.network.is_enabled() || grading.network.is_enabled(),
            writable: agent.read_only == ReadOnly::No,
        };
        Some(provider_keys::key(&self.family, features))
    }
}
