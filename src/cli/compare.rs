//! `unirun compare`.

use super::{Exit, terminal};
use crate::base::text;
use crate::config::finite;
use crate::report::{Comparison, Scores};
use anyhow::Result;
use clap::Args;
use serde::Serialize;
use std::path::PathBuf;

const MAX_CHANGES_SHOWN: usize = 40;

/// Compare the rewards of two runs, and list the tasks that changed
#[derive(Args)]
#[command(after_help = "Examples:\n  unirun compare runs/first runs/second\n  \
    unirun compare baseline.jsonl runs/second --max-drop 0.02")]
pub struct CompareArgs {
    /// The baseline's run directory or results.jsonl
    baseline: PathBuf,
    /// The candidate's run directory or results.jsonl
    candidate: PathBuf,
    /// Exit with 1 if the mean reward dropped by more than this, or the candidate is missing
    /// episodes
    #[arg(long, value_name = "REWARD", allow_negative_numbers = true, value_parser = finite)]
    max_drop: Option<f64>,
    /// With --max-drop, exit with 3 only if the candidate has more errors than this
    #[arg(long, value_name = "N", default_value_t = 0, requires = "max_drop")]
    max_errors: usize,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct JsonOutput<'a> {
    #[serde(flatten)]
    comparison: &'a Comparison,
    /// Why the `--max-drop` check failed; absent without that flag.
    #[serde(skip_serializing_if = "Option::is_none")]
    objections: Option<&'a Vec<String>>,
}

pub fn compare(args: CompareArgs) -> Result<Exit> {
    let (baseline, candidate) =
        rayon::join(|| Scores::read(&args.baseline), || Scores::read(&args.candidate));
    let comparison = Comparison::of(&baseline?, &candidate?);
    comparison.changed_rules.warn("the two runs were scored under different reward rules");
    let errors = comparison.candidate.errors;
    let too_many_errors = errors > args.max_errors;
    let objections = args.max_drop.map(|max_drop| {
        let mut objections = Vec::new();
        if too_many_errors {
            objections.push(format!(
                "the candidate has {} (--max-errors)",
                text::pluralize(errors, "error")
            ));
        }
        objections.extend(comparison.objections(max_drop));
        objections
    });
    if args.json {
        terminal::print_json(&JsonOutput {
            comparison: &comparison,
            objections: objections.as_ref(),
        });
    } else {
        terminal::print_facts(comparison.facts());
        terminal::print_titled(&comparison.metric_changes());
        terminal::print_titled(&comparison.changes(MAX_CHANGES_SHOWN));
    }
    let objections = objections.unwrap_or_default();
    if objections.is_empty() {
        return Ok(Exit::Success);
    }
    for objection in objections {
        tracing::error!("{objection}");
    }
    Ok(if too_many_errors { Exit::Errors } else { Exit::CheckFailed })
}
