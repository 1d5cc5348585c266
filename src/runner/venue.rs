//! What a plan's episodes run on: the pool, the chosen providers and the model endpoints.

use super::plan::{Needs, Plan, PlannedTask};
use crate::agent::Agent;
use crate::config::{Config, TaskConfig};
use crate::episode::{Kinds, Setting, Stage};
use crate::model::Endpoint;
use crate::sandbox::{Host, Providers, ReadOnly, SandboxConfig, Spec};
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

/// Each episode holds a few descriptors, and the usual soft limit is 1,024.
const OPEN_FILES: u64 = 65_536;

pub struct Venue {
    pub stage: Stage,
    pub providers: Providers,
    /// The provider for each sort of sandbox. One that is set here beforehand is binding.
    pub choices: BTreeMap<String, String>,
    /// By family.
    pub endpoints: BTreeMap<String, Endpoint>,
    /// By index into the plan's needs.
    kinds: HashMap<usize, Kinds>,
}

/// Names what decides which providers can make such sandboxes.
fn sort_of(family: &str, specs: &[Spec; 2]) -> String {
    let traits = [
        (specs[0].image_is_required, ", own image"),
        (specs.iter().any(|spec| spec.network), ", network"),
        (specs[0].read_only == ReadOnly::No, ", writable"),
    ];
    traits.iter().filter(|(has, _)| *has).fold(family.into(), |name, (_, word)| name + word)
}

impl Venue {
    /// `results` is hidden from sandboxes, as the config and the dataset are.
    pub fn new(config: &Config, plan: &Plan, results: &Path) -> Self {
        let files = getrlimit(Resource::Nofile);
        let wanted = files.maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES);
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: files.current.map(|now| now.max(wanted)), ..files },
        );

        let mut hidden = crate::dataset::paths(&plan.dataset).unwrap_or_default();
        hidden.extend([config.path(), config.log_dir(), results].map(Into::into));
        let host = Host {
            attempt_dir: config.pool.attempt_dir.clone(),
            hidden: hidden.iter().filter_map(|path| path.canonicalize().ok()).collect(),
        };
        Self {
            stage: Stage::new(&config.pool),
            providers: Providers::new(config.registries.providers.clone(), host),
            choices: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            kinds: HashMap::new(),
        }
    }

    fn needed<'a>(tasks: impl Iterator<Item = &'a PlannedTask>) -> BTreeSet<usize> {
        tasks.map(|task| task.needs).collect()
    }

    pub fn open_endpoints<'a>(
        &mut self,
        config: &Config,
        plan: &Plan,
        tasks: impl Iterator<Item = &'a PlannedTask>,
    ) -> Result<()> {
        for (needs, _) in Self::needed(tasks).into_iter().map(|index| &plan.needs[index]) {
            if needs.uses_model && !self.endpoints.contains_key(&needs.family) {
                self.endpoints.insert(needs.family.clone(), config.endpoint(&needs.family)?);
            }
        }
        Ok(())
    }

    pub async fn choose_providers<'a>(
        &mut self,
        plan: &Plan,
        tasks: impl Iterator<Item = &'a PlannedTask>,
    ) -> Result<()> {
        let mut announced = BTreeSet::new();
        for index in Self::needed(tasks) {
            let (needs, sandbox) = &plan.needs[index];
            let Some(specs) = &needs.specs else { continue };
            let kinds = self.choose(needs, specs, sandbox).await?;
            let chosen = &kinds.for_agent;
            if announced.insert(chosen.provider_name.clone()) {
                let note = match (chosen.provider_name.as_str(), &sandbox.image) {
                    ("local", _) => " (no isolation)",
                    (_, Some(_)) if !chosen.provider.runs_images() => {
                        " (the host's programs, not `sandbox.image`)"
                    }
                    _ => "",
                };
                tracing::info!("sandbox provider: {}{note}", chosen.provider_name);
            }
            self.kinds.insert(index, kinds);
        }
        Ok(())
    }

    async fn choose(
        &mut self,
        needs: &Needs,
        specs: &[Spec; 2],
        sandbox: &SandboxConfig,
    ) -> Result<Kinds> {
        let sort = sort_of(&needs.family, specs);
        let bound = self.choices.get(&sort).map(std::slice::from_ref);
        let demanding = if specs[1].network { &specs[1] } else { &specs[0] };
        let kind = self
            .providers
            .choose(
                bound.unwrap_or(&needs.providers),
                &sandbox.sandbox_kwargs,
                demanding,
                &self.stage.pool,
            )
            .await;
        let kind = match bound {
            Some([name]) => {
                kind.with_context(|| format!("the run began on `{name}`, and must go on there"))?
            }
            _ => kind?,
        };
        self.choices.insert(sort, kind.provider_name.clone());
        let [for_agent, for_grading] =
            specs.clone().map(|spec| crate::sandbox::Kind { spec, ..kind.clone() });
        Ok(Kinds { for_agent, for_grading })
    }

    pub fn setting<'a>(
        &'a self,
        task: &PlannedTask,
        config: &'a TaskConfig,
        agent: &'a dyn Agent,
        folder: &'a Path,
    ) -> Setting<'a> {
        let endpoint = self.endpoints.get(&config.family).filter(|_| agent.uses_model());
        Setting {
            stage: &self.stage,
            config,
            agent,
            kinds: self.kinds.get(&task.needs),
            endpoint,
            folder,
        }
    }

    /// Returns when no sandbox is left.
    pub async fn close(&self) {
        self.stage.pool.shut_down().await;
        self.providers.close().await;
    }
}
