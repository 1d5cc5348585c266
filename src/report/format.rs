//! Formats results and summaries as text, for the terminal, `summary.md` and the HTML page.

use super::statistics::Durations;
use super::summary::{LabelStats, Summary};
use crate::base::episode_outcome::Usage;
use crate::base::outcome::StopReason;
use crate::base::text;
use crate::results::EpisodeResult;
use indicatif::HumanCount;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::Display;

const MAX_CAUSE_CHARS: usize = 300;
const MAX_DETAIL_CHARS: usize = 120;

#[derive(Serialize)]
pub struct Table {
    pub title: String,
    /// The first row is the header.
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<const N: usize>(
        title: impl Into<String>,
        columns: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) -> Self {
        let rows = [columns.map(String::from)].into_iter().chain(rows);
        Self { title: title.into(), rows: rows.map(Vec::from).collect() }
    }

    pub fn has_rows(&self) -> bool {
        self.rows.len() > 1
    }
}

/// Escapes text for an attribute or element of XML or HTML.
pub fn escape_markup(text: &str) -> String {
    let entities = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;")];
    // XML can't represent these two characters, or most control characters.
    let text = text::printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    entities.iter().fold(text, |text, (character, entity)| text.replace(character, entity))
}

pub fn decimal(number: Option<f64>) -> String {
    number.map_or("none".into(), |number| format!("{number:.3}"))
}

fn range(interval: Option<[f64; 2]>) -> Option<String> {
    interval.map(|[low, high]| format!("{low:.3} to {high:.3}"))
}

fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

