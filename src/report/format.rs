//! Formats numbers, tables and results as text, for the terminal, `summary.md` and the HTML page.

use super::cause::cause;
use crate::base::episode_outcome::{StepResult, Usage};
use crate::base::text;
use crate::results::EpisodeResult;
use indicatif::HumanCount;
use serde::Serialize;

const MAX_METRICS_CHARS: usize = 1000;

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

pub fn range(interval: Option<[f64; 2]>) -> Option<String> {
    interval.map(|[low, high]| format!("{low:.3} to {high:.3}"))
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.1} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn tokens(usage: &Usage) -> Option<String> {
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

pub fn by_phase([sandbox, agent, grading]: [f64; 3]) -> String {
    let [sandbox, agent, grading] = [sandbox, agent, grading].map(duration);
    format!("{sandbox} sandbox, {agent} agent, {grading} grading")
}

pub fn without_missing<const N: usize>(
    facts: [(&'static str, Option<String>); N],
) -> Vec<(&'static str, String)> {
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

/// An episode's result as labelled values for display.
pub fn episode_facts(result: &EpisodeResult) -> Vec<(&'static str, String)> {
    let turns = text::pluralize(result.turns as usize, "turn");
    let accuracy = result.accuracy.filter(|_| result.accuracy != result.reward);
    let seconds = result.seconds;
    // A trimmed line of a baseline file has neither a session nor times.
    let session = Some(result.id.session_id.clone()).filter(|id| !id.is_empty());
    let time = by_phase([seconds.sandbox, seconds.agent, seconds.grading]);
    without_missing([
        ("Reward", Some(result.reward.map_or("none".into(), |reward| reward.to_string()))),
        ("Accuracy", accuracy.map(|accuracy| accuracy.to_string())),
        ("Steps", list_steps(result)),
        ("Metrics", list_metrics(result)),
        ("Cause", Some(cause(result)).filter(|cause| !cause.is_empty())),
        ("Agent", result.stop_reason.map(|reason| format!("{reason}, after {turns}"))),
        ("Tokens", tokens(&result.usage)),
        ("Cost", result.cost.map(|cost| format!("{:.4}", cost.total))),
        ("Time", session.is_some().then_some(time)),
        ("Earlier attempts", result.earlier.map(|earlier| earlier.attempts.to_string())),
        (
            "Stored as",
            result.id.stored_id.as_ref().map(|_| text::one_line(&result.id.sample_name())),
        ),
        ("Session", session),
    ])
}

fn list_metrics(result: &EpisodeResult) -> Option<String> {
    let all: Vec<_> =
        result.metrics.iter().map(|(name, value)| format!("{name} {value}")).collect();
    short_list(&all)
}

fn list_steps(result: &EpisodeResult) -> Option<String> {
    let describe = |step: &StepResult| {
        format!("{} {}", step.name, step.reward.map_or("error".into(), |it| it.to_string()))
    };
    short_list(&result.steps.iter().map(describe).collect::<Vec<_>>())
}

fn short_list(all: &[String]) -> Option<String> {
    (!all.is_empty()).then(|| text::one_line(&text::excerpt(&all.join(", "), MAX_METRICS_CHARS)))
}
