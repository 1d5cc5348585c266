//! `unirun report`.

use super::{Exit, terminal};
use crate::config::{Config, DataOptions, Flags, Registries, finite};
use crate::report::{self, FAMILY, PAGE, Shards, Summary, summary_text};
use crate::results::Labels;
use anyhow::{Context, Result, ensure};
use clap::Args;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

/// Regenerate a run's summaries and report.html, or merge its shards
#[derive(Args)]
#[command(after_help = "Examples:\n  unirun report runs/first --by category\n  \
    unirun report runs/shard-* --out runs/whole --min-reward 0.8")]
pub struct ReportArgs {
    /// A run directory, or the shards of one run
    #[arg(value_name = "DIR", required = true)]
    runs: Vec<PathBuf>,
    /// Copy the episodes into this new run directory, and write the report there
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Group the results by `family` or by a metadata key; may be repeated
    #[arg(long, value_name = "KEY")]
    by: Vec<String>,
    /// The config that --by uses to read the dataset [default: the run's config]
    #[arg(long, value_name = "FILE", requires = "by")]
    config: Option<PathBuf>,
    /// The dataset that --by reads [default: the run's dataset]
    #[arg(long, value_name = "PATH", requires = "by")]
    dataset: Option<PathBuf>,
    /// The loader for that dataset, if the run used one
    #[arg(long, value_name = "LOADER", requires = "by")]
    loader: Option<String>,
    /// Continue even if shards are missing
    #[arg(long)]
    partial: bool,
    /// Exit with 1 if the mean reward is below this, or episodes are missing
    #[arg(long, value_name = "REWARD", allow_negative_numbers = true, value_parser = finite)]
    min_reward: Option<f64>,
    /// With --min-reward, exit with 3 only if more episodes than this ended in errors
    #[arg(long, value_name = "N", default_value_t = 0, requires = "min_reward")]
    max_errors: usize,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

/// Reads from the dataset the labels that `--by` needs and the results do not have.
fn missing_labels(
    args: &ReportArgs,
    shards: &Shards,
    registries: Registries,
) -> Result<HashMap<String, Labels>> {
    let mut keys: Vec<_> = args.by.iter().filter(|key| *key != FAMILY).cloned().collect();
    let mut tasks = HashSet::new();
    if !keys.is_empty() {
        shards.visit(|_, result| {
            keys.retain(|key| !result.context.labels.contains_key(key));
            tasks.insert(result.id.task_id);
            Ok(())
        })?;
    }
    let Some(key) = keys.first() else { return Ok(HashMap::new()) };
    let manifest = &shards.manifest;
    let own_dataset = manifest.stored_dataset().filter(|_| args.config.is_none());
    let flags = Flags {
        config: args.config.clone().unwrap_or(manifest.config.clone()),
        sets: if args.config.is_none() { manifest.sets.clone() } else { Vec::new() },
        data: DataOptions {
            dataset: args.dataset.clone().or(own_dataset),
            loader: args.loader.clone(),
            agent: manifest.settings["agent"].as_str().map(String::from),
            ..DataOptions::default()
        },
        ..Flags::default()
    };
    let read = || {
        // Reading someone else's results must not run a program that those results name.
        let is_explicit = args.config.is_some() || args.loader.is_some();
        let check_loader = |has_loader: bool| {
            ensure!(
                is_explicit || !has_loader,
                "the run used a loader, which runs only if you name it"
            );
            Ok(())
        };
        check_loader(manifest.selection["loader"].is_string())?;
        let config = Config::load(&flags, registries)?;
        check_loader(config.data.loader.is_some())?;
        ensure!(
            config.data.dataset != Some("-".into()) || args.dataset.is_some(),
            "the dataset was piped in"
        );
        let labels = report::read_labels(&config, &keys)?;
        if let Some(task) = tasks.iter().filter(|task| !labels.contains_key(*task)).min() {
            anyhow::bail!("the dataset has no valid task {task:?}");
        }
        Ok(labels)
    };
    read().with_context(|| {
        format!("can't read `{key}` from the dataset (see --config, --dataset and --loader)")
    })
}

fn check_thresholds(summary: &Summary, min_reward: f64, max_errors: usize) -> Exit {
    if summary.errors > max_errors {
        tracing::error!("more than {max_errors} of the episodes ended in errors (--max-errors)");
        return Exit::Errors;
    }
    if let Some(missing_episodes) = summary_text::missing_episodes(summary) {
        tracing::error!("{missing_episodes} (--min-reward)");
        return Exit::CheckFailed;
    }
    if summary.mean_reward.is_none_or(|mean| mean < min_reward) {
        tracing::error!("the mean reward is below {min_reward} (--min-reward)");
        return Exit::CheckFailed;
    }
    Exit::Success
}

pub fn report(args: ReportArgs, registries: Registries) -> Result<Exit> {
    let mut shards = Shards::open(&args.runs)?;
    // Check a single directory too: a glob that was meant for every shard may match only one.
    if args.runs.len() > 1 || args.out.is_some() || args.min_reward.is_some() {
        shards.join(args.partial)?;
    }
    let mut run_info = shards.run_info();
    run_info.labels = missing_labels(&args, &shards, registries)?;
    run_info.by = args.by.clone();
    let (summary, dir) = match (&args.out, shards.runs.as_slice()) {
        (Some(out), _) => (shards.merge(out, run_info)?, Some(out)),
        (None, [run]) => (report::rebuild(run, run_info)?, Some(&run.path)),
        (None, _) => (shards.summarize(run_info)?, None),
    };
    if args.json {
        terminal::print_json(&summary);
    } else {
        let page = dir
            .map_or("not written; give --out".into(), |dir| dir.join(PAGE).display().to_string());
        terminal::print_facts(summary_text::facts(&summary).into_iter().chain([("Report", page)]));
        summary_text::tables(&summary).iter().for_each(terminal::print_titled);
    }
    Ok(match args.min_reward {
        Some(min_reward) => check_thresholds(&summary, min_reward, args.max_errors),
        None => Exit::Success,
    })
}
