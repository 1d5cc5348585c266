//! The `run` command's work, from a loaded config to the summary.

use super::fan_out::fan_out;
use super::plan::Plan;
use super::resume::Earlier;
use super::venue::Venue;
use crate::base::outcome::{Failure, Work};
use crate::base::text;
use crate::config::Config;
use crate::episode;
use crate::results::{
    self, EpisodeId, EpisodeResult, Event, Listener, Manifest, Recorder, RunDir, Summary,
};
use crate::task::GradingMode;
use anyhow::Result;
use serde_json::json;
use std::path::PathBuf;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

pub struct Finished {
    pub folder: PathBuf,
    pub summary: Summary,
    /// What stopped the run early, other than `cancel`.
    pub failure: Option<Failure>,
}

struct Shared {
    config: Arc<Config>,
    plan: Plan,
    venue: Venue,
    folder: RunDir,
}

/// An episode to run: an index into the plan's tasks, and a sample.
type Job = (usize, usize);

fn describe(config: &Config, plan: &Plan) -> Manifest {
    let data = &config.data;
    let absolute = |path: &std::path::Path| path.canonicalize().unwrap_or_else(|_| path.into());
    Manifest {
        format_version: results::FORMAT_VERSION,
        versions: [("unirun".into(), env!("CARGO_PKG_VERSION").into())].into(),
        started_at: format!("{:.0}", jiff::Timestamp::now()),
        settings: config.settings(),
        config: absolute(config.path()),
        dataset: absolute(&plan.dataset),
        dataset_digest: plan.dataset_digest.clone(),
        selection: json!({
            "task": data.task, "exclude": data.exclude, "shuffle": data.shuffle, "limit": data.limit,
            "samples": config.run.samples,
        }),
        ..Manifest::default()
    }
}

fn open_folder(config: &Config, manifest: &Manifest) -> Result<RunDir> {
    if let Some(out) = &config.run.out {
        return RunDir::open(out);
    }
    let stem = config.path().file_stem().unwrap_or_default().to_string_lossy();
    RunDir::find_or_make(config.log_dir(), &stem, |other| {
        (&other.settings, &other.dataset_digest, &other.selection)
            == (&manifest.settings, &manifest.dataset_digest, &manifest.selection)
    })
}

/// Runs the episodes that the run directory lacks. An error means that none was started.
pub async fn run(
    config: Arc<Config>,
    plan: Plan,
    listeners: &mut [&mut dyn Listener],
    cancel: &CancellationToken,
) -> Result<Finished> {
    let mut manifest = describe(&config, &plan);
    let folder = open_folder(&config, &manifest)?;
    let mut earlier = Earlier::default();
    if let Some(stored) = Manifest::read(folder.path())? {
        earlier = Earlier::read(folder.path(), &stored, &manifest.settings, &plan)?;
        if !earlier.scored.is_empty() {
            let Manifest { started_at, providers, image_digests, base_urls, .. } = stored;
            manifest = Manifest { started_at, providers, image_digests, base_urls, ..manifest };
        }
        tracing::info!(
            "resuming {}, which has {}",
            folder.path().display(),
            text::counted(earlier.scored.len(), "scored episode")
        );
    }
    let samples = config.run.samples.map_or(1, |count| count.get());
    let mut jobs: Vec<Job> = (0..plan.tasks.len())
        .flat_map(|task| (0..samples).map(move |sample| (task, sample)))
        .collect();
    jobs.retain(|&(task, sample)| !earlier.scored.contains(&(plan.tasks[task].id.clone(), sample)));

    let mut venue = Venue::new(&config, &plan, folder.path());
    venue.choices = manifest.providers.clone();
    let tasks = || jobs.iter().map(|&(task, _)| &plan.tasks[task]);
    venue.open_endpoints(&config, &plan, tasks())?;
    let chosen = cancel.run_until_cancelled(venue.choose_providers(&plan, tasks())).await;
    manifest.providers = venue.choices.clone();
    manifest.base_urls.extend(
        venue.endpoints.iter().map(|(family, endpoint)| (family.clone(), endpoint.public_url())),
    );

    let shared = Arc::new(Shared { config, plan, venue, folder });
    let played = async {
        chosen.transpose()?;
        shared.folder.write_manifest(&manifest).map_err(Failure::from)?;
        play(&shared, jobs, earlier, listeners, cancel).await
    };
    let finished = played.await;
    shared.venue.close().await;
    let finished = finished?;
    manifest.complete = finished.failure.is_none() && !cancel.is_cancelled();
    manifest.image_digests.extend(shared.venue.providers.image_digests());
    shared.folder.write_manifest(&manifest).map_err(Failure::from)?;
    Ok(finished)
}

