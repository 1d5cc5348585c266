//! The summary in words, which the terminal, `summary.md` and the page all show.

use super::statistics::Durations;
use super::summary::{Part, Summary};
use crate::base::outcome::{StopReason, Usage};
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
    /// The first names the columns.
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

fn listed(counts: &BTreeMap<impl Display, usize>) -> String {
    counts.iter().map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

fn tokens(usage: &Usage) -> Option<String> {
    let (input, output) = usage.input_tokens.zip(usage.output_tokens)?;
    let part = |count: Option<u64>, name| match count {
        Some(count @ 1..) => format!(" ({} {name})", HumanCount(count)),
        _ => String::new(),
    };
    let (cached, reasoning) =
        (part(usage.cached_tokens, "cached"), part(usage.reasoning_tokens, "reasoning"));
    let [input, output] = [input, output].map(HumanCount);
    (input.0 > 0 || output.0 > 0).then(|| format!("{input} in{cached}, {output} out{reasoning}"))
}

fn by_phase([sandbox, agent, grading]: [f64; 3]) -> String {
    let [sandbox, agent, grading] = [sandbox, agent, grading].map(duration);
    format!("{sandbox} sandbox, {agent} agent, {grading} grading")
}

fn present<const N: usize>(
    facts: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// Names and values for people.
pub fn episode_facts(result: &EpisodeResult) -> Vec<(&'static str, String)> {
    let turns = text::pluralize(result.turns as usize, "turn");
    let accuracy = result.accuracy.filter(|_| result.accuracy != result.reward);
    let seconds = result.seconds;
    present([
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

/// Why it did not pass, on one line, as far as the result tells.
pub fn cause(result: &EpisodeResult) -> String {
    let flags = [
        ("verify_timed_out", "grading timed out"),
        ("grader_crashed", "broke the grader"),
        ("tampered", "tampered"),
        ("forfeited", "forfeited"),
    ];
    let flagged = flags.iter().filter(|(flag, _)| result.is_flagged(flag));
    let stop = result.stop_reason.filter(|reason| *reason != StopReason::Finished);
    let said = ["reason", "eval_status"].iter().filter_map(|key| result.info.get(*key)?.as_str());
    let said = said.map(|it| if it == "completed" { "the tests did not pass" } else { it });
    let parts: Vec<_> = match &result.error {
        Some(error) => vec![error.to_string()],
        None if result.has_passed() => Vec::new(),
        None => (stop.map(|reason| format!("stopped by {reason}")).into_iter())
            .chain(flagged.map(|(_, words)| words.to_string()))
            .chain(said.map(String::from))
            .collect(),
    };
    let cause = match parts.is_empty() && !result.has_passed() {
        true => text::excerpt(&grader_details(result), MAX_DETAIL_CHARS),
        false => text::excerpt(&parts.join("; "), MAX_CAUSE_CHARS),
    };
    text::one_line(&cause)
}

/// What the grader added to the reward.
fn grader_details(result: &EpisodeResult) -> String {
    let details = result.info.iter().map(|(key, value)| format!("{key}: {value}"));
    details.collect::<Vec<_>>().join(", ")
}

impl Summary {
    /// Names and values for people. What did not happen is left out.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let if_any = |count: usize| (count > 0).then(|| count.to_string());
        let has_errors = self.errors > 0;
        let interval = range(self.mean_reward_interval).map(|it| format!(" (95% interval {it})"));
        let priced = match self.priced < self.episodes {
            true => {
                format!(", for the {} whose cost is known", text::pluralize(self.priced, "episode"))
            }
            false => String::new(),
        };
        let medians = self.phases().map(|(_, seconds)| seconds.median);
        present([
            ("Mean reward", Some(decimal(self.mean_reward) + &interval.unwrap_or_default())),
            ("With errors as 0", has_errors.then(|| decimal(self.mean_reward_all))),
            ("Scored", Some(format!("{} of {}", self.scored, self.episodes))),
            ("Passed", (self.scored > 0).then(|| self.passes())),
            (
                "Errors",
                has_errors.then(|| format!("{} ({})", self.errors, listed(&self.errors_by_kind))),
            ),
            ("Tried again", if_any(self.retried)),
            ("Not run yet", if_any(self.pending)),
            ("Incomplete", self.incomplete.clone()),
            ("Stop reasons", (self.scored > 0).then(|| listed(&self.stop_reasons))),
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

    /// Says which episodes are missing, if any are.
    pub fn gap(&self) -> Option<String> {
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
        let (k, tasks) = (rate.k, text::pluralize(rate.tasks, "task"));
        let over = if rate.tasks < self.tasks { format!(", over {tasks}") } else { String::new() };
        format!("{count} (pass@{k} {:.3}, pass^{k} {:.3}{over})", rate.pass_at_k, rate.pass_hat_k)
    }

    fn learning_signal(&self) -> Option<String> {
        let (equal, passing) = (self.zero_variance_groups, self.all_passed_groups);
        let groups = text::pluralize(self.groups, "group");
        let kinds = format!("({passing} always pass, {} never do)", equal - passing);
        (self.groups > 0).then(|| match self.groups - equal {
            0 => format!("none: rewards are equal within every group {kinds}"),
            _ if equal == 0 => format!("in every group, as rewards vary in {groups}"),
            varied => format!("in {varied} of {groups}; the rest have equal rewards {kinds}"),
        })
    }

    fn breakdowns(&self) -> impl Iterator<Item = Table> {
        let row = |(value, part): (&String, &Part)| {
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

    /// All that goes beyond the facts.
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
