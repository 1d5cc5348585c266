//! `unirun run --hold`.

use crate::base::text;
use crate::config::Config;
use crate::runner::{HeldEpisode, Plan};
use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

pub fn check(config: &Config, plan: &Plan) -> Result<()> {
    ensure!(
        plan.tasks.len() == 1,
        "--hold requires exactly one task, but the run has {}; select one with --task ID",
        text::pluralize(plan.tasks.len(), "task")
    );
    ensure!(
        config.run.samples.is_none_or(|samples| samples.get() == 1),
        "--hold requires exactly one sample; add --samples 1"
    );
    Ok(())
}

/// Prints the command that attaches to the sandbox, and keeps the sandbox until Ctrl-C.
pub async fn hold(held: Option<HeldEpisode>, cancel: &CancellationToken) {
    let Some(held) = held else {
        if !cancel.is_cancelled() {
            tracing::warn!(
                "there is nothing to hold: the task has no sandbox, the sandbox was lost, or the \
                 agent has already run (for a new episode, pass a different --out)"
            );
        }
        return;
    };
    let visit = async {
        match held.sandbox().attach_command().await {
            Ok(Some(command)) => {
                tracing::info!("holding the sandbox until Ctrl-C; to enter it:\n\n  {command}\n")
            }
            Ok(None) => {
                tracing::info!("holding the sandbox until Ctrl-C; its provider has no shell")
            }
            Err(error) => return tracing::warn!("there is nothing to hold: {error}"),
        }
        std::future::pending().await
    };
    cancel.run_until_cancelled(visit).await;
    held.release().await;
}
