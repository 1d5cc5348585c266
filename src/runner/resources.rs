//! The sandboxes and model endpoints of a plan's tasks, resolved before the first episode.

use super::plan::{Plan, PlannedTask};
use crate::config::{Config, TaskConfig};
use crate::episode::EpisodeSpec;
use crate::model::Endpoint;
use crate::runtime::{EpisodeSandboxes, Runtime};
use crate::sandbox::{BoundSpec, Provider, Spec};
use anyhow::Result;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Default)]
pub struct PlanResources {
    /// By family.
    pub endpoints: BTreeMap<String, Arc<Endpoint>>,
    /// By index into the plan's requirements.
    sandboxes: HashMap<usize, Arc<EpisodeSandboxes>>,
}

/// The indexes of the tasks' requirements, each once, in the order of first use.
fn requirement_indexes<'a>(tasks: impl Iterator<Item = &'a PlannedTask>) -> Vec<usize> {
    let mut seen = HashSet::new();
    let mut indexes = Vec::new();
    for task in tasks {
        if seen.insert(task.requirements) {
            indexes.push(task.requirements);
        }
    }
    indexes
}

impl PlanResources {
    pub fn open_endpoints<'a>(
        &mut self,
        config: &Config,
        plan: &Plan,
        tasks: impl Iterator<Item = &'a PlannedTask>,
    ) -> Result<()> {
        for index in requirement_indexes(tasks) {
            let (requirements, _) = &plan.requirements[index];
            let family = &requirements.family;
            if requirements.uses_model && !self.endpoints.contains_key(family) {
                self.endpoints.insert(family.clone(), Arc::new(config.endpoint(family)?));
            }
            if requirements.uses_user {
                config.user()?;
            }
        }
        Ok(())
    }

    /// Chooses the tasks' providers, and tells each which images it will need.
    pub async fn bind_sandboxes<'a>(
        &mut self,
        runtime: &Runtime,
        plan: &Plan,
        tasks: impl Iterator<Item = &'a PlannedTask>,
    ) -> Result<()> {
        let mut in_order = Vec::new();
        for index in requirement_indexes(tasks) {
            let (requirements, sandbox) = &plan.requirements[index];
            if let Some(sandboxes) = runtime.bind(requirements, sandbox).await? {
                in_order.push(sandboxes.clone());
                self.sandboxes.insert(index, sandboxes);
            }
        }
        for (provider, specs) in images_by_provider(&in_order) {
            provider.prefetch_images(specs).await?;
        }
        Ok(())
    }

    pub fn sandboxes(&self, task: &PlannedTask) -> Option<&Arc<EpisodeSandboxes>> {
        self.sandboxes.get(&task.requirements)
    }

    /// The inputs of the task's first sample. `config` was built from the task.
    pub fn episode_spec(
        &self,
        task: &PlannedTask,
        config: TaskConfig,
        dir: PathBuf,
    ) -> EpisodeSpec {
        EpisodeSpec {
            sandboxes: self.sandboxes(task).cloned(),
            endpoint: self.endpoints.get(&config.family).cloned(),
            config: Arc::new(config),
            sample: 0,
            task_digest: Some(task.digest.clone()),
            dir,
            keeps_sandbox: false,
        }
    }
}

/// Each provider, with one spec for each of its images.
fn images_by_provider(all: &[Arc<EpisodeSandboxes>]) -> Vec<(Arc<dyn Provider>, Vec<Spec>)> {
    let mut lists: Vec<(Arc<dyn Provider>, Vec<Spec>)> = Vec::new();
    let mut seen = HashSet::new();
    for BoundSpec { provider, spec, .. } in
        all.iter().flat_map(|it| [&it.for_agent, &it.for_grading])
    {
        let index = match lists.iter().position(|(known, _)| Arc::ptr_eq(known, provider)) {
            Some(index) => index,
            None => {
                lists.push((provider.clone(), Vec::new()));
                lists.len() - 1
            }
        };
        lists[index].1.extend(spec.members().filter(|it| seen.insert((index, &it.image))).cloned());
    }
    lists
}
