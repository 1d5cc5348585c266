//! The summary for programs, spreadsheets and people.

use super::directory::{pretty, write_whole};
use super::summary::Summary;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::path::Path;

pub fn write(run: &Path, summary: &Summary) -> io::Result<()> {
    let rows: String =
        summary.facts().iter().map(|(name, value)| format!("| {name} | {value} |\n")).collect();
    write_whole(
        &run.join("summary.md"),
        format!("| Measure | Value |\n|---|---|\n{rows}").as_bytes(),
    )?;
    write_whole(&run.join("summary.csv"), &by_task(summary)?)?;
    write_whole(&run.join("summary.json"), &pretty(summary)?)
}

fn by_task(summary: &Summary) -> io::Result<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(["task_id", "scored", "errors", "mean_reward", "reward_variance"])?;
    for group in &summary.by_task {
        // A spreadsheet would run such a cell as a formula.
        let guard =
            if group.task_id.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        let id = format!("{guard}{}", crate::base::text::one_line(&group.task_id));
        table.serialize((id, group.rewards.len(), group.errors, group.mean(), group.variance()))?;
    }
    table.into_inner().map_err(|error| error.into_error())
}

fn listed(counts: &BTreeMap<impl Display, usize>) -> String {
    counts.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

impl Summary {
    /// Names and values for people. What did not happen is left out.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let decimal = |mean: Option<f64>| mean.map_or("none".into(), |mean| format!("{mean:.3}"));
        let if_any = |count: usize| (count > 0).then(|| count.to_string());
        let has_errors = self.errors > 0;
        let tokens = self
            .usage
            .input_tokens
            .zip(self.usage.output_tokens)
            .filter(|&counts| counts != (0, 0));
        let facts = [
            ("Mean reward", Some(decimal(self.mean_reward))),
            ("With errors as 0", has_errors.then(|| decimal(self.mean_reward_all))),
            ("Scored", Some(format!("{} of {}", self.scored, self.episodes))),
            (
                "Errors",
                has_errors.then(|| format!("{} ({})", self.errors, listed(&self.errors_by_kind))),
            ),
            ("Not run yet", if_any(self.pending)),
            ("Stop reasons", (self.scored > 0).then(|| listed(&self.stop_reasons))),
            ("Grading timed out", if_any(self.verify_timed_out)),
            ("Broke the grader", if_any(self.grader_crashed)),
            ("Tampered", if_any(self.tampered)),
            ("Forfeited", if_any(self.forfeited)),
            (
                "Groups with equal rewards",
                (self.groups > 0)
                    .then(|| format!("{} of {}", self.zero_variance_groups, self.groups)),
            ),
            ("Tokens", tokens.map(|(input, output)| format!("{input} in, {output} out"))),
        ];
        facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
    }
}
