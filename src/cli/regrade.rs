//! `unirun regrade`.

use super::clean::Janitor;
use super::progress::Progress;
use super::{Exit, signals, terminal};
use crate::base::text;
use crate::config::{Config, DataOptions, Flags, JudgeOptions, PoolOptions, Registries};
use crate::results::Manifest;
use crate::runner;
use anyhow::{Context, Result, ensure};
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

/// Merges the given flags over those of the original run.
fn flags(args: RegradeArgs, earlier: &Manifest) -> Flags {
    let RegradeArgs { mut data, judge, .. } = args;
    let text_at = |value: &serde_json::Value| value.as_str().map(String::from);
    let sets = if args.config.is_none() { earlier.sets.clone() } else { Vec::new() };
    if args.config.is_none() && data.dataset.is_none() && data.loader.is_none() {
        data.dataset = earlier.stored_dataset();
        data.loader = text_at(&earlier.selection["loader"]);
    }
    data.agent = data.agent.or(text_at(&earlier.settings["agent"]));
    data.no_network |= earlier.settings["no_network"] == true;
    data.skip_invalid |= earlier.selection["skip_invalid"] == true;
    let config = args.config.unwrap_or(earlier.config.clone());
    let mut flags = Flags {
        config,
        sets: [sets, args.set].concat(),
        data,
        pool: args.pool,
        judge,
        ..Flags::default()
    };
    flags.user.user_model = text_at(&earlier.settings["user"]);
    flags.run.out = Some(args.out);
    flags.run.model = earlier.settings["tasks"]
        .as_object()
        .and_then(|tasks| tasks.values().find_map(|task| text_at(&task["model"])));
    flags
}

pub async fn regrade(args: RegradeArgs, registries: Registries) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let source = args.run.clone();
    let earlier = Manifest::read_or_default(&source)?
        .with_context(|| format!("{} is not a run directory", source.display()))?;
    ensure!(
        args.config.is_some() || !earlier.is_lost(),
        "{} has no run.json, so its config is unknown; pass --config",
        source.display()
    );
    let config = Arc::new(Config::load(&flags(args, &earlier), registries)?);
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
