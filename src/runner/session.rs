//! One process's work on a run directory, from choosing providers to the summary.

use super::attempt::Attempts;

use super::plan::{Plan, PlannedTask};
use super::setup_warnings::ToolCallMonitor;
use super::venue::Venue;
use crate::base::outcome::Failure;
use crate::base::text;
use crate::config::{Config, TaskConfig};
use crate::report::{self, Recorder, Summary};
use crate::results::{EpisodeId, Event, Listener, Manifest, RunDir};
use crate::sandbox::{Lease, Sandbox};
use anyhow::Result;
use serde_json::json;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

pub struct RunOutcome {
    pub dir: PathBuf,
    pub summary: Summary,
    /// What stopped the run early, other than `cancel`.
    pub failure: Option<Failure>,
    pub held: Option<Held>,
    pub halt: Option<EarlyStop>,
}

/// Why a run let its episodes end, and started no more.
pub enum EarlyStop {
    Outage(String),
    Cost(String),
}

pub struct Session {
    pub config: Arc<Config>,
    pub plan: Plan,
    pub venue: Venue,
    pub dir: RunDir,
    /// The task and sample of each stored result that no longer holds.
    pub outdated: Vec<(String, usize)>,
    /// The images of kept results, which must not turn out to be others now.
    pub bound_images: BTreeSet<String>,
}

pub type Announce<'a> = dyn FnMut(Event<'_>) -> Result<(), Failure> + 'a;

pub struct Played {
    /// How many episodes have no result.
    pub pending: usize,
    pub failure: Option<Failure>,
    pub halt: Option<EarlyStop>,
}

pub fn describe(config: &Config, plan: &Plan) -> Manifest {
    let data = &config.data;
    // A loader's dataset may be only a name.
    let absolute =
        |path: &Path| match path.exists() || data.loader.is_none() && path != Path::new("-") {
            true => std::path::absolute(path).unwrap_or_default(),
            false => path.into(),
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
        selection,
        ..Manifest::new(config.settings(), absolute(config.path()), config.public_sets())
    }
}

impl Session {
    pub fn new(config: Arc<Config>, plan: Plan, dir: RunDir) -> Self {
        let venue = Venue::new(&config, &plan, dir.path());
        Self { config, plan, venue, dir, outdated: Vec::new(), bound_images: BTreeSet::new() }
    }

    /// Gets ready for one episode of each of `tasks`, has `play` announce their results, and
    /// leaves no sandbox, whatever happens.
    pub async fn conduct(
        mut self,
        mut manifest: Manifest,
        tasks: &[usize],
        listeners: &mut [&mut dyn Listener],
        cancel: &CancellationToken,
        play: impl AsyncFnOnce(&Arc<Self>, &mut Announce<'_>) -> Result<Played>,
    ) -> Result<RunOutcome> {
        self.venue.choices = manifest.providers.clone();
        let choosing = self
            .venue
            .choose_providers(&self.plan, tasks.iter().map(|&task| &self.plan.tasks[task]));
        let chosen = cancel.run_until_cancelled(choosing).await;
        manifest.providers = self.venue.choices.clone();
        manifest.base_urls.extend(
            self.venue.endpoints.iter().map(|(family, it)| (family.clone(), it.public_url())),
        );

        let session = Arc::new(self);
        let Self { venue, dir, .. } = &*session;
        let recorded = async {
            chosen.transpose()?;
            // First, so that the manifest never speaks for results that were made under another.
            for (task_id, sample) in &session.outdated {
                dir.begin_attempt(task_id, *sample, false).map_err(Failure::from)?;
            }
            dir.write_manifest(&manifest).map_err(Failure::from)?;
            let mut recorder = Recorder::new(dir).map_err(Failure::from)?;
            let tool_calls = ToolCallMonitor::default();
            let mut announce = |event: Event<'_>| -> Result<(), Failure> {
                if let Event::Ended(_) = event {
                    session.note_images(&mut manifest)?;
                }
                match event {
                    Event::Ended(result) | Event::Kept(result) => tool_calls.observe(result),
                    Event::Stopping => tool_calls.conclude(),
                    Event::Planned { .. } => {}
                }
                recorder.on_event(&event)?;
                Ok(listeners.iter_mut().try_for_each(|listener| listener.on_event(&event))?)
            };
            announce(Event::Planned {
                episodes: tasks.len(),
                can_leave_orphans: venue.providers.can_leave_orphans(),
            })?;
            venue.stage.pool.expect(tasks.len());
            let (played, swept) = tokio::join!(
                play(&session, &mut announce),
                cancel.run_until_cancelled(venue.providers.remove_orphans())
            );
            announce(Event::Stopping)?;
            if let Some(Ok(count @ 1..)) = swept {
                tracing::info!("removed {} of dead runs", text::pluralize(count, "container"));
            }
            let Played { pending, failure, halt } = played?;
            let summary = recorder.finish(pending).map_err(Failure::from)?;
            let dir = dir.path().into();
            anyhow::Ok(RunOutcome { dir, summary, failure, halt, held: None })
        };
        let finished = recorded.await;
        let held = Held::or_close(&session).await;
        let finished = RunOutcome { held, ..finished? };
        manifest.complete =
            finished.failure.is_none() && finished.halt.is_none() && !cancel.is_cancelled();
        dir.write_manifest(&manifest).map_err(Failure::from)?;
        // Last, as it takes the longest and can be made again.
        if let Err(error) = report::write_page(dir.path(), &finished.summary) {
            tracing::warn!("can't write {}: {error:#}; `unirun report` tries again", report::PAGE);
        }
        Ok(finished)
    }

    /// Stores each image's digest before any result that rests on it.
    fn note_images(&self, manifest: &mut Manifest) -> Result<(), Failure> {
        let mut news = self.venue.providers.image_digests();
        news.retain(|name, digest| manifest.image_digests.get(name) != Some(digest));
        if news.is_empty() {
            return Ok(());
        }
        manifest.moved_images =
            news.extract_if(.., |name, _| self.bound_images.contains(name)).collect();
        manifest.image_digests.extend(news);
        self.dir.write_manifest(manifest)?;
        manifest.moved_images.keys().next().map_or(Ok(()), |name| {
            Err(Failure::Config(format!(
                "the image {name} has changed since the run began; name the old one by its tag \
                 again, or put its episodes aside with --rerun-changed"
            )))
        })
    }

    /// `config` is the task's, and `dir` the episode's.
    pub fn attempts<'a>(
        &'a self,
        task: &PlannedTask,
        sample: usize,
        config: &'a TaskConfig,
        dir: &'a Path,
    ) -> Attempts<'a> {
        let id = EpisodeId {
            task_id: config.id.clone(),
            prompt_index: task.index,
            sample_index: sample,
            session_id: uuid::Uuid::new_v4().to_string(),
            family: config.family.clone(),
            task_digest: task.digest.clone(),
        };
        let setting = self.venue.setting(task, config, &*config.agent.agent, dir);
        Attempts { run: &self.dir, id, setting }
    }
}

/// The sandbox that `--hold` keeps once its run has ended.
pub struct Held {
    lease: Lease,
    session: Arc<Session>,
}

impl Held {
    /// Takes what the stage has kept. With nothing to hold, it closes the venue.
    async fn or_close(session: &Arc<Session>) -> Option<Self> {
        let held = session.venue.stage.take_held();
        if held.is_none() {
            session.venue.close().await;
        }
        Some(Self { lease: held?, session: session.clone() })
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.lease
    }

    /// Returns when no sandbox is left.
    pub async fn release(self) {
        drop(self.lease);
        self.session.venue.close().await;
    }
}
