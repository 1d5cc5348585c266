//! One process's work on a run directory, from choosing providers to writing the summary.

use super::attempt::Attempter;
use super::plan::{Plan, PlannedTask};
use super::resources::PlanResources;
use super::tool_call_monitor::ToolCallMonitor;
use crate::base::outcome::Failure;
use crate::config::Config;
use crate::episode::{Episode, EpisodeSpec};
use crate::report::{self, Recorder, Summary};
use crate::results::{self, EpisodeId, Event, Listener, Manifest, RunDir};
use crate::runtime::Runtime;
use crate::sandbox::Sandbox;
use anyhow::Result;
use serde_json::json;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

pub struct RunOutcome {
    pub dir: PathBuf,
    pub summary: Summary,
    /// The failure that stopped the run, if one did.
    pub failure: Option<Failure>,
    pub held: Option<HeldEpisode>,
    pub early_stop: Option<EarlyStop>,
}

/// Why a run let its running episodes finish, and started no more.
pub enum EarlyStop {
    Outage(String),
    Cost(String),
}

pub struct ActiveRun {
    pub config: Arc<Config>,
    pub plan: Plan,
    pub runtime: Arc<Runtime>,
    pub resources: PlanResources,
    pub dir: RunDir,
    /// Whether the episode keeps its sandbox, for `--hold`.
    holds_episode: bool,
    /// The task and sample of each stored result that a change has made invalid.
    pub outdated: Vec<(String, usize)>,
    /// The images that kept results depend on, and whose digests must not change.
    pub pinned_images: BTreeSet<String>,
}

pub type EventSink<'a> = dyn FnMut(Event<'_>) -> Result<(), Failure> + 'a;

pub struct DispatchOutcome {
    /// How many episodes have no result.
    pub pending: usize,
    pub failure: Option<Failure>,
    pub early_stop: Option<EarlyStop>,
    pub held: Option<Box<Episode>>,
}

pub fn build_manifest(config: &Config, plan: &Plan) -> Manifest {
    let data = &config.data;
    let absolute = |path: &Path| {
        // A loader's dataset may be a name that is no path, and `-` is standard input.
        let is_path = path.exists() || (data.loader.is_none() && path != Path::new("-"));
        if is_path { std::path::absolute(path).unwrap_or_default() } else { path.into() }
    };
    let mut selection = json!({
        "task": data.task, "exclude": data.exclude, "shuffle": data.shuffle, "limit": data.limit,
        "skip_invalid": data.skip_invalid, "loader": data.loader, "samples": config.run.samples,
    });
    if let Some(shard) = data.shard {
        selection["shard"] = json!(shard);
    }
    Manifest {
        dataset: absolute(&plan.dataset),
        dataset_digest: plan.dataset_digest.clone(),
        dataset_commits: config.dataset_commits.clone(),
        selection,
        ..Manifest::new(config.settings(), absolute(config.path()), config.public_sets())
    }
}

impl ActiveRun {
    pub fn new(config: Arc<Config>, plan: Plan, dir: RunDir, holds_episode: bool) -> Self {
        let runtime = if holds_episode {
            Runtime::for_held_episode(&config, &[dir.path()])
        } else {
            Runtime::new(&config, &[dir.path()])
        };
        Self {
            runtime,
            holds_episode,
            resources: PlanResources::default(),
            config,
            plan,
            dir,
            outdated: Vec::new(),
            pinned_images: BTreeSet::new(),
        }
    }

