//! `unirun run --hold`.

use crate::base::text;
use crate::config::Config;
use crate::runner::{Held, Plan};
use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

pub fn check(config: &Config, plan: &Plan) -> Result<()> {
    ensure!(
        plan.tasks.len() == 1,
        "--hold keeps one episode's sandbox, and {} are chosen; name one with --task ID",
        text::pluralize(plan.tasks.len(), "task")
    );
    ensure!(
        config.run.samples.is_none_or(|samples| samples.get() == 1),
        "--hold keeps one episode's sandbox; add --samples 1"
    );
    Ok(())
}

/// Says how to enter the sandbox, and keeps it until Ctrl-C.
pub async fn hold(held: Option<Held>, cancel: &CancellationToken) {
    let Some(held) = held else {
        if !cancel.is_cancelled() {
            tracing::warn!(
                "there is nothing to hold: the task has no sandbox, it was lost, or the agent had \
                 run already (for a new episode, give another --out)"
            );
        }
        return;
    };
    let visit = async {
        match held.sandbox().attach_command().await {
            Ok(Some(command)) => {
                tracing::info!("holding the sandbox until Ctrl-C; to enter it:\n\n  {command}\n")
            }
            Ok(None) => tracing::info!("holding the sandbox until Ctrl-C; it offers no shell"),
            Err(error) => return tracing::warn!("there is nothing to hold: {error}"),
        }
        std::future::pending().await
    };
    cancel.run_until_cancelled(visit).await;
    held.release().await;
}
