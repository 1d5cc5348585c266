//! Ranks any number of runs, and compares each with the first.

use super::comparison::{Comparison, verdict};
use super::format::{Table, decimal, duration, range};
use super::metrics::{self, MetricStats};
use super::scores::Scores;
use crate::base::episode_outcome::Usage;
use crate::base::text;
use indicatif::HumanCount;
use rayon::prelude::*;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const MAX_METRICS_PRINTED: usize = 3;

pub struct Leaderboard<'a> {
    /// In the order given. The first is the baseline.
    pub standings: Vec<Standing<'a>>,
    /// Each later run against the baseline.
    pub comparisons: Vec<Comparison>,
}

/// One run's figures, over all of its own tasks.
#[derive(Serialize)]
pub struct Standing<'a> {
    pub name: String,
    /// From 1. Runs with equal means share a rank.
    pub rank: usize,
    path: &'a Path,
    models: BTreeSet<&'a str>,
    agents: BTreeSet<&'a str>,
    pub mean_reward: Option<f64>,
    pub mean_reward_interval: Option<[f64; 2]>,
    tasks: usize,
    episodes: usize,
    passed: usize,
    errors: usize,
    cost: Option<f64>,
    usage: Usage,
    metrics: &'a BTreeMap<String, MetricStats>,
    #[serde(skip)]
    pub scores: &'a Scores,
}

#[derive(Serialize)]
pub struct Column {
    name: String,
    /// Whether the cells' details are intervals.
    has_intervals: bool,
    /// One for each run, in the order given.
    cells: Vec<Cell>,
}

#[derive(Default, Serialize)]
struct Cell {
    text: String,
    detail: String,
    /// What the column is sorted by.
    value: Option<f64>,
}

impl Cell {
    /// Empty if there is no value.
    fn of(value: Option<f64>, format: impl Fn(f64) -> String, detail: impl Into<String>) -> Self {
        let cell = |value| Self { text: format(value), detail: detail.into(), value: Some(value) };
        value.map(cell).unwrap_or_default()
    }

    fn estimate(mean: Option<f64>, interval: Option<[f64; 2]>) -> Self {
        Self::of(mean, |mean| decimal(Some(mean)), range(interval).unwrap_or_default())
    }
}

/// The last part of each path or, where that is ambiguous, the whole path.
fn names(paths: &[&Path]) -> Vec<String> {
    let short = |path: &Path| path.file_name().unwrap_or(path.as_os_str()).to_owned();
    let name = |(index, path): (usize, &&Path)| {
        if paths.iter().filter(|other| short(other) == short(path)).count() == 1 {
            return short(path).to_string_lossy().into_owned();
        }
        match paths[..index].iter().filter(|other| *other == path).count() {
            0 => path.display().to_string(),
            earlier => format!("{} ({})", path.display(), earlier + 1),
        }
    };
    paths.iter().enumerate().map(name).collect()
}

impl<'a> Standing<'a> {
    fn of(name: String, scores: &'a Scores, all: &[Scores]) -> Self {
        let summary = &scores.summary;
        let is_ahead = |other: &&Scores| other.summary.mean_reward > summary.mean_reward;
        Self {
            name,
            rank: 1 + all.iter().filter(is_ahead).count(),
            path: &scores.path,
            models: scores.manifest.as_ref().map(|it| it.models()).unwrap_or_default(),
            agents: scores.manifest.as_ref().map(|it| it.agents()).unwrap_or_default(),
            mean_reward: summary.mean_reward,
            mean_reward_interval: summary.mean_reward_interval,
            tasks: summary.tasks,
            episodes: summary.episodes,
            passed: summary.passed,
            errors: summary.errors,
            cost: summary.cost,
            usage: summary.usage,
            metrics: &summary.metrics,
            scores,
        }
    }

    /// The run's models and agents.
    pub fn about(&self) -> String {
        self.models.iter().chain(&self.agents).copied().collect::<Vec<_>>().join(" · ")
    }

    fn passed(&self) -> Cell {
        let scored = self.scores.summary.scored;
        let share = (scored > 0).then(|| self.passed as f64 / scored as f64);
        let detail = format!("{} of {}", HumanCount(self.passed as u64), HumanCount(scored as u64));
        Cell::of(share, |share| format!("{:.1}%", 100.0 * share), detail)
    }

    fn cost(&self) -> Cell {
        let priced = self.scores.summary.priced;
        let each = format!("{:.4} each", self.cost.unwrap_or_default() / priced as f64);
        let part = if priced < self.episodes { format!(", for {priced}") } else { String::new() };
        Cell::of(self.cost, |cost| format!("{cost:.4}"), each + &part)
    }

    fn tokens(&self) -> Cell {
        let each = |count: Option<u64>| count.map(|count| count as f64 / self.episodes as f64);
        let whole = |count: f64| HumanCount(count.round() as u64).to_string();
        let [input, output] = [self.usage.input_tokens, self.usage.output_tokens].map(each);
        let total = input.zip(output).map(|(input, output)| input + output);
        Cell::of(total, whole, format!("{} out", whole(output.unwrap_or_default())))
    }