    /// Prepares for one episode of each of `tasks`, and records the results that `dispatch` emits.
    /// Whatever happens, no sandbox is left but one that `--hold` keeps.
    pub async fn execute(
        mut self,
        mut manifest: Manifest,
        tasks: &[usize],
        listeners: &mut [&mut dyn Listener],
        cancel: &CancellationToken,
        dispatch: impl AsyncFnOnce(&Arc<Self>, &mut EventSink<'_>) -> Result<DispatchOutcome>,
    ) -> Result<RunOutcome> {
        let bound = cancel.run_until_cancelled(self.bind_sandboxes(&mut manifest, tasks)).await;
        let run = Arc::new(self);
        let recorded = async {
            bound.transpose()?;
            run.record(&mut manifest, tasks.len(), listeners, cancel, dispatch).await
        };
        let recorded = recorded.await;
        if !recorded.as_ref().is_ok_and(|outcome| outcome.held.is_some()) {
            run.runtime.close().await;
        }
        let outcome = recorded?;
        manifest.complete =
            outcome.failure.is_none() && outcome.early_stop.is_none() && !cancel.is_cancelled();
        run.dir.write_manifest(&manifest).map_err(Failure::from)?;
        // The page comes last, since it takes the longest and can be written again later.
        if let Err(error) = report::write_page(run.dir.path(), &outcome.summary) {
            tracing::warn!("can't write {}: {error:#}; `unirun report` tries again", report::PAGE);
        }
        Ok(outcome)
    }

    async fn bind_sandboxes(&mut self, manifest: &mut Manifest, tasks: &[usize]) -> Result<()> {
        for (family, endpoint) in &self.resources.endpoints {
            manifest.base_urls.insert(family.clone(), endpoint.public_url());
        }
        self.runtime.restore_provider_bindings(manifest.providers.clone());
        let tasks = tasks.iter().map(|&task| &self.plan.tasks[task]);
        self.resources.bind_sandboxes(&self.runtime, &self.plan, tasks).await?;
        manifest.providers = self.runtime.provider_bindings();
        manifest.provider_details = self.runtime.provider_details();
        Ok(())
    }

    /// Runs `dispatch`, and passes its events to the run directory and the listeners.
    async fn record(
        self: &Arc<Self>,
        manifest: &mut Manifest,
        episodes: usize,
        listeners: &mut [&mut dyn Listener],
        cancel: &CancellationToken,
        dispatch: impl AsyncFnOnce(&Arc<Self>, &mut EventSink<'_>) -> Result<DispatchOutcome>,
    ) -> Result<RunOutcome> {
        // Outdated results go first, so that the new manifest never describes them.
        for (task_id, sample) in &self.outdated {
            self.dir.begin_attempt(task_id, *sample, false).map_err(Failure::from)?;
        }
        self.dir.write_manifest(manifest).map_err(Failure::from)?;
        let mut recorder = Recorder::new(&self.dir).map_err(Failure::from)?;
        let tool_calls = ToolCallMonitor::default();
        let mut emit = |event: Event<'_>| -> Result<(), Failure> {
            if let Event::Ended(_) = event {
                self.store_image_digests(manifest)?;
            }
            match event {
                Event::Ended(result) | Event::Kept(result) => tool_calls.observe(result),
                Event::Stopping => tool_calls.conclude(),
                Event::Planned { .. } => {}
            }
            recorder.on_event(&event)?;
            for listener in listeners.iter_mut() {
                listener.on_event(&event)?;
            }
            Ok(())
        };
        emit(Event::Planned { episodes, needs_janitor: self.runtime.needs_janitor() })?;
        self.runtime.pool.set_expected(episodes);
        let dispatched = dispatch(self, &mut emit).await;
        cancel.run_until_cancelled(self.runtime.wait_for_orphan_removal()).await;
        emit(Event::Stopping)?;

        let DispatchOutcome { pending, failure, early_stop, held } = dispatched?;
        Ok(RunOutcome {
            dir: self.dir.path().into(),
            summary: recorder.finish(pending).map_err(Failure::from)?,
            failure,
            early_stop,
            held: held.map(|episode| HeldEpisode { episode, run: self.clone() }),
        })
    }

    /// Stores each image's digest before any result that depends on the image.
    fn store_image_digests(&self, manifest: &mut Manifest) -> Result<(), Failure> {
        let mut changed = self.runtime.image_digests();
        changed.retain(|name, digest| manifest.image_digests.get(name) != Some(digest));
        if changed.is_empty() {
            return Ok(());
        }
        manifest.moved_images =
            changed.extract_if(.., |name, _| self.pinned_images.contains(name)).collect();
        manifest.image_digests.extend(changed);
        self.dir.write_manifest(manifest)?;
        if let Some(name) = manifest.moved_images.keys().next() {
            return Err(Failure::Config(format!(
                "the image {name} has changed since the run began; give the old image that tag \
                 again, or run its episodes again with --rerun-changed"
            )));
        }
        Ok(())
    }

    pub fn attempter(&self, task: &PlannedTask, sample: usize) -> Result<Attempter<'_>, Failure> {
        let config = self.plan.build(&self.config, task)?;
        let id = EpisodeId {
            task_id: config.id.clone(),
            prompt_index: task.index,
            sample_index: sample,
            session_id: uuid::Uuid::new_v4().to_string(),
            family: config.family.clone(),
            task_digest: task.digest.clone(),
            stored_id: None,
            group: None,
        };
        let dir = results::episode_dir(self.dir.path(), &task.id, sample);
        let spec = EpisodeSpec {
            sample,
            keeps_sandbox: self.holds_episode,
            ..self.resources.episode_spec(task, config, dir)
        };
        Ok(Attempter { runtime: &self.runtime, run_dir: &self.dir, id, spec })
    }
}

/// The episode that `--hold` keeps after its run has ended.
pub struct HeldEpisode {
    episode: Box<Episode>,
    run: Arc<ActiveRun>,
}

impl HeldEpisode {
    pub fn sandbox(&self) -> &Sandbox {
        self.episode.kept_sandbox().expect("only an episode with a kept sandbox is held")
    }

    /// Returns when no sandbox is left.
    pub async fn release(self) {
        drop(self.episode);
        self.run.runtime.close().await;
    }
}