async fn play(
    shared: &Arc<Shared>,
    jobs: Vec<Job>,
    mut earlier: Earlier,
    listeners: &mut [&mut dyn Listener],
    cancel: &CancellationToken,
) -> Result<Finished> {
    let Shared { config, plan, venue, folder } = &**shared;
    let mut recorder = Recorder::new(folder).map_err(Failure::from)?;
    let mut announce = |event: Event<'_>| -> Result<(), Failure> {
        recorder.hear(&event)?;
        Ok(listeners.iter_mut().try_for_each(|listener| listener.hear(&event))?)
    };
    announce(Event::Planned {
        episodes: jobs.len(),
        needs_sweeping: venue.providers.need_sweeping(),
    })?;
    if !earlier.scored.is_empty() {
        results::stored_results(folder.path(), |result| match result.error {
            None => Ok(announce(Event::Kept(&result))?),
            Some(_) => Ok(()),
        })?;
    }

    let stored_work = |&(task, sample): &Job| {
        let task = &plan.tasks[task];
        let error = earlier.errors.get(&(task.id.clone(), sample))?;
        (error.id.task_digest == task.digest)
            .then(|| error.stored_work())?
            .map(|work| (error.id.session_id.clone(), work))
    };
    let mut stored: std::collections::HashMap<_, _> =
        jobs.iter().filter_map(|job| Some((*job, stored_work(job)?))).collect();
    let mut pending = jobs
        .iter()
        .filter(|&&(task, sample)| {
            !earlier.errors.contains_key(&(plan.tasks[task].id.clone(), sample))
        })
        .count();
    venue.stage.pool.expect(jobs.len());
    let episodes =
        jobs.into_iter().map(|job| run_episode(shared.clone(), job, stored.remove(&job)));
    let running = fan_out(episodes, config.pool.size(), cancel, |result| {
        announce(Event::Ended(&result))?;
        if earlier.errors.remove(&(result.id.task_id, result.id.sample_index)).is_none() {
            pending -= 1;
        }
        Ok(())
    });
    let (ran, swept) = tokio::join!(running, cancel.run_until_cancelled(venue.providers.sweep()));
    if let Some(Ok(count @ 1..)) = swept {
        tracing::info!("removed {} of dead runs", text::counted(count, "container"));
    }

    announce(Event::Stopping)?;
    earlier.errors.values().try_for_each(|error| announce(Event::Kept(error)))?;
    let summary = recorder.finish(pending).map_err(Failure::from)?;
    Ok(Finished { folder: folder.path().into(), summary, failure: ran.err() })
}

/// `stored` is the session and the work of an attempt whose grading failed.
async fn run_episode(
    shared: Arc<Shared>,
    (task, sample): Job,
    stored: Option<(String, Work)>,
) -> Result<EpisodeResult, Failure> {
    let task = &shared.plan.tasks[task];
    let config = shared.plan.build(&shared.config, task)?;
    // What grading in place saw is gone with its sandbox.
    let (session_id, work) =
        stored.filter(|_| config.settings.grading() == GradingMode::Clean).unzip();
    let folder = shared.folder.begin_attempt(&task.id, sample, work.is_some())?;
    let ending =
        episode::run(shared.venue.setting(task, &config, &*config.agent.agent, &folder), work)
            .await?;
    let id = EpisodeId {
        task_id: config.id,
        prompt_index: task.index,
        sample_index: sample,
        session_id: session_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string()),
        family: config.family,
        task_digest: task.digest.clone(),
    };
    Ok(EpisodeResult::new(id, ending))
}
