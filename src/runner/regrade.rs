//! Grades a run's stored submissions again, into a new run directory.

use super::dispatch::{Attempted, dispatch};
use super::plan::Plan;
use super::queue::Job;
use super::resume::Earlier;
use super::session::{Announce, RunOutcome, Session, describe};
use super::spending::Spending;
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

/// An episode whose reward is another now. `None` is an error.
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
    earlier: &Manifest,
    listeners: &mut [&mut dyn Listener],
    cancel: &CancellationToken,
) -> Result<(RunOutcome, Vec<RewardChange>)> {
    let index_of: HashMap<_, _> =
        plan.tasks.iter().enumerate().map(|(index, task)| (&*task.id, index)).collect();
    let mut stored = BTreeMap::<Job, EpisodeResult>::new();
    results::stored_results(source, |result| {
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
    ensure!(!stored.is_empty(), "{} has no result of the chosen tasks", source.display());

    let out = config.run.out.as_ref().context("--out is missing")?;
    let dir = RunDir::create(out)?;
    let mut manifest = describe(&config, &plan);
    manifest.regraded_from = Some(source.canonicalize()?);
    manifest.selection["samples"] = earlier.selection["samples"].clone();
    if let Some(shard) = earlier.selection.get("shard").filter(|_| config.data.shard.is_none()) {
        manifest.selection["shard"] = shard.clone();
    }
    // Only grading is repeated, so older rules for the agent's part still show in the rewards.
    let mixed = earlier.reward_rules.with_current();
    if mixed.changes(&plan.profiles()).needs_new_run {
        manifest.reward_rules = mixed;
    }

    let jobs: Vec<_> = stored.keys().copied().collect();
    let tasks: Vec<_> = jobs.iter().map(|(task, _)| *task).collect();
    let rewards: HashMap<_, _> = stored
        .values()
        .map(|result| ((result.id.task_id.clone(), result.id.sample_index), result.reward))
        .collect();
    let (mut moves, copied) = (Vec::new(), Arc::new(AtomicUsize::new(0)));
    let play = async |session: &Arc<Session>, announce: &mut Announce<'_>| {
        let mut first_attempt = |job: Job| {
            let before = stored.remove(&job).expect("each job has one first attempt");
            regrade_episode(session.clone(), source.into(), job.0, before, copied.clone()).boxed()
        };
        let mut note_move = |event: Event<'_>| {
            if let Event::Ended(result) = event {
                let (task_id, sample_index) = (result.id.task_id.clone(), result.id.sample_index);
                let before = rewards[&(task_id.clone(), sample_index)];
                if before != result.reward {
                    moves.push(RewardChange {
                        task_id,
                        sample_index,
                        before,
                        after: result.reward,
                    });
                }
            }
            announce(event)
        };
        let (earlier, spending) = (Earlier::default(), Spending::default());
        dispatch(session, jobs, &mut first_attempt, earlier, spending, &mut note_move, cancel).await
    };
    let finished =
        Session::new(config, plan, dir).conduct(manifest, &tasks, listeners, cancel, play).await?;
    if let copied @ 1.. = copied.load(Ordering::Relaxed) {
        tracing::warn!(
            "{} had no submission to grade, or was graded in place; copied as it was",
            text::pluralize(copied, "episode")
        );
    }
    moves.sort_by(|a, b| (&a.task_id, a.sample_index).cmp(&(&b.task_id, b.sample_index)));
    Ok((finished, moves))
}

/// Copies the episode, and grades it again if it can. Otherwise it counts it in `copied`.
async fn regrade_episode(
    session: Arc<Session>,
    source: PathBuf,
    task: usize,
    before: EpisodeResult,
    copied: Arc<AtomicUsize>,
) -> Result<Attempted, Failure> {
    let (planned, sample) = (&session.plan.tasks[task], before.id.sample_index);
    let config = session.plan.build(&session.config, planned)?;
    let [from, dir] =
        [&*source, session.dir.path()].map(|run| results::episode_dir(run, &planned.id, sample));
    let attempts = session.attempts(planned, sample, &config, &dir);
    let can_regrade = attempts.can_regrade_from(&from, &before);
    let is_outdated = |path: &Path| {
        [results::RESULT, results::ATTEMPTS].iter().any(|name| path.ends_with(name))
            || (can_regrade && RunDir::is_grading_output(path))
    };
    std::fs::create_dir_all(&dir)?;
    if from.is_dir() {
        copy_dir(&from, &dir, &is_outdated)?;
    }
    if !can_regrade {
        copied.fetch_add(1, Ordering::Relaxed);
        return Ok(Attempted::Copied(before));
    }
    let result = attempts.go_on_from(Some(&before)).await?;
    Ok(Attempted::Ran { is_worth_retrying: attempts.is_worth_retrying(&result), result })
}
