//! `unirun run`.

use super::clean::Janitor;
use super::progress::Progress;
use super::{ConfigArgs, Exit, hold, signals, terminal};
use crate::base::outcome::Failure;
use crate::config::{
    Config, Flags, JudgeOptions, PoolOptions, Registries, RunOptions, UserOptions,
};
use crate::report::{PAGE, summary_text};
use crate::runner::{self, EarlyStop, RunOutcome};
use anyhow::Result;
use clap::Args;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

const RESUME: &str = "fix the problem, then run the same command to resume";

/// Run episodes, or resume a run
#[derive(Args)]
#[command(
    after_help = "Example:\n  unirun run --config configs/model.yaml --base-url http://localhost:8000/v1 --model NAME --samples 4"
)]
pub struct RunArgs {
    #[command(flatten)]
    config: ConfigArgs,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten)]
    pool: PoolOptions,
    #[command(flatten)]
    judge: JudgeOptions,
    #[command(flatten)]
    user: UserOptions,
}

pub async fn run(args: RunArgs, registries: Registries) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let flags = Flags {
        run: args.run,
        pool: args.pool,
        judge: args.judge,
        user: args.user,
        ..args.config.into()
    };
    let config = Arc::new(Config::load(&flags, registries)?);
    let Some(plan) = super::plan(&config, &cancel).await? else { return Ok(Exit::Interrupted) };
    if config.run.hold {
        hold::check(&config, &plan)?;
    }
    let (mut janitor, mut progress) = (Janitor::default(), Progress::new());
    let mut finished =
        runner::run(config.clone(), plan, &mut [&mut janitor, &mut progress], &cancel)
            .await
            .map_err(with_advice)?;
    let dir = finished.dir.clone();
    let ended_with_errors = finished.summary.errors > 0 && finished.early_stop.is_none();
    let held = finished.held.take();
    let exit = conclude(&config, finished, &cancel, RESUME).map_err(with_advice)?;
    if cancel.is_cancelled() {
        tracing::info!("interrupted; run the same command to resume");
    } else if ended_with_errors {
        tracing::info!("to retry the errors, run the same command with `--out {}`", dir.display());
    }
    if config.run.hold {
        hold::hold(held, &cancel).await;
    }
    Ok(exit)
}

fn with_advice(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref() {
        Some(Failure::Storage(cause)) => Failure::Storage(format!("{cause}\n{RESUME}")).into(),
        _ => error,
    }
}

/// Prints the summary and returns the exit code. `after_outage` is the hint to print if an outage
/// stopped the run.
pub fn conclude(
    config: &Config,
    finished: RunOutcome,
    cancel: &CancellationToken,
    after_outage: &str,
) -> Result<Exit> {
    let RunOutcome { dir, summary, failure, early_stop, .. } = finished;
    let paths = [("Results", dir.clone()), ("Report", dir.join(PAGE))];
    let paths = paths.map(|(name, path)| (name, path.display().to_string()));
    terminal::print_facts(summary_text::facts(&summary).into_iter().chain(paths));
    terminal::print_titled(&summary_text::differences(&summary));

    if cancel.is_cancelled() {
        return Ok(Exit::Interrupted);
    }
    if let Some(failure) = failure {
        return Err(anyhow::Error::new(failure).context("the run stopped"));
    }
    if let Some(EarlyStop::Outage(cause)) = &early_stop {
        tracing::error!("the run stopped: {cause}\n{after_outage}");
        return Ok(Exit::Errors);
    }
    if let Some(EarlyStop::Cost(cause)) = &early_stop {
        tracing::error!(
            "the run stopped: {cause}\nto resume, rerun the command with a higher --max-cost or none"
        );
    }
    if summary.errors > config.run.max_errors.map_or(0, |count| count.get()) {
        return Ok(Exit::Errors);
    }
    if early_stop.is_some() {
        return Ok(Exit::CheckFailed);
    }
    // An empty shard has no mean reward, and passes.
    let is_below =
        |least: &f64| summary.mean_reward.map_or(summary.episodes > 0, |mean| mean < *least);
    if let Some(least) = config.run.min_reward.filter(is_below) {
        tracing::error!("the mean reward is below {least} (--min-reward)");
        return Ok(Exit::CheckFailed);
    }
    Ok(Exit::Success)
}