fn list_counts(counts: &BTreeMap<impl Display, usize>) -> String {
    counts.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

fn tokens(usage: &Usage) -> Option<String> {
    let (input, output) = usage.input_tokens.zip(usage.output_tokens)?;
    let part = |count: Option<u64>, name| match count {
        Some(count @ 1..) => format!(" ({} {name})", HumanCount(count)),
        _ => String::new(),
    };
    let cached = part(usage.cached_tokens, "cached");
    let reasoning = part(usage.reasoning_tokens, "reasoning");
    let [input, output] = [input, output].map(HumanCount);
    (input.0 > 0 || output.0 > 0).then(|| format!("{input} in{cached}, {output} out{reasoning}"))
}

fn by_phase([sandbox, agent, grading]: [f64; 3]) -> String {
    let [sandbox, agent, grading] = [sandbox, agent, grading].map(duration);
    format!("{sandbox} sandbox, {agent} agent, {grading} grading")
}

fn without_missing<const N: usize>(
    facts: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// An episode's result as labelled values for display.
pub fn episode_facts(result: &EpisodeResult) -> Vec<(&'static str, String)> {
    let turns = text::pluralize(result.turns as usize, "turn");
    let accuracy = result.accuracy.filter(|_| result.accuracy != result.reward);
    let seconds = result.seconds;
    without_missing([
        ("Reward", Some(result.reward.map_or("none".into(), |reward| reward.to_string()))),
        ("Accuracy", accuracy.map(|accuracy| accuracy.to_string())),
        ("Cause", Some(cause(result)).filter(|cause| !cause.is_empty())),
        ("Agent", result.stop_reason.map(|reason| format!("{reason}, after {turns}"))),
        ("Tokens", tokens(&result.usage)),
        ("Cost", result.cost.map(|cost| format!("{:.4}", cost.total))),
        ("Time", Some(by_phase([seconds.sandbox, seconds.agent, seconds.grading]))),
        ("Earlier attempts", result.earlier.map(|earlier| earlier.attempts.to_string())),
        ("Session", Some(result.id.session_id.clone())),
    ])
}

/// Explains on one line why an episode did not pass. Empty if it passed.
pub fn cause(result: &EpisodeResult) -> String {
    if let Some(error) = &result.error {
        return text::one_line(&text::excerpt(&error.to_string(), MAX_CAUSE_CHARS));
    }
    if result.has_passed() {
        return String::new();
    }
    let mut causes = Vec::new();
    if let Some(reason) = result.stop_reason
        && reason != StopReason::Finished
    {
        causes.push(format!("stopped by {reason}"));
    }
    for (flag, description) in [
        ("verify_timed_out", "grading timed out"),
        ("grader_crashed", "broke the grader"),
        ("tampered", "tampered"),
        ("forfeited", "forfeited"),
    ] {
        if result.is_flagged(flag) {
            causes.push(description.into());
        }
    }
    for key in ["reason", "eval_status"] {
        match result.info.get(key).and_then(|value| value.as_str()) {
            Some("completed") => causes.push("the tests did not pass".into()),
            Some(reason) => causes.push(reason.into()),
            None => {}
        }
    }
    let cause = if causes.is_empty() {
        text::excerpt(&grader_details(result), MAX_DETAIL_CHARS)
    } else {
        text::excerpt(&causes.join("; "), MAX_CAUSE_CHARS)
    };
    text::one_line(&cause)
}

/// The result's `info` on one line.
fn grader_details(result: &EpisodeResult) -> String {
    let details = result.info.iter().map(|(key, value)| format!("{key}: {value}"));
    details.collect::<Vec<_>>().join(", ")
}

impl Summary {
    /// The summary as labelled values for display. Counts of zero are omitted.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let if_any = |count: usize| (count > 0).then(|| count.to_string());
        let has_errors = self.errors > 0;
        let interval = range(self.mean_reward_interval).map(|it| format!(" (95% interval {it})"));
        let priced = if self.priced < self.episodes {
            format!(", for the {} whose cost is known", text::pluralize(self.priced, "episode"))
        } else {
            String::new()
        };
        let medians = self.phases().map(|(_, seconds)| seconds.median);
        without_missing([
            ("Mean reward", Some(decimal(self.mean_reward) + &interval.unwrap_or_default())),
            ("With errors as 0", has_errors.then(|| decimal(self.mean_reward_all))),
            ("Scored", Some(format!("{} of {}", self.scored, self.episodes))),
            ("Passed", (self.scored > 0).then(|| self.passes())),
            (
                "Errors",
                has_errors
                    .then(|| format!("{} ({})", self.errors, list_counts(&self.errors_by_kind))),
            ),
            ("Tried again", if_any(self.retried)),
            ("Not run yet", if_any(self.pending)),
            ("Incomplete", self.incomplete.clone()),
            ("Stop reasons", (self.scored > 0).then(|| list_counts(&self.stop_reasons))),
            ("Grading timed out", if_any(self.verify_timed_out)),
            ("Broke the grader", if_any(self.grader_crashed)),
            ("Tampered", if_any(self.tampered)),
            ("Forfeited", if_any(self.forfeited)),
            (
                "Variance in groups",
                self.mean_group_variance.map(|it| format!("{it:.3} on average")),
            ),
            ("Learning signal", self.learning_signal()),
            ("Tokens", tokens(&self.usage)),
            ("Cost", self.cost.map(|cost| format!("{cost:.4}{priced}"))),
            ("Median time", (self.episodes > 0).then(|| by_phase(medians))),
        ])
    }

    /// Describes the missing episodes, if there are any.
    pub fn missing_episodes(&self) -> Option<String> {
        let pending = format!("{} did not run", text::pluralize(self.pending, "episode"));
        self.incomplete.clone().or((self.pending > 0).then_some(pending))
    }

    fn phases(&self) -> [(&'static str, &Durations); 3] {
        let seconds = &self.seconds;
        [("sandbox", &seconds.sandbox), ("agent", &seconds.agent), ("grading", &seconds.grading)]
    }

    fn passes(&self) -> String {
        let count = format!("{} of {}", self.passed, self.scored);
        let Some(rate) = self.pass_rates.last().filter(|rate| rate.k > 1) else { return count };
        let k = rate.k;
        let tasks = text::pluralize(rate.tasks, "task");
        let over = if rate.tasks < self.tasks { format!(", over {tasks}") } else { String::new() };
        format!("{count} (pass@{k} {:.3}, pass^{k} {:.3}{over})", rate.pass_at_k, rate.pass_hat_k)
    }

    fn learning_signal(&self) -> Option<String> {
        let equal = self.zero_variance_groups;
        let passing = self.all_passed_groups;
        let groups = text::pluralize(self.groups, "group");
        let kinds = format!("({passing} always pass, {} never do)", equal - passing);
        (self.groups > 0).then(|| match self.groups - equal {
            0 => format!("none: rewards are equal within every group {kinds}"),
            _ if equal == 0 => format!("in every group, as rewards vary in {groups}"),
            varied => format!("in {varied} of {groups}; the rest have equal rewards {kinds}"),
        })
    }

    fn breakdowns(&self) -> impl Iterator<Item = Table> {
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
        self.by.iter().map(move |(key, parts)| {
            let columns = [key, "Mean reward", "95% interval", "Passed", "Errors", "Tasks"];
            Table::new(format!("By {key}"), columns, parts.iter().map(row))
        })
    }

    pub fn differences(&self) -> Table {
        let rows = self
            .differences_from_official
            .iter()
            .map(|it| [it.benchmark, &it.setting, &it.here, &it.official].map(String::from));
        let columns = ["Benchmark", "Setting", "This run", "Official"];
        Table::new("Differences from the official settings", columns, rows)
    }

    /// The tables that follow the facts. Empty ones are omitted.
    pub fn tables(&self) -> Vec<Table> {
        let rates = self.pass_rates.iter().filter(|_| self.pass_rates.len() > 1).map(|rate| {
            let [any, every] = [rate.pass_at_k, rate.pass_hat_k].map(Some).map(decimal);
            [rate.k.to_string(), any, every, rate.tasks.to_string()]
        });
        let rates = Table::new("Passes in k samples", ["k", "pass@k", "pass^k", "Tasks"], rates);
        let times = self.phases().into_iter().filter(|_| self.episodes > 0).map(|(name, it)| {
            let [median, p95, max, total] = [it.median, it.p95, it.max, it.total].map(duration);
            [name.into(), median, p95, max, total]
        });
        let times = Table::new("Time", ["Phase", "Median", "95%", "Longest", "Total"], times);
        self.breakdowns()
            .chain([rates, times, self.differences()])
            .filter(Table::has_rows)
            .collect()
    }
}
