//! Turns a trajectory into sections, with each tool call followed by its output.

use super::sections::{SectionKind, Sections};
use crate::base::typed::Mapping;
use crate::results::trajectory::{Step, StepSource, ToolResult, ToolUse};
use crate::results::{ARTIFACTS, EpisodeResult, Trajectory, step_dir};
use crate::{model, user};
use serde_json::Value;
use std::mem::take;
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

fn add_output(sections: &mut Sections, output: &ToolResult) {
    sections.add(SectionKind::Output, "output", &output.content);
    sections.add_images(&output.images);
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
            add_output(sections, &outputs.remove(at));
        }
    }
    for output in outputs {
        add_output(sections, &output);
    }
}

/// The simulated user of an episode, or of one step.
#[derive(Default)]
struct SimulatedUser {
    instructions: String,
    /// The replies that the transcript has yet to reach.
    replies_left: u64,
    last_reply: String,
}

impl SimulatedUser {
    fn read(artifacts: &Path, agent_info: &Mapping) -> Self {
        let Some(replies_left) = agent_info.get("user_turns").and_then(Value::as_u64) else {
            return Self::default();
        };
        let turns = model::transcript::read(&artifacts.join(user::TRACE_NAME)).unwrap_or_default();
        let instructions = turns.first().and_then(|turn| turn.new_messages.first());
        Self {
            instructions: instructions.map(|it| it.text.clone()).unwrap_or_default(),
            replies_left,
            last_reply: turns.last().map(|turn| turn.reply.text.clone()).unwrap_or_default(),
        }
    }
}

struct Transcript<'a> {
    sections: &'a mut Sections,
    messages: std::vec::IntoIter<Step>,
    turn: u32,
}

impl Transcript<'_> {
    /// Adds the messages up to the agent's turn `last_turn`.
    fn add_until(&mut self, last_turn: u32, mut user: SimulatedUser) {
        let sections = &mut *self.sections;
        sections.add(SectionKind::System, "simulated user: instructions", &user.instructions);
        let mut is_users_turn = false;
        while self.turn < last_turn
            && let Some(step) = self.messages.next()
        {
            match step.source {
                StepSource::System => sections.add(SectionKind::System, "system", &step.message),
                StepSource::User => {
                    let is_simulated = take(&mut is_users_turn) && user.replies_left > 0;
                    user.replies_left -= u64::from(is_simulated);
                    let title = if is_simulated { "simulated user" } else { "user" };
                    sections.add(SectionKind::User, title, &step.message);
                    sections.add_images(&step.images);
                }
                StepSource::Agent if step.is_copied_context == Some(true) => {
                    add_turn(sections, step, "context")
                }
                StepSource::Agent => {
                    self.turn += 1;
                    is_users_turn = step.tool_calls.is_empty();
                    add_turn(sections, step, &format!("turn {}", self.turn));
                }
            }
        }
        if user.replies_left > 0 {
            sections.add(SectionKind::User, "simulated user: last reply", &user.last_reply);
        }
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
    let messages = match Trajectory::with_images(dir, result) {
        Ok(trajectory) => trajectory.steps.into_iter(),
        Err(error) => return sections.add(SectionKind::Error, "unreadable", &error.to_string()),
    };
    let mut transcript = Transcript { sections, messages, turn: 0 };
    let artifacts = dir.join(ARTIFACTS);
    let mut last_turn = 0_u32;
    for (index, step) in result.steps.iter().enumerate() {
        transcript.sections.add_step(index, step);
        last_turn = last_turn.saturating_add(step.turns);
        let user = SimulatedUser::read(&artifacts.join(step_dir(index)), &step.agent_info);
        transcript.add_until(last_turn, user);
    }
    let user = result.steps.is_empty().then(|| SimulatedUser::read(&artifacts, &result.agent_info));
    transcript.add_until(u32::MAX, user.unwrap_or_default());
}
