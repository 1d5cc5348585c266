//! Writes the summary as JSON, CSV, Markdown and JUnit XML.

use super::cause::cause;
use super::format::{Table, decimal};
use super::junit;
use super::summary::{RunInfo, Summary, Tally};
use super::summary_text;
use crate::base::files::{write_atomic, write_json};
use crate::base::text;
use crate::results::{EpisodeResult, Manifest, read_lines};
use std::io;
use std::path::Path;

pub const SUMMARY: &str = "summary.json";
/// Keeps `summary.md` readable, and well below the 1 MB limit of a CI job summary.
const MAX_FAILURES_LISTED: usize = 20;
const MAX_ROWS_LISTED: usize = 100;

/// Summarizes `results.jsonl`, and writes the summary beside it in every format.
pub fn summarize(run: &Path, manifest: Manifest, run_info: RunInfo) -> io::Result<Summary> {
    let mut tally = Tally::new(manifest, run_info);
    let mut errors = Vec::new();
    let mut failures = Vec::new();
    for result in read_lines(run)? {
        let result = result?;
        tally.add(&result);
        let listed = if result.error.is_some() { &mut errors } else { &mut failures };
        let is_new = listed.iter().all(|row: &[String; 4]| row[0] != result.id.task_id);
        if !result.has_passed() && is_new && listed.len() < MAX_FAILURES_LISTED {
            listed.push(failure_row(&result));
        }
    }
    let summary = tally.finish();
    let list = |title: &str, rows: Vec<_>, all: usize| {
        let part = if rows.len() < all {
            format!(" ({} of {all}, one for each task)", rows.len())
        } else {
            "".into()
        };
        Table::new(format!("{title}{part}"), ["Task", "Sample", "Reward", "Cause"], rows)
    };
    let lists = [
        list("Errors", errors, summary.errors),
        list("Failures", failures, summary.scored - summary.passed),
    ];
    write_atomic(&run.join("summary.md"), markdown(&summary, lists).as_bytes())?;
    write_atomic(&run.join("summary.csv"), &task_csv(&summary)?)?;
    junit::write(run, &summary)?;
    write_json(&run.join(SUMMARY), &summary)?;
    Ok(summary)
}

fn failure_row(result: &EpisodeResult) -> [String; 4] {
    let id = &result.id;
    [id.task_id.clone(), id.sample_name(), decimal(result.reward), cause(result)]
}

fn task_csv(summary: &Summary) -> io::Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(["task_id", "scored", "errors", "mean_reward", "reward_variance"])?;
    for group in &summary.by_task {
        // A spreadsheet would run such a cell as a formula.
        let guard =
            if group.task_id.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        let id = format!("{guard}{}", text::one_line(&group.task_id));
        table.serialize((id, group.rewards.len(), group.errors, group.mean(), group.variance()))?;
    }
    table.into_inner().map_err(|error| error.into_error())
}

/// Wraps a cell in a code span if it could be read as markup, a link or a mention.
fn escape_markdown(cell: &str) -> String {
    let cell = text::one_line(&text::excerpt(cell, 400));
    let is_plain = |c: char| c.is_alphanumeric() || " .,;()%'-/^_".contains(c);
    let is_emphasis = |word: &str| word.starts_with('_') || word.ends_with('_');
    // The `@` in "pass@k" follows a letter, so it is not a mention.
    let bare = cell.replace("pass@", "").replace(": ", "");
    let mut words = bare.split(|c: char| !c.is_alphanumeric() && c != '_');
    if bare.chars().all(is_plain) && !bare.contains("www.") && !words.any(is_emphasis) {
        return cell;
    }
    let fence = "`".repeat(cell.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    format!("{fence} {} {fence}", cell.replace('|', "\\|"))
}

fn markdown(summary: &Summary, lists: [Table; 2]) -> String {
    let facts = summary_text::facts(summary).into_iter().map(|(name, value)| [name.into(), value]);
    let facts = Table::new("Results", ["Measure", "Value"], facts);
    let line = |row: &Vec<String>| {
        format!(
            "| {} |\n",
            row.iter().map(|cell| escape_markdown(cell)).collect::<Vec<_>>().join(" | ")
        )
    };
    let section = |Table { title, rows }: Table| {
        let rule = "|---".repeat(rows[0].len());
        let mut body: String = rows[1..].iter().take(MAX_ROWS_LISTED).map(line).collect();
        if rows.len() - 1 > MAX_ROWS_LISTED {
            body += &format!("\n{SUMMARY} has all {} rows.\n", rows.len() - 1);
        }
        format!("### {}\n\n{}{rule}|\n{body}", escape_markdown(&title), line(&rows[0]))
    };
    let tables = [facts].into_iter().chain(lists).chain(summary_text::tables(summary));
    tables.filter(Table::has_rows).map(section).collect::<Vec<_>>().join("\n")
}
