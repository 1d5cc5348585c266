//! `unirun compare`.

use super::{Exit, terminal};
use crate::base::text;
use crate::config::finite;
use crate::report::{self, Comparison, Leaderboard, Scores, Standing};
use anyhow::{Context, Result, ensure};
use clap::Args;
use rayon::prelude::*;
use serde::Serialize;
use std::path::{Path, PathBuf};

const MAX_CHANGES_SHOWN: usize = 40;

/// Compare runs, and write a page with their leaderboard, tasks and transcripts
#[derive(Args)]
#[command(after_help = "Examples:\n  unirun compare runs/first runs/second\n  \
    unirun compare runs/* --out models.html\n  \
    unirun compare baseline.jsonl runs/second --max-drop 0.02")]
pub struct CompareArgs {
    /// Run directories or results.jsonl files. The first is the baseline, and the others are
    /// candidates
    #[arg(value_name = "RUN", required = true)]
    runs: Vec<PathBuf>,
    /// Where to write the page [default: compare.html; no page with --json or --max-drop]
    #[arg(long, value_name = "FILE", value_parser = html_file)]
    out: Option<PathBuf>,
    /// Exit with 1 if a candidate's mean reward dropped by more than this, or it is missing
    /// episodes
    #[arg(long, value_name = "REWARD", allow_negative_numbers = true, value_parser = finite)]
    max_drop: Option<f64>,
    /// With --max-drop, exit with 3 only if a candidate has more errors than this
    #[arg(long, value_name = "N", default_value_t = 0, requires = "max_drop")]
    max_errors: usize,
    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,
}

/// The extension keeps a slip from overwriting a file of results.
fn html_file(text: &str) -> Result<PathBuf> {
    let path = PathBuf::from(text);
    ensure!(path.extension().is_some_and(|it| it == "html"), "expected a name that ends in .html");
    Ok(path)
}

/// A candidate against the baseline.
#[derive(Serialize)]
struct CheckedComparison<'a> {
    #[serde(flatten)]
    comparison: &'a Comparison,
    /// Why the `--max-drop` check failed; absent without that flag.
    #[serde(skip_serializing_if = "Option::is_none")]
    objections: Option<Vec<String>>,
}

#[derive(Serialize)]
struct JsonOutput<'a> {
    /// With two runs, the only comparison.
    #[serde(flatten)]
    only: Option<&'a CheckedComparison<'a>>,
    /// With any other number of runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    comparisons: Option<&'a [CheckedComparison<'a>]>,
    runs: &'a [Standing<'a>],
}

impl CompareArgs {
    fn has_too_many_errors(&self, comparison: &Comparison) -> bool {
        self.max_drop.is_some() && comparison.candidate.errors > self.max_errors
    }

    fn check<'a>(&self, comparison: &'a Comparison) -> CheckedComparison<'a> {
        let objections = self.max_drop.map(|max_drop| {
            let errors = text::pluralize(comparison.candidate.errors, "error");
            let too_many = format!("the candidate has {errors} (--max-errors)");
            let too_many = self.has_too_many_errors(comparison).then_some(too_many);
            too_many.into_iter().chain(comparison.objections(max_drop)).collect()
        });
        CheckedComparison { comparison, objections }
    }
}

fn print(leaderboard: &Leaderboard) {
    if let [only] = &leaderboard.comparisons[..] {
        terminal::print_facts(only.facts());
        terminal::print_titled(&only.metric_changes());
        terminal::print_titled(&only.changes(MAX_CHANGES_SHOWN));
        return;
    }
    terminal::print_titled(&leaderboard.table());
    for caveat in leaderboard.caveats() {
        terminal::print(&text::one_line(&caveat));
    }
}

fn write_page(path: &Path, leaderboard: &Leaderboard) -> Result<()> {
    report::write_comparison_page(path, leaderboard)
        .with_context(|| format!("can't write {}", path.display()))?;
    tracing::info!("wrote {}", path.display());
    Ok(())
}

pub fn compare(args: CompareArgs) -> Result<Exit> {
    ensure!(
        args.max_drop.is_none() || args.runs.len() > 1,
        "--max-drop needs a baseline and at least one candidate"
    );
    let runs: Vec<_> = args.runs.par_iter().map(|path| Scores::read(path)).collect();
    let runs = runs.into_iter().collect::<Result<Vec<_>>>()?;
    let leaderboard = Leaderboard::of(&runs);
    let checked: Vec<_> = leaderboard.comparisons.iter().map(|it| args.check(it)).collect();
    let only = checked.first().filter(|_| checked.len() == 1);
    // With several candidates, a message must say which one it is about.
    let about = |comparison: &Comparison, message: &str| match only {
        Some(_) => message.to_string(),
        None => format!("{}: {message}", comparison.candidate.path.display()),
    };
    for comparison in &leaderboard.comparisons {
        let warning = about(comparison, "the two runs were scored under different reward rules");
        comparison.changed_rules.warn(&warning);
    }

    if args.json {
        let comparisons = only.is_none().then_some(&*checked);
        terminal::print_json(&JsonOutput { only, comparisons, runs: &leaderboard.standings });
    } else {
        print(&leaderboard);
    }
    if let Some(path) = &args.out {
        write_page(path, &leaderboard)?;
    } else if !args.json
        && args.max_drop.is_none()
        && let Err(error) = write_page(report::COMPARISON_PAGE.as_ref(), &leaderboard)
    {
        tracing::warn!("{error:#}; --out writes elsewhere");
    }

    let mut exit = Exit::Success;
    for CheckedComparison { comparison, objections } in &checked {
        for objection in objections.iter().flatten() {
            tracing::error!("{}", about(comparison, objection));
            exit = Exit::CheckFailed;
        }
    }
    let has_errors = leaderboard.comparisons.iter().any(|it| args.has_too_many_errors(it));
    Ok(if has_errors { Exit::Errors } else { exit })
}
