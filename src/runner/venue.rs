//! What episodes run on: the pool, the chosen providers and the model endpoints.

use super::plan::{Needs, Plan, PlannedTask};
use super::setup_warnings::check_capacity;
use crate::agent::Agent;
use crate::config::{Config, TaskConfig};
use crate::episode::{EpisodeSandboxes, Setting, Stage};
use crate::model::Endpoint;
use crate::sandbox::{BoundSpec, Host, Pool, Provider, Providers, ReadOnly, SandboxConfig, Spec};
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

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
    kinds: HashMap<usize, EpisodeSandboxes>,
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

/// No sandbox gets to see the config, the dataset, or any of `hidden`.
pub(super) fn open_providers(config: &Config, dataset: &Path, hidden: &[&Path]) -> Providers {
    let files = getrlimit(Resource::Nofile);
    let wanted = files.maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: files.current.map(|now| now.max(wanted)), ..files },
    );

    let mut paths = crate::dataset::paths(dataset).unwrap_or_default();
    paths.extend([config.path(), config.log_dir()].iter().chain(hidden).map(PathBuf::from));
    let host = Host {
        attempt_dir: config.pool.attempt_dir.clone(),
        hidden: paths.iter().filter_map(|path| path.canonicalize().ok()).collect(),
    };
    Providers::new(config.registries.providers.clone(), host)
}

/// The first choice for a sort of sandbox binds all later ones. `None` if no sandbox is needed.
pub(super) async fn choose(
    providers: &mut Providers,
    choices: &mut BTreeMap<String, String>,
    pool: &Pool,
    needs: &Needs,
    sandbox: &SandboxConfig,
) -> Result<Option<EpisodeSandboxes>> {
    let Some(specs) = &needs.specs else { return Ok(None) };
    let sort = sort_of(&needs.family, specs);
    let bound = choices.get(&sort).map(std::slice::from_ref);
    let demanding = if specs[1].network { &specs[1] } else { &specs[0] };
    let names = bound.unwrap_or(&needs.providers);
    let kind = providers.choose(names, &sandbox.sandbox_kwargs, demanding, pool).await;
    let kind = match bound {
        Some([name]) => {
            kind.with_context(|| format!("the run began on `{name}`, and must go on there"))?
        }
        _ => kind?,
    };
    if (sandbox.cpus.is_some() || sandbox.memory_mb.is_some())
        && let Some(machine) = kind.provider.capacity().await
    {
        check_capacity(sandbox, machine);
    }
    choices.insert(sort, kind.provider_name.clone());
    let [for_agent, for_grading] = specs.clone().map(|spec| BoundSpec { spec, ..kind.clone() });
    Ok(Some(EpisodeSandboxes { for_agent, for_grading }))
}

pub(super) fn announce(chosen: &BoundSpec, sandbox: &SandboxConfig) {
    let note = match (chosen.provider_name.as_str(), &sandbox.image) {
        ("local", _) => " (no isolation)",
        (_, Some(_)) if !chosen.provider.runs_images() => {
            " (the host's programs, not `sandbox.image`)"
        }
        _ => "",
    };
    tracing::info!("sandbox provider: {}{note}", chosen.provider_name);
}

impl Venue {
    /// `results` is hidden from sandboxes, as the config and the dataset are.
    pub fn new(config: &Config, plan: &Plan, results: &Path) -> Self {
        Self {
            stage: Stage::new(&config.pool),
            providers: open_providers(config, &plan.dataset, &[results]),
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
        let (mut announced, mut seen) = (BTreeSet::new(), HashSet::new());
        let in_order: Vec<_> = tasks.map(|task| task.needs).filter(|it| seen.insert(*it)).collect();
        for &index in &in_order {
            let (needs, sandbox) = &plan.needs[index];
            let Self { providers, choices, stage, .. } = self;
            let Some(kinds) = choose(providers, choices, &stage.pool, needs, sandbox).await? else {
                continue;
            };
            if announced.insert(kinds.for_agent.provider_name.clone()) {
                announce(&kinds.for_agent, sandbox);
            }
            self.kinds.insert(index, kinds);
        }
        self.announce_images(&in_order).await
    }

    /// Tells each provider which images are to come.
    async fn announce_images(&self, needs: &[usize]) -> Result<()> {
        let (mut lists, mut seen) = (Vec::<(&Arc<dyn Provider>, Vec<Spec>)>::new(), HashSet::new());
        let kinds = needs.iter().filter_map(|index| self.kinds.get(index));
        for BoundSpec { provider, spec, .. } in
            kinds.flat_map(|it| [&it.for_agent, &it.for_grading])
        {
            let known = lists.iter().position(|(other, _)| Arc::ptr_eq(other, provider));
            let index = known.unwrap_or_else(|| {
                lists.push((provider, Vec::new()));
                lists.len() - 1
            });
            if seen.insert((index, &spec.image)) {
                lists[index].1.push(spec.clone());
            }
        }
        for (provider, specs) in lists {
            provider.prefetch_images(specs).await?;
        }
        Ok(())
    }

    /// Moves the episodes of each image up to its first, so that the image is needed only once.
    pub fn group_by_image(plan: &Plan, episodes: &mut [(usize, usize)]) {
        let mut places = HashMap::new();
        episodes.sort_by_cached_key(|&(task, _)| {
            let specs = plan.needs[plan.tasks[task].needs].0.specs.as_ref();
            let next = places.len();
            *places.entry(specs.map(|specs| &specs[0].image)).or_insert(next)
        });
    }

    pub fn setting<'a>(
        &'a self,
        task: &PlannedTask,
        config: &'a TaskConfig,
        agent: &'a dyn Agent,
        dir: &'a Path,
    ) -> Setting<'a> {
        let endpoint = self.endpoints.get(&config.family).filter(|_| agent.uses_model());
        Setting {
            stage: &self.stage,
            config,
            agent,
            kinds: self.kinds.get(&task.needs),
            endpoint,
            sample: 0,
            task_digest: None,
            dir,
        }
    }

    /// Returns when no sandbox is left.
    pub async fn close(&self) {
        self.stage.pool.shut_down().await;
        self.providers.close().await;
    }
}
