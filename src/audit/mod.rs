//! Proves that a task's grader can be trusted, by playing probes as ordinary episodes.

mod cheats;
mod finding;
mod in_place_cheats;
mod leaks;
mod played;
mod prober;
mod snapshot;
mod task_audit;

pub use finding::{Finding, Report, Status};

use crate::base::outcome::Failure;
use crate::config::Config;
use crate::runner::{Plan, Venue, fan_out};
use crate::task::Script;
use anyhow::{Context, Result};
use std::sync::Arc;
use tempfile::TempDir;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub struct Options {
    /// How often the reference, the untouched workspace and each check are graded.
    pub repeat: usize,
    pub full_reward: f64,
    /// Stands in for the task's own.
    pub solution: Option<Script>,
}

struct Bench {
    config: Arc<Config>,
    plan: Plan,
    venue: Venue,
    options: Options,
    /// The probes of all tasks share the pool.
    room: Semaphore,
    scratch: TempDir,
}

/// Audits every task of the plan, and hands each report to `gather` as it is ready.
pub async fn audit(
    config: Arc<Config>,
    plan: Plan,
    options: Options,
    cancel: &CancellationToken,
    mut gather: impl FnMut(Report),
) -> Result<()> {
    let scratch = tempfile::tempdir().context("can't make a temporary folder")?;
    let mut venue = Venue::new(&config, &plan, scratch.path());
    let chosen = cancel.run_until_cancelled(venue.choose_providers(&plan, plan.tasks.iter())).await;
    let (room, width) = (Semaphore::new(config.pool.size()), config.pool.concurrency());
    let bench = Arc::new(Bench { config, plan, venue, options, room, scratch });
    let audited = async {
        chosen.transpose()?;
        let audits = (0..bench.plan.tasks.len()).map(|index| {
            let bench = bench.clone();
            async move { task_audit::audit(&bench, &bench.plan.tasks[index]).await }
        });
        let gather = |report| {
            gather(report);
            Ok::<_, Failure>(())
        };
        anyhow::Ok(fan_out(audits, width, cancel, gather).await?)
    };
    let audited = audited.await;
    bench.venue.close().await;
    audited
}
