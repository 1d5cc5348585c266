//! Grades a run's stored submissions again, into a new run directory.

use super::fan_out::fan_out;
use super::plan::Plan;
use super::session::{Announce, Finished, Played, Session, describe};
use crate::base::outcome::Failure;
use crate::base::text;
use crate::config::Config;
use crate::results::{self, EpisodeResult, Event, Listener, Manifest, RunDir, copy_folder};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// An episode whose reward is another now. `None` is an error.
pub struct Move {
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
) -> Result<(Finished, Vec<Move>)> {
    let index_of: HashMap<_, _> =
        plan.tasks.iter().enumerate().map(|(index, task)| (&*task.id, index)).collect();
    let mut jobs = Vec::new();
    results::stored_results(source, |result| {
        let id = &result.id.task_id;
        ensure!(
            plan.known.contains_key(id),
            "the task `{id}` is not in the dataset; name the right one with --dataset"
        );
        jobs.extend(index_of.get(id.as_str()).map(|&task| (task, result)));
        Ok(())
    })?;
    ensure!(!jobs.is_empty(), "{} has no result of the chosen tasks", source.display());
    jobs.sort_by_key(|(task, result)| (*task, result.id.sample_index));

    let out = config.run.out.as_ref().context("--out is missing")?;
    let folder = RunDir::open(out)?;
    ensure!(
        Manifest::read(out)?.is_none(),
        "{} holds a run already; give a new --out",
        out.display()
    );
    let mut manifest = describe(&config, &plan);
    manifest.regraded_from = Some(source.canonicalize()?);
    manifest.selection["samples"] = earlier.selection["samples"].clone();
    if let Some(shard) = earlier.selection.get("shard").filter(|_| config.data.shard.is_none()) {
        manifest.selection["shard"] = shard.clone();
    }
    let tasks: Vec<_> = jobs.iter().map(|(task, _)| *task).collect();

    let (mut moves, mut copied) = (Vec::new(), 0);
    let play = async |session: &Arc<Session>, announce: &mut Announce<'_>| {
        let mut pending = jobs.len();
        let episodes = jobs
            .into_iter()
            .map(|(task, before)| regrade_episode(session.clone(), source.into(), task, before));
        let ran =
            fan_out(episodes, session.config.pool.size(), cancel, |(before, after, is_copy)| {
                announce(Event::Ended(&after))?;
                (pending, copied) = (pending - 1, copied + usize::from(is_copy));
                if before != after.reward {
                    moves.push(Move {
                        task_id: after.id.task_id,
                        sample_index: after.id.sample_index,
                        before,
                        after: after.reward,
                    });
                }
                Ok(())
            });
        let failure = ran.await.err();
        Ok(Played { pending, failure, halt: None })
    };
    let finished = Session::new(config, plan, folder)
        .conduct(manifest, &tasks, listeners, cancel, play)
        .await?;
    if copied > 0 {
        tracing::warn!(
            "{} had no submission to grade, or was graded in place; copied as it was",
            text::counted(copied, "episode")
        );
    }
    moves.sort_by(|a, b| (&a.task_id, a.sample_index).cmp(&(&b.task_id, b.sample_index)));
    Ok((finished, moves))
}

/// The reward before, the result now, and whether that is only a copy.
async fn regrade_episode(
    session: Arc<Session>,
    source: PathBuf,
    task: usize,
    before: EpisodeResult,
) -> Result<(Option<f64>, EpisodeResult, bool), Failure> {
    let (planned, sample) = (&session.plan.tasks[task], before.id.sample_index);
    let config = session.plan.build(&session.config, planned)?;
    let folder = results::episode_folder(session.folder.path(), &planned.id, sample);
    let attempts = session.attempts(planned, sample, &config, &folder);
    let can_regrade = attempts.can_regrade(&before);
    let is_outdated = |path: &Path| {
        [results::RESULT, results::ATTEMPTS].iter().any(|name| path.ends_with(name))
            || (can_regrade && RunDir::is_grading_output(path))
    };
    copy_folder(&results::episode_folder(&source, &planned.id, sample), &folder, &is_outdated)?;
    if !can_regrade {
        return Ok((before.reward, before, true));
    }
    let first = attempts.go_on_from(Some(&before)).await?;
    let after = attempts.retry(first, session.config.run.retries(), |_| true).await?;
    Ok((before.reward, after, false))
}
