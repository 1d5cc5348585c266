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

/// Tell whether one run is better than another, and which tasks changed
#[derive(Args)]
#[command(after_help = "Examples:\n  unirun compare runs/first runs/second\n  \
    unirun compare baseline.jsonl runs/second --max-drop 0.02")]
pub struct CompareArgs {
    /// A run directory, or a results.jsonl
    baseline: PathBuf,
    /// The same, of the run in question
    candidate: PathBuf,
    /// Exit with 1 if the mean reward fell by more than this, or the candidate lacks episodes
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
struct Judged<'a> {
    #[serde(flatten)]
    comparison: &'a Comparison,
    /// Why the gate failed; absent if there is no gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    objections: Option<&'a Vec<String>>,
}

pub fn compare(args: CompareArgs) -> Result<Exit> {
    let (baseline, candidate) =
        rayon::join(|| Scores::read(&args.baseline), || Scores::read(&args.candidate));
    let comparison = Comparison::of(&baseline?, &candidate?);
    comparison.changed_rules.warn("the two runs were scored under different reward rules");
    let errors = comparison.candidate.errors;
    let too_many = (errors > args.max_errors)
        .then(|| format!("the candidate has {} (--max-errors)", text::pluralize(errors, "error")));
    let objections = args.max_drop.map(|max_drop| {
        too_many.iter().cloned().chain(comparison.objections(max_drop)).collect::<Vec<_>>()
    });
    if args.json {
        terminal::print_json(&Judged { comparison: &comparison, objections: objections.as_ref() });
    } else {
        terminal::print_facts(comparison.facts());
        terminal::print_titled(&comparison.changes(MAX_CHANGES_SHOWN));
    }
    let objections = objections.unwrap_or_default();
    objections.iter().for_each(|objection| tracing::error!("{objection}"));
    Ok(match too_many {
        _ if objections.is_empty() => Exit::Success,
        Some(_) => Exit::Errors,
        None => Exit::CheckFailed,
    })
}
