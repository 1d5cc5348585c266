//! `unirun select`.

use super::{Exit, signals, stored_flags, terminal};
use crate::base::text;
use crate::base::typed::Count;
use crate::config::{Config, DataOptions, Flags, Registries};
use crate::curation;
use crate::results::{self, is_pass};
use crate::runner::Plan;
use anyhow::{Result, ensure};
use clap::Args;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

/// Write the rows whose pass rate in a run lies in a range, as a dataset to train on
#[derive(Args)]
#[command(
    after_help = "Example:\n  unirun select runs/first --min-pass-rate 0.1 --max-pass-rate 0.9 --out medium.jsonl"
)]
pub struct SelectArgs {
    /// The run directories, whose results are counted together; the first one's config is read
    #[arg(value_name = "DIR", required = true)]
    runs: Vec<PathBuf>,
    /// The JSONL file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The lowest share of a task's scored episodes that passed, from 0 to 1
    #[arg(long, value_name = "RATE", default_value = "0")]
    min_pass_rate: f64,
    /// The highest such share
    #[arg(long, value_name = "RATE", default_value = "1")]
    max_pass_rate: f64,
    /// Leave out tasks with fewer scored episodes than this
    #[arg(long, value_name = "N", default_value = "1")]
    min_samples: Count,
    /// The YAML config file [default: the run's config and --set flags]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    data: DataOptions,
}

#[derive(Default)]
struct Tally {
    scored: usize,
    passed: usize,
}

pub async fn select(args: SelectArgs, registries: Registries) -> Result<Exit> {
    let cancel = signals::cancel_on_signal()?;
    let range = args.min_pass_rate..=args.max_pass_rate;
    ensure!(
        0.0 <= args.min_pass_rate && !range.is_empty() && args.max_pass_rate <= 1.0,
        "the pass rates must be from 0 to 1, and --min-pass-rate at most --max-pass-rate"
    );
    let earlier = stored_flags::read_manifest(&args.runs[0])?;
    let flags = Flags { data: args.data, ..Flags::default() };
    let flags = stored_flags::merge(&args.runs[0], &earlier, args.config, flags)?;
    let config = Arc::new(Config::load(&flags, registries)?);
    let Some(plan) = super::plan(&config, &cancel).await? else { return Ok(Exit::Interrupted) };
    curation::check_destination(&args.out, &plan)?;

    let mut tallies = tally(&args.runs, &plan)?;
    tallies.retain(|_, tally| tally.scored >= args.min_samples.get());
    let rate_of = |id: &str| tallies.get(id).map(|it| it.passed as f64 / it.scored as f64);
    let written = curation::write_rows(&args.out, &plan, |task| {
        rate_of(&task.id).is_some_and(|rate| range.contains(&rate))
    })?;

    let rates: Vec<_> = plan.tasks.iter().filter_map(|task| rate_of(&task.id)).collect();
    terminal::print(&format!(
        "Wrote {written} of {} to {}\nLeft out: {} below the range, {} above it, {} with too few \
         scored episodes",
        text::pluralize(plan.tasks.len(), "row"),
        args.out.display(),
        rates.iter().filter(|rate| *rate < range.start()).count(),
        rates.iter().filter(|rate| *rate > range.end()).count(),
        plan.tasks.len() - rates.len(),
    ));
    Ok(if written > 0 { Exit::Success } else { Exit::CheckFailed })
}

/// Counts the scored episodes of each task. An error is neither a pass nor a failure.
fn tally(runs: &[PathBuf], plan: &Plan) -> Result<HashMap<String, Tally>> {
    let mut tallies = HashMap::<String, Tally>::new();
    for run in runs {
        // A served run has no dataset.
        let digest = stored_flags::read_manifest(run)?.dataset_digest;
        let has_other_rows = !digest.is_empty() && digest != plan.dataset_digest;
        let mut outdated = 0;
        results::stored_results(run, |result| {
            let Some((reward, task)) = result.reward.zip(plan.known.get(&result.id.task_id)) else {
                return Ok(());
            };
            if has_other_rows && !plan.is_digest_of(task, &result.id.task_digest) {
                outdated += 1;
                return Ok(());
            }
            let tally = tallies.entry(result.id.task_id).or_default();
            tally.scored += 1;
            tally.passed += usize::from(is_pass(reward));
            Ok(())
        })?;
        if outdated > 0 {
            let count = text::pluralize(outdated, "result");
            tracing::warn!(
                "{}: ignoring {count} whose row or settings have changed",
                run.display()
            );
        }
    }
    Ok(tallies)
}
