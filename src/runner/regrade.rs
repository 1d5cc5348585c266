//! Grades a run's stored submissions again, into a new run directory.

use super::active_run::{ActiveRun, EventSink, RunOutcome, build_manifest};
use super::cost::CostTracker;
use super::dispatch::{JobOutcome, dispatch};
use super::plan::Plan;
use super::queue::Job;
use super::resume::ResumeState;
use crate::base::outcome::Failure;
use crate::base::text;
use crate::config::Config;
use crate::results::{self, EpisodeResult, Event, Listener, Manifest, RunDir, copy_dir};
use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use tokio_util::sync::CancellationToken;

/// An episode whose reward has changed. `None` is an error.
pub struct RewardChange {
    pub task_id: String,
    pub sample_index: usize,
    pub before: Option<f64>,
    pub after: Option<f64>,
}

pub async fn regrade(
    config: Arc<Config>,
    plan: Plan,
    source: &Path,
    original: &Manifest,
    listeners: &mut [&mut dyn Listener],
    cancel: &CancellationToken,
) -> Result<(RunOutcome, Vec<RewardChange>)> {
    let index_of: HashMap<_, _> =
        plan.tasks.iter().enumerate().map(|(index, task)| (&*task.id, index)).collect();
    let mut stored = BTreeMap::<Job, EpisodeResult>::new();
    results::stored_results(source, |result| {
        ensure!(result.id.stored_id.is_none(), "episodes that `serve` stored can't be regraded");
        let id = &result.id.task_id;
        ensure!(
            plan.known.contains_key(id),
            "the task `{id}` is not in the dataset; name the right one with --dataset"
        );
        if let Some(&task) = index_of.get(id.as_str()) {
            stored.insert((task, result.id.sample_index), result);
        }
        Ok(())
    })?;
    ensure!(!stored.is_empty(), "{} has no result of the selected tasks", source.display());

    let out = config.run.out.as_ref().context("--out is missing")?;
    let dir = RunDir::create(out)?;
    let mut manifest = build_manifest(&config, &plan);
    manifest.regraded_from = Some(source.canonicalize()?);
    manifest.selection["samples"] = original.selection["samples"].clone();
    if let Some(shard) = original.selection.get("shard").filter(|_| config.data.shard.is_none()) {
        manifest.selection["shard"] = shard.clone();
    }
    // Only grading is repeated, so older rules for the agent's part still show in the rewards.
    let mixed = original.reward_rules.with_current();
    if mixed.changes(&plan.profiles()).needs_new_run {
        manifest.reward_rules = mixed;
    }

    let jobs: Vec<_> = stored.keys().copied().collect();
    let tasks: Vec<_> = jobs.iter().map(|(task, _)| *task).collect();
    let rewards: HashMap<_, _> = stored
        .values()
        .map(|result| ((result.id.task_id.clone(), result.id.sample_index), result.reward))
        .collect();
    let (mut changes, copied) = (Vec::new(), Arc::new(AtomicUsize::new(0)));
    let dispatch_jobs = async |run: &Arc<ActiveRun>, emit: &mut EventSink<'_>| {
        let mut first_attempt = |job: Job| {
            let before = stored.remove(&job).expect("each job has one first attempt");
            regrade_episode(run.clone(), source.into(), job.0, before, copied.clone()).boxed()
        };
        let mut track_changes = |event: Event<'_>| {
            if let Event::Ended(result) = event {
                let (task_id, sample_index) = (result.id.task_id.clone(), result.id.sample_index);
                let before = rewards[&(task_id.clone(), sample_index)];
                if before != result.reward {
                    changes.push(RewardChange {
                        task_id,
                        sample_index,
                        before,
                        after: result.reward,
                    });
                }
            }
            emit(event)
        };
        let (resumed, costs) = (ResumeState::default(), CostTracker::default());
        dispatch(run, jobs, &mut first_attempt, resumed, costs, &mut track_changes, cancel).await
    };
    let outcome = ActiveRun::new(config, plan, dir, false)
        .execute(manifest, &tasks, listeners, cancel, dispatch_jobs)
        .await?;
    if let copied @ 1.. = copied.load(Ordering::Relaxed) {
        tracing::warn!(
            "{} had no submission to grade, or was graded in place; copied as it was",
            text::pluralize(copied, "episode")
        );
    }
    changes.sort_by(|a, b| (&a.task_id, a.sample_index).cmp(&(&b.task_id, b.sample_index)));
    Ok((outcome, changes))
}

/// Copies the episode, and grades it again if it can. If not, it adds one to `copied`.
async fn regrade_episode(
    run: Arc<ActiveRun>,
    source: PathBuf,
    task: usize,
    before: EpisodeResult,
    copied: Arc<AtomicUsize>,
) -> Result<JobOutcome, Failure> {
    let (planned, sample) = (&run.plan.tasks[task], before.id.sample_index);
    let attempter = run.attempter(planned, sample)?;
    let from = results::episode_dir(&source, &planned.id, sample);
    let dir = &attempter.spec.dir;
    let can_regrade = attempter.can_regrade(&from, &before);
    let is_outdated = |path: &Path| {
        [results::RESULT, results::ATTEMPTS].iter().any(|name| path.ends_with(name))
            || (can_regrade && RunDir::is_grading_output(path))
    };
    std::fs::create_dir_all(dir)?;
    if from.is_dir() {
        copy_dir(&from, dir, &is_outdated)?;
    }
    if !can_regrade {
        copied.fetch_add(1, Ordering::Relaxed);
        return Ok(JobOutcome::Copied(before));
    }
    Ok(JobOutcome::Ran(attempter.run_or_regrade(Some(&before), None).await?))
}
