//! `verify-grader`: tests a task's grader by running probes as ordinary episodes.

mod cheats;
mod finding;
mod in_place_cheats;
mod leaks;
mod probe_result;
mod prober;
mod snapshot;
mod task_audit;

pub use finding::{Finding, Report, Status};

use crate::base::outcome::Failure;
use crate::config::Config;
use crate::runner::{Plan, PlanResources, fan_out};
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
    plan: Plan,
    runtime: Arc<Runtime>,
    resources: PlanResources,
    options: Options,
    /// The probes of all tasks share the pool.
    probe_slots: Semaphore,
    scratch: TempDir,
}

/// Audits every task of the plan, and passes each report to `on_report` as it is ready.
pub async fn audit(
    config: Arc<Config>,
    plan: Plan,
    options: Options,
    cancel: &CancellationToken,
    mut on_report: impl FnMut(Report),
) -> Result<()> {
    let scratch = tempfile::tempdir().context("can't create a temporary directory")?;
    let runtime = Runtime::new(&config, &[scratch.path()]);
    let mut resources = PlanResources::default();
    let binding = resources.bind_sandboxes(&runtime, &plan, plan.tasks.iter());
    let bound = cancel.run_until_cancelled(binding).await;
    let probe_slots = Semaphore::new(config.pool.size());
    let concurrency = config.pool.concurrency();
    let context =
        Arc::new(AuditContext { config, plan, runtime, resources, options, probe_slots, scratch });
    let audited = async {
        bound.transpose()?;
        let audits = (0..context.plan.tasks.len()).map(|index| {
            let context = context.clone();
            async move { task_audit::audit(&context, &context.plan.tasks[index]).await }
        });
        let on_report = |report| {
            on_report(report);
            Ok::<_, Failure>(())
        };
        anyhow::Ok(fan_out(audits, concurrency, cancel, on_report).await?)
    };
    let audited = audited.await;
    context.runtime.close().await;
    audited
}
