//! The statistics of a grader's further numbers, in one run and between two.

use super::format::{Table, decimal, range};
use super::statistics::{Estimate, mean};
use super::summary::Group;
use serde::Serialize;
use std::collections::BTreeMap;

/// A grader may give a metric for each of thousands of tests.
pub const MAX_LISTED: usize = 50;

#[derive(Debug, Serialize)]
pub struct MetricStats {
    /// The number of episodes that have the metric.
    pub episodes: usize,
    /// The mean over those episodes.
    pub mean: Option<f64>,
    pub stderr: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// The mean over all scored episodes, with a missing value counted as 0.
    pub mean_all: f64,
}

/// How a metric's mean differs, over the tasks that have it on both sides.
#[derive(Serialize)]
pub struct MetricChange {
    pub paired_tasks: usize,
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub difference: Option<f64>,
    pub stderr: Option<f64>,
    pub interval: Option<[f64; 2]>,
}

/// `scored` is the number of scored episodes in `tasks`.
pub fn summarize(tasks: &[Group], scored: usize) -> BTreeMap<String, MetricStats> {
    let mut by_name = BTreeMap::<_, Vec<&[f64]>>::new();
    for (name, values) in tasks.iter().flat_map(|task| &task.metrics) {
        by_name.entry(name).or_default().push(values);
    }
    let stats = |clusters: Vec<&[f64]>| {
        let Estimate { mean, stderr, interval } = Estimate::of_rewards(clusters.iter().copied());
        let values = clusters.concat();
        let mean_all = values.iter().sum::<f64>() / scored as f64;
        MetricStats { episodes: values.len(), mean, stderr, interval, mean_all }
    };
    by_name.into_iter().map(|(name, clusters)| (name.clone(), stats(clusters))).collect()
}

/// `tasks` has each task's samples in the baseline and in the candidate.
pub fn compare<'a>(
    tasks: impl Iterator<Item = (&'a Group, &'a Group)>,
) -> BTreeMap<String, MetricChange> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (baseline, candidate) in tasks {
        for name in baseline.metrics.keys() {
            let mean_in = |task: &Group| mean(task.metrics.get(name)?.iter().copied());
            if let Some(pair) = mean_in(baseline).zip(mean_in(candidate)) {
                by_name.entry(name).or_default().push(pair);
            }
        }
    }
    let change = |pairs: Vec<(f64, f64)>| {
        let sizes: Vec<_> = pairs.iter().map(|(before, after)| after - before).collect();
        let Estimate { mean: difference, stderr, interval } = Estimate::clustered(sizes.chunks(1));
        let before = mean(pairs.iter().map(|pair| pair.0));
        let after = mean(pairs.iter().map(|pair| pair.1));
        MetricChange { paired_tasks: pairs.len(), before, after, difference, stderr, interval }
    };
    by_name.into_iter().map(|(name, pairs)| (name.clone(), change(pairs))).collect()
}

fn title(count: usize) -> String {
    if count > MAX_LISTED {
        return format!("The first {MAX_LISTED} of {count} metrics (--json has all)");
    }
    "Metrics".into()
}

pub fn summary_table(metrics: &BTreeMap<String, MetricStats>) -> Table {
    let rows = metrics.iter().take(MAX_LISTED).map(|(name, it)| {
        let interval = range(it.interval).unwrap_or_default();
        let mean_all = decimal(Some(it.mean_all));
        [name.clone(), decimal(it.mean), interval, it.episodes.to_string(), mean_all]
    });
    let columns = ["Metric", "Mean", "95% interval", "Episodes", "With missing as 0"];
    Table::new(title(metrics.len()), columns, rows)
}

pub fn comparison_table(metrics: &BTreeMap<String, MetricChange>) -> Table {
    let rows = metrics.iter().take(MAX_LISTED).map(|(name, it)| {
        let change = format!("{:+.3}", it.difference.unwrap_or_default());
        let interval = range(it.interval).unwrap_or_default();
        let tasks = it.paired_tasks.to_string();
        [name.clone(), decimal(it.before), decimal(it.after), change, interval, tasks]
    });
    let columns = ["Metric", "Before", "After", "Change", "95% interval", "Tasks"];
    Table::new(title(metrics.len()), columns, rows)
}
