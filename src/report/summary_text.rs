//! Formats a run's summary as text, for the terminal, `summary.md` and the HTML page.

use super::format::{Table, by_phase, decimal, duration, range, tokens, without_missing};
use super::metrics;
use super::statistics::Durations;
use super::summary::{LabelStats, Summary};
use crate::base::text;
use std::collections::BTreeMap;
use std::fmt::Display;

/// The summary as labelled values for display. Counts of zero are omitted.
pub fn facts(summary: &Summary) -> Vec<(&'static str, String)> {
    let if_any = |count: usize| (count > 0).then(|| count.to_string());
    let has_errors = summary.errors > 0;
    let interval = range(summary.mean_reward_interval).map(|it| format!(" (95% interval {it})"));
    let priced = if summary.priced < summary.episodes {
        format!(", for the {} whose cost is known", text::pluralize(summary.priced, "episode"))
    } else {
        String::new()
    };
    let medians = phases(summary).map(|(_, seconds)| seconds.median);
    without_missing([
        ("Mean reward", Some(decimal(summary.mean_reward) + &interval.unwrap_or_default())),
        ("With errors as 0", has_errors.then(|| decimal(summary.mean_reward_all))),
        ("Scored", Some(format!("{} of {}", summary.scored, summary.episodes))),
        ("Passed", (summary.scored > 0).then(|| passes(summary))),
        (
            "Errors",
            has_errors
                .then(|| format!("{} ({})", summary.errors, list_counts(&summary.errors_by_kind))),
        ),
        ("Tried again", if_any(summary.retried)),
        ("Not run yet", if_any(summary.pending)),
        ("Incomplete", summary.incomplete.clone()),
        ("Stop reasons", (summary.scored > 0).then(|| list_counts(&summary.stop_reasons))),
        ("Grading timed out", if_any(summary.verify_timed_out)),
        ("Broke the grader", if_any(summary.grader_crashed)),
        ("Tampered", if_any(summary.tampered)),
        ("Forfeited", if_any(summary.forfeited)),
        ("Variance in groups", summary.mean_group_variance.map(|it| format!("{it:.3} on average"))),
        ("Learning signal", learning_signal(summary)),
        ("Tokens", tokens(&summary.usage)),
        ("Cost", summary.cost.map(|cost| format!("{cost:.4}{priced}"))),
        ("Median time", (summary.episodes > 0).then(|| by_phase(medians))),
    ])
}

/// Describes the missing episodes, if there are any.
pub fn missing_episodes(summary: &Summary) -> Option<String> {
    let pending = format!("{} did not run", text::pluralize(summary.pending, "episode"));
    summary.incomplete.clone().or((summary.pending > 0).then_some(pending))
}

fn phases(summary: &Summary) -> [(&'static str, &Durations); 3] {
    let seconds = &summary.seconds;
    [("sandbox", &seconds.sandbox), ("agent", &seconds.agent), ("grading", &seconds.grading)]
}

fn passes(summary: &Summary) -> String {
    let count = format!("{} of {}", summary.passed, summary.scored);
    let Some(rate) = summary.pass_rates.last().filter(|rate| rate.k > 1) else { return count };
    let k = rate.k;
    let tasks = text::pluralize(rate.tasks, "task");
    let over = if rate.tasks < summary.tasks { format!(", over {tasks}") } else { String::new() };
    format!("{count} (pass@{k} {:.3}, pass^{k} {:.3}{over})", rate.pass_at_k, rate.pass_hat_k)
}

fn learning_signal(summary: &Summary) -> Option<String> {
    let equal = summary.zero_variance_groups;
    let passing = summary.all_passed_groups;
    let groups = text::pluralize(summary.groups, "group");
    let kinds = format!("({passing} always pass, {} never do)", equal - passing);
    (summary.groups > 0).then(|| match summary.groups - equal {
        0 => format!("none: rewards are equal within every group {kinds}"),
        _ if equal == 0 => format!("in every group, as rewards vary in {groups}"),
        varied => format!("in {varied} of {groups}; the rest have equal rewards {kinds}"),
    })
}

fn breakdowns(summary: &Summary) -> impl Iterator<Item = Table> {
    let row = |(value, part): (&String, &LabelStats)| {
        [
            value.clone(),
            decimal(part.mean_reward),
            range(part.mean_reward_interval).unwrap_or_default(),
            format!("{} of {}", part.passed, part.scored),
            part.errors.to_string(),
            part.tasks.to_string(),
        ]
    };
    summary.by.iter().map(move |(key, parts)| {
        let columns = [key, "Mean reward", "95% interval", "Passed", "Errors", "Tasks"];
        Table::new(format!("By {key}"), columns, parts.iter().map(row))
    })
}

pub fn differences(summary: &Summary) -> Table {
    let rows = summary
        .differences_from_official
        .iter()
        .map(|it| [it.benchmark, &it.setting, &it.here, &it.official].map(String::from));
    let columns = ["Benchmark", "Setting", "This run", "Official"];
    Table::new("Differences from the official settings", columns, rows)
}

/// The tables that follow the facts. Empty ones are omitted.
pub fn tables(summary: &Summary) -> Vec<Table> {
    let rates = summary.pass_rates.iter().filter(|_| summary.pass_rates.len() > 1).map(|rate| {
        let [any, every] = [rate.pass_at_k, rate.pass_hat_k].map(Some).map(decimal);
        [rate.k.to_string(), any, every, rate.tasks.to_string()]
    });
    let rates = Table::new("Passes in k samples", ["k", "pass@k", "pass^k", "Tasks"], rates);
    let times = phases(summary).into_iter().filter(|_| summary.episodes > 0).map(|(name, it)| {
        let [median, p95, max, total] = [it.median, it.p95, it.max, it.total].map(duration);
        [name.into(), median, p95, max, total]
    });
    let times = Table::new("Time", ["Phase", "Median", "95%", "Longest", "Total"], times);
    std::iter::once(metrics::summary_table(&summary.metrics))
        .chain(breakdowns(summary))
        .chain([rates, times, differences(summary)])
        .filter(Table::has_rows)
        .collect()
}

fn list_counts(counts: &BTreeMap<impl Display, usize>) -> String {
    counts.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}
