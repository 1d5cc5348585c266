//! A trajectory as passages, with each call beside its output.

use super::passages::{Kind, Passages};
use crate::results::trajectory::{Source, Step, ToolUse};
use crate::results::{EpisodeResult, Trajectory};
use serde_json::Value;
use std::path::Path;

/// A lone text, such as a command, stands by itself. Texts are never quoted.
fn arguments(call: &ToolUse) -> String {
    let raw = call.extra.as_ref().and_then(|extra| extra["raw_arguments"].as_str());
    let written = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text) if call.arguments.len() == 1 => text.into(),
        Some(text) if text.contains('\n') => format!("{name}:\n{}", text.trim_end_matches('\n')),
        Some(text) => format!("{name}: {text}"),
        None => format!("{name}: {value}"),
    };
    raw.map_or_else(
        || call.arguments.iter().map(written).collect::<Vec<_>>().join("\n"),
        String::from,
    )
}

/// `speaker` names the turn in the titles.
fn add_turn(passages: &mut Passages, step: Step, speaker: &str) {
    passages.add(Kind::Reasoning, &format!("{speaker}: reasoning"), &step.reasoning_content);
    passages.add(Kind::Agent, speaker, &step.message);
    let mut outputs = step.observation.unwrap_or_default().results;
    for call in &step.tool_calls {
        passages.add(Kind::Call, &format!("{speaker}: {}", call.function_name), &arguments(call));
        if let Some(at) = outputs.iter().position(|it| it.source_call_id == call.tool_call_id) {
            passages.add(Kind::Output, "output", &outputs.remove(at).content);
        }
    }
    outputs.iter().for_each(|output| passages.add(Kind::Output, "output", &output.content));
}

pub fn add(passages: &mut Passages, dir: &Path, result: &EpisodeResult) {
    if !dir.exists() {
        passages.add(Kind::Error, "not kept", "The episode's folder is gone; its result is left.");
    }
    let steps = match Trajectory::of(dir, result) {
        Ok(trajectory) => trajectory.steps,
        Err(error) => return passages.add(Kind::Error, "unreadable", &error.to_string()),
    };
    let mut turn = 0;
    for step in steps {
        match step.source {
            Source::System => passages.add(Kind::System, "system", &step.message),
            Source::User => passages.add(Kind::User, "user", &step.message),
            Source::Agent if step.is_copied_context == Some(true) => {
                add_turn(passages, step, "context")
            }
            Source::Agent => {
                turn += 1;
                add_turn(passages, step, &format!("turn {turn}"));
            }
        }
    }
}
