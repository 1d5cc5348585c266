//! Turns a trajectory into sections, with each tool call followed by its output.

use super::sections::{SectionKind, Sections};
use crate::results::trajectory::{Step, StepSource, ToolUse};
use crate::results::{EpisodeResult, Trajectory};
use serde_json::Value;
use std::path::Path;

/// Formats a call's arguments. Strings are not quoted, and a single one is shown without its name.
fn arguments(call: &ToolUse) -> String {
    let raw = call.extra.as_ref().and_then(|extra| extra["raw_arguments"].as_str());
    let format_argument = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text) if call.arguments.len() == 1 => text.into(),
        Some(text) if text.contains('\n') => format!("{name}:\n{}", text.trim_end_matches('\n')),
        Some(text) => format!("{name}: {text}"),
        None => format!("{name}: {value}"),
    };
    raw.map_or_else(
        || call.arguments.iter().map(format_argument).collect::<Vec<_>>().join("\n"),
        String::from,
    )
}

/// `speaker` names the turn in the titles.
fn add_turn(sections: &mut Sections, step: Step, speaker: &str) {
    sections.add(SectionKind::Reasoning, &format!("{speaker}: reasoning"), &step.reasoning_content);
    sections.add(SectionKind::Agent, speaker, &step.message);
    let mut outputs = step.observation.unwrap_or_default().results;
    for call in &step.tool_calls {
        sections.add(
            SectionKind::Call,
            &format!("{speaker}: {}", call.function_name),
            &arguments(call),
        );
        if let Some(at) = outputs.iter().position(|it| it.source_call_id == call.tool_call_id) {
            sections.add(SectionKind::Output, "output", &outputs.remove(at).content);
        }
    }
    for output in outputs {
        sections.add(SectionKind::Output, "output", &output.content);
    }
}

pub fn add(sections: &mut Sections, dir: &Path, result: &EpisodeResult) {
    if !dir.exists() {
        sections.add(
            SectionKind::Error,
            "not kept",
            "The episode's directory is missing; only its result remains.",
        );
    }
    let steps = match Trajectory::of(dir, result) {
        Ok(trajectory) => trajectory.steps,
        Err(error) => return sections.add(SectionKind::Error, "unreadable", &error.to_string()),
    };
    let mut turn = 0;
    for step in steps {
        match step.source {
            StepSource::System => sections.add(SectionKind::System, "system", &step.message),
            StepSource::User => sections.add(SectionKind::User, "user", &step.message),
            StepSource::Agent if step.is_copied_context == Some(true) => {
                add_turn(sections, step, "context")
            }
            StepSource::Agent => {
                turn += 1;
                add_turn(sections, step, &format!("turn {turn}"));
            }
        }
    }
}
