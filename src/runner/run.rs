//! Runs the episodes that a run directory lacks.

use super::fan_out::fan_out;
use super::plan::Plan;
use super::resume::Earlier;
use super::session::{Finished, Played, Session, describe};
use crate::base::outcome::Failure;
use crate::base::text;
use crate::config::Config;
use crate::results::{self, EpisodeResult, Event, Listener, Manifest, RunDir};
use anyhow::Result;
use std::collections::HashMap;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// An episode to run: an index into the plan's tasks, and a sample.
type Job = (usize, usize);

fn open_folder(config: &Config, manifest: &Manifest) -> Result<RunDir> {
    if let Some(out) = &config.run.out {
        return RunDir::open(out);
    }
    let stem = config.path().file_stem().unwrap_or_default().to_string_lossy();
    RunDir::find_or_make(config.log_dir(), &stem, |other| {
        (&other.settings, &other.dataset_digest, &other.selection, &other.regraded_from)
            == (&manifest.settings, &manifest.dataset_digest, &manifest.selection, &None)
    })
}

/// An error means that no episode was started, or that the results can't be written.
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
            let Manifest { started_at, providers, image_digests, base_urls, regraded_from, .. } =
                stored;
            manifest = Manifest {
                started_at,
                providers,
                image_digests,
                base_urls,
                regraded_from,
                ..manifest
            };
        }
        let kept = text::counted(earlier.scored.len(), "scored episode");
        tracing::info!("resuming {}, which has {kept}", folder.path().display());
    }
    let samples = config.run.samples.map_or(1, |count| count.get());
    let all = (0..plan.tasks.len()).flat_map(|task| (0..samples).map(move |sample| (task, sample)));
    let mut jobs: Vec<Job> = all
        .filter(|&(task, sample)| !earlier.scored.contains(&(plan.tasks[task].id.clone(), sample)))
        .collect();
    super::Venue::group_by_image(&plan, &mut jobs);
    let tasks: Vec<_> = jobs.iter().map(|&(task, _)| task).collect();

    let mut session = Session::new(config, plan, folder);
    let Session { config, plan, venue, .. } = &mut session;
    if config.run.hold {
        venue.stage = crate::episode::Stage::holding(&config.pool);
    }
    venue.open_endpoints(config, plan, tasks.iter().map(|&task| &plan.tasks[task]))?;
    session
        .conduct(manifest, &tasks, listeners, cancel, async |session, announce| {
            play(session, jobs, earlier, announce, cancel).await
        })
        .await
}

async fn play(
    session: &Arc<Session>,
    jobs: Vec<Job>,
    mut earlier: Earlier,
    announce: &mut dyn FnMut(Event<'_>) -> Result<(), Failure>,
    cancel: &CancellationToken,
) -> Played {
    if !earlier.scored.is_empty() {
        results::stored_results(session.folder.path(), |result| match result.error {
            None => Ok(announce(Event::Kept(&result))?),
            Some(_) => Ok(()),
        })?;
    }
    let mut pending = 0;
    let mut stored = HashMap::new();
    for &(task, sample) in &jobs {
        let planned = &session.plan.tasks[task];
        match earlier.errors.get(&(planned.id.clone(), sample)) {
            None => pending += 1,
            Some(error) if error.id.task_digest == planned.digest => {
                stored.insert((task, sample), error.clone());
            }
            Some(_) => {}
        }
    }
    let episodes =
        jobs.into_iter().map(|job| run_episode(session.clone(), job, stored.remove(&job)));
    let ran = fan_out(episodes, session.config.pool.size(), cancel, |result| {
        announce(Event::Ended(&result))?;
        if earlier.errors.remove(&(result.id.task_id, result.id.sample_index)).is_none() {
            pending -= 1;
        }
        Ok(())
    });
    let failure = ran.await.err();
    earlier.errors.values().try_for_each(|error| announce(Event::Kept(error)))?;
    Ok((pending, failure))
}

async fn run_episode(
    session: Arc<Session>,
    (task, sample): Job,
    error: Option<EpisodeResult>,
) -> Result<EpisodeResult, Failure> {
    let task = &session.plan.tasks[task];
    let config = session.plan.build(&session.config, task)?;
    let folder = results::episode_folder(session.folder.path(), &task.id, sample);
    let attempts = session.attempts(task, sample, &config, &folder);
    let first = attempts.attempt(error.as_ref()).await?;
    attempts.retry(first, session.config.run.retries(), |_| true).await
}
