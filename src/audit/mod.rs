//! `verify-grader`: tests a task's grader by running probes as ordinary episodes.

mod cheats;
mod finding;
mod in_place_cheats;
mod journal;
mod leaks;
mod probe_result;
mod prober;
mod snapshot;
mod task_audit;

pub use finding::{Finding, Report, Status};
pub use journal::Journal;

use crate::base::outcome::Failure;
use crate::config::Config;
use crate::runner::{Plan, PlanResources, PlannedTask, fan_out};
use crate::runtime::Runtime;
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
    /// Replaces the task's own solution.
    pub solution: Option<Script>,
}

struct AuditContext {
    config: Arc<Config>,
    plan: Arc<Plan>,
    runtime: Arc<Runtime>,
    resources: PlanResources,
    options: Options,
    /// The probes of all tasks share the pool.
    probe_slots: Semaphore,
    scratch: TempDir,
}

/// Audits the plan's tasks at these indexes, and passes each report to `on_report` as it is ready.
pub async fn audit(
    config: Arc<Config>,
    plan: Arc<Plan>,
    indexes: Vec<usize>,
    options: Options,
    cancel: &CancellationToken,
    mut on_report: impl FnMut(&PlannedTask, Report) -> std::io::Result<()>,
) -> Result<()> {
    let scratch = tempfile::tempdir().context("can't create a temporary directory")?;
    let runtime = Runtime::new(&config, &[scratch.path()]);
    let mut resources = PlanResources::default();
    let tasks = indexes.iter().map(|&index| &plan.tasks[index]);
    let binding = resources.bind_sandboxes(&runtime, &plan, tasks);
    let bound = cancel.run_until_cancelled(binding).await;
    let probe_slots = Semaphore::new(config.pool.size());
    let concurrency = config.pool.concurrency();
    let context =
        Arc::new(AuditContext { config, plan, runtime, resources, options, probe_slots, scratch });
    let audited = async {
        bound.transpose()?;
        let audits =
            indexes.into_iter().map(|index| {
                let context = context.clone();
                async move {
                    Ok((index, task_audit::audit(&context, &context.plan.tasks[index]).await?))
                }
            });
        let on_report = |(index, report): (usize, _)| {
            on_report(&context.plan.tasks[index], report).map_err(Failure::from)
        };
        anyhow::Ok(fan_out(audits, concurrency, cancel, on_report).await?)
    };
    let audited = audited.await;
    context.runtime.close().await;
    audited
}
