//! `unirun regrade`.

use super::clean::Janitor;
use super::progress::Progress;
use super::{Exit, signals, stored_flags, terminal};
use crate::base::text;
use crate::config::{Config, DataOptions, Flags, JudgeOptions, PoolOptions, Registries};
use crate::runner;
use anyhow::Result;
use clap::Args;
use std::path::PathBuf;
use std::sync::Arc;

/// Grade a run's stored submissions again with the current graders, without running the agent
#[derive(Args)]
#[command(after_help = "Example:\n  unirun regrade runs/first --out runs/second")]
pub struct RegradeArgs {
    /// The run directory to read; it is not modified
    #[arg(value_name = "DIR")]
    run: PathBuf,
    /// The new run directory to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The YAML config file [default: the original run's config and --set flags]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override a setting, such as verify_timeout=600; the value is YAML, and null removes the key
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    #[command(flatten)]
    data: DataOptions,
    #[command(flatten)]
    pool: PoolOptions,
    #[command(flatten)]
    judge: JudgeOptions,
}

pub async fn regrade(args: RegradeArgs, registries: Registries) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let RegradeArgs { run: source, out, config, set, data, pool, judge } = args;
    let earlier = stored_flags::read_manifest(&source)?;
    let mut flags = Flags { sets: set, data, pool, judge, ..Flags::default() };
    flags.run.out = Some(out);
    let flags = stored_flags::merge(&source, &earlier, config, flags)?;
    let config = Arc::new(Config::load(&flags, registries)?);
    for change in earlier.changed_settings(&config.settings()) {
        tracing::info!("{}", text::one_line(&change));
    }
    let Some(plan) = super::plan(&config, &cancel).await? else { return Ok(Exit::Interrupted) };
    let (mut janitor, mut progress) = (Janitor::default(), Progress::new());
    let (finished, moves) = runner::regrade(
        config.clone(),
        plan,
        &source,
        &earlier,
        &mut [&mut janitor, &mut progress],
        &cancel,
    )
    .await?;

    let reward = |reward: Option<f64>| reward.map_or("error".into(), |reward| reward.to_string());
    let rows = moves.iter().map(|it| {
        [it.task_id.clone(), it.sample_index.to_string(), reward(it.before), reward(it.after)]
    });
    let rows: Vec<_> =
        [["Task", "Sample", "Before", "After"].map(String::from)].into_iter().chain(rows).collect();
    if !moves.is_empty() {
        terminal::print(&terminal::table(&rows));
    }
    terminal::print(&format!("{} moved\n", text::pluralize(moves.len(), "reward")));
    super::run::conclude(
        &config,
        finished,
        &cancel,
        "fix the problem, then regrade into a new --out",
    )
}