    fn agent_time(&self) -> Cell {
        let summary = &self.scores.summary;
        let turns = summary.mean_turns.map(|turns| format!("{turns:.1} turns"));
        let median = (!self.scores.is_trimmed).then_some(summary.seconds.agent.median);
        Cell::of(median, duration, turns.unwrap_or_default())
    }
}

fn difference(comparison: &Comparison) -> Cell {
    let detail = match comparison.interval {
        _ if comparison.changed.is_empty() => "no task changed".into(),
        Some([low, high]) => format!("{low:+.3} to {high:+.3}: {}", verdict([low, high])),
        None => String::new(),
    };
    Cell::of(comparison.difference, |difference| format!("{difference:+.3}"), detail)
}

impl<'a> Leaderboard<'a> {
    /// `runs` must not be empty.
    pub fn of(runs: &'a [Scores]) -> Self {
        let paths: Vec<_> = runs.iter().map(|run| &*run.path).collect();
        let standing = |(name, run)| Standing::of(name, run, runs);
        Self {
            standings: names(&paths).into_iter().zip(runs).map(standing).collect(),
            comparisons: runs[1..].par_iter().map(|run| Comparison::of(&runs[0], run)).collect(),
        }
    }

    fn metric_names(&self) -> BTreeSet<&String> {
        self.standings.iter().flat_map(|run| run.metrics.keys()).collect()
    }

    /// The columns that have any value, with at most `max_metrics` metrics.
    pub fn columns(&self, max_metrics: usize) -> Vec<Column> {
        let column = |name: &str, has_intervals, cell: &dyn Fn(&Standing<'a>) -> Cell| Column {
            name: name.into(),
            has_intervals,
            cells: self.standings.iter().map(cell).collect(),
        };
        let baseline = Cell { text: "baseline".into(), detail: String::new(), value: Some(0.0) };
        let baseline = if self.comparisons.is_empty() { Cell::default() } else { baseline };
        let differences = [baseline].into_iter().chain(self.comparisons.iter().map(difference));
        let mut columns = vec![
            column("Mean reward", true, &|run| {
                Cell::estimate(run.mean_reward, run.mean_reward_interval)
            }),
            Column { name: "Difference".into(), has_intervals: true, cells: differences.collect() },
            column("Passed", false, &Standing::passed),
            column("Errors", false, &|run| {
                Cell::of(Some(run.errors as f64), |it| it.to_string(), "")
            }),
            column("Cost", false, &Standing::cost),
            column("Tokens", false, &Standing::tokens),
            column("Time", false, &Standing::agent_time),
        ];
        columns.extend(self.metric_names().into_iter().take(max_metrics).map(|name| {
            column(name, true, &|run| {
                let metric = run.metrics.get(name);
                metric.map(|it| Cell::estimate(it.mean, it.interval)).unwrap_or_default()
            })
        }));
        columns.retain(|column| column.cells.iter().any(|cell| cell.value.is_some()));
        columns
    }

    /// The columns of the HTML page.
    pub fn all_columns(&self) -> Vec<Column> {
        self.columns(metrics::MAX_LISTED)
    }

    /// What a reader must know before trusting the ranks.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::new();
        let has_other_tasks =
            |it: &Comparison| it.baseline.own_tasks.len() + it.candidate.own_tasks.len() > 0;
        if self.comparisons.iter().any(has_other_tasks) {
            caveats.push(
                "The runs have different tasks. Each mean is over a run's own tasks, and each \
                 difference over those that it shares with the baseline."
                    .into(),
            );
        }
        if self.comparisons.iter().any(|it| !it.changed_rules.is_empty()) {
            caveats.push("The runs were scored under different reward rules.".into());
        }
        for run in &self.standings {
            let missing = run.scores.missing_episodes.as_ref();
            caveats.extend(missing.map(|why| format!("{} is incomplete: {why}.", run.name)));
        }
        caveats
    }

    /// The leaderboard for a terminal, best run first.
    pub fn table(&self) -> Table {
        let columns = self.columns(MAX_METRICS_PRINTED);
        let header = ["", "Run"].into_iter().chain(columns.iter().map(|column| &*column.name));
        let mut rows = vec![header.map(|name| text::excerpt(name, 40)).collect()];
        let mut ranked: Vec<_> = self.standings.iter().enumerate().collect();
        ranked.sort_by_key(|(_, run)| run.rank);
        for (index, run) in ranked {
            let cells = columns.iter().map(|column| match &column.cells[index] {
                Cell { text, detail, .. } if column.has_intervals && !detail.is_empty() => {
                    format!("{text} ({detail})")
                }
                cell => cell.text.clone(),
            });
            rows.push([run.rank.to_string(), run.name.clone()].into_iter().chain(cells).collect());
        }
        let mut title = String::from("Leaderboard, with 95% intervals");
        if let count @ 1.. = self.metric_names().len().saturating_sub(MAX_METRICS_PRINTED) {
            title += &format!(" (--json has {})", text::pluralize(count, "more metric"));
        }
        Table { title, rows }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_have_short_and_distinct_names() {
        let paths = ["runs/a/", "old/b", "new/b", ".", "c", "c"].map(Path::new);
        assert_eq!(names(&paths), ["a", "old/b", "new/b", ".", "c", "c (2)"]);
    }
}
