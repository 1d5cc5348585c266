//! `trajectory.json`: an episode in Harbor's Agent Trajectory Interchange Format.

use super::record::EpisodeResult;
use crate::base::files::write_atomic;
use crate::base::outcome::Usage;
use crate::base::typed::Mapping;
use crate::model::{Api, Message, Role, function_schema, trace, transcript};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::io;
use std::path::Path;

const FILE_NAME: &str = "trajectory.json";

#[derive(Debug, Serialize, Deserialize)]
pub struct Trajectory {
    pub schema_version: String,
    pub session_id: String,
    pub agent: Actor,
    pub steps: Vec<Step>,
    pub final_metrics: Value,
    pub extra: Value,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Actor {
    pub name: String,
    pub version: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model_name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_definitions: Vec<Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    System,
    #[default]
    User,
    Agent,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub step_id: usize,
    pub source: Source,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observation: Option<Observation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Value>,
    /// An assistant's message that the model was shown, and did not write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_copied_context: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolUse {
    pub tool_call_id: String,
    pub function_name: String,
    pub arguments: Mapping,
    /// Holds `raw_arguments` if the model wrote no JSON object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extra: Option<Value>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub results: Vec<ToolResult>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ToolResult {
    pub source_call_id: String,
    pub content: String,
}

impl Step {
    fn is_answered(&self) -> bool {
        self.observation.as_ref().is_some_and(|it| it.results.len() >= self.tool_calls.len())
    }

    /// Gives a call that came with no id the one that the agent made up for it.
    fn adopt(&mut self, call_id: &str) -> bool {
        let unnamed = self.tool_calls.iter_mut().find(|call| call.tool_call_id.is_empty());
        unnamed.map(|call| call.tool_call_id = call_id.into()).is_some()
    }
}

impl Trajectory {
    /// The stored one, or else what the episode's trace tells.
    pub fn of(dir: &Path, result: &EpisodeResult) -> io::Result<Self> {
        match std::fs::read(dir.join(FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Self::make(dir, result, "unirun", &[])
            }
            stored => Ok(serde_json::from_slice(&stored?)?),
        }
    }

    /// `prompt` is OpenAI messages, for an episode whose model never answered.
    pub fn write(
        dir: &Path,
        result: &EpisodeResult,
        agent: &str,
        prompt: &[Value],
    ) -> io::Result<()> {
        let trajectory = Self::make(dir, result, agent, prompt)?;
        write_atomic(&dir.join(FILE_NAME), &serde_json::to_vec(&trajectory)?)
    }

    fn make(dir: &Path, result: &EpisodeResult, agent: &str, prompt: &[Value]) -> io::Result<Self> {
        let mut trajectory = Self::from_trace(dir, agent, prompt, &result.agent_output)?;
        trajectory.session_id = result.id.session_id.clone();
        trajectory.final_metrics = final_metrics(result.usage, trajectory.steps.len());
        trajectory.extra = known(json!({
            "task_id": result.id.task_id,
            "reward": result.reward,
            "stop_reason": result.stop_reason,
            "error": result.error,
        }));
        Ok(trajectory)
    }

    /// The conversation in a directory's trace, before there is a result. `prompt` and `output`
    /// stand in for it if the model never answered.
    pub fn from_trace(dir: &Path, agent: &str, prompt: &[Value], output: &str) -> io::Result<Self> {
        let mut turns = transcript::read(&dir.join(trace::FILE_NAME))?;
        let (model_name, tools) = turns
            .first_mut()
            .map(|it| (it.model.take(), std::mem::take(&mut it.tools)))
            .unwrap_or_default();
        let mut steps = Steps::default();
        if turns.is_empty() {
            prompt.iter().flat_map(|it| Api::Chat.read_item(it)).for_each(|it| steps.shown(it));
            let text = output.into();
            steps.push(Message { role: Role::Assistant, text, ..Message::default() });
        }
        let mut usage = Usage::default();
        for turn in turns {
            usage += turn.usage;
            turn.news.into_iter().for_each(|message| steps.shown(message));
            steps.push(turn.reply).metrics = Some(known(json!({
                "prompt_tokens": turn.usage.input_tokens,
                "completion_tokens": turn.usage.output_tokens,
                "cached_tokens": turn.usage.cached_tokens,
                "extra": {"seconds": turn.seconds},
            })));
        }
        Ok(Self {
            schema_version: "ATIF-v1.8".into(),
            session_id: uuid::Uuid::new_v4().to_string(),
            agent: Actor {
                name: agent.into(),
                version: env!("CARGO_PKG_VERSION").into(),
                model_name,
                tool_definitions: tools.into_iter().filter_map(definition).collect(),
            },
            final_metrics: final_metrics(usage, steps.0.len()),
            extra: json!({}),
            steps: steps.0,
        })
    }
}

#[derive(Default)]
struct Steps(Vec<Step>);

impl Steps {
    fn push(&mut self, message: Message) -> &mut Step {
        let tool_use = |call: crate::model::ToolCall| {
            let arguments = call.arguments();
            ToolUse {
                extra: arguments.is_err().then(|| json!({"raw_arguments": call.written})),
                arguments: arguments.unwrap_or_default(),
                tool_call_id: call.id,
                function_name: call.name,
            }
        };
        let mut step = Step { step_id: self.0.len() + 1, message: message.text, ..Step::default() };
        match message.role {
            Role::System => step.source = Source::System,
            Role::User | Role::Tool => {}
            Role::Assistant => {
                step.source = Source::Agent;
                step.reasoning_content = message.reasoning;
                step.tool_calls = message.calls.into_iter().map(tool_use).collect();
            }
        }
        self.0.push_mut(step)
    }

    /// Adds a message of a request. A tool's goes into the step that called it.
    fn shown(&mut self, message: Message) {
        let id = &message.answers;
        let has_call = |step: &mut Step| {
            step.tool_calls.iter().any(|call| call.tool_call_id == *id) || step.adopt(id)
        };
        let mut steps = self.0.iter_mut().rev().take_while(|_| message.role == Role::Tool);
        match steps.find_map(|step| has_call(step).then_some(step)) {
            // An agent that asks twice shows the same answers twice.
            Some(step) if step.is_answered() => {}
            Some(step) => {
                let result = ToolResult { source_call_id: message.answers, content: message.text };
                step.observation.get_or_insert_default().results.push(result);
            }
            None => {
                let is_copied = message.role == Role::Assistant;
                self.push(message).is_copied_context = is_copied.then_some(true);
            }
        }
    }
}

fn final_metrics(usage: Usage, steps: usize) -> Value {
    known(json!({
        "total_prompt_tokens": usage.input_tokens,
        "total_completion_tokens": usage.output_tokens,
        "total_cached_tokens": usage.cached_tokens,
        "total_steps": steps,
    }))
}

fn known(mut fields: Value) -> Value {
    crate::base::merge::drop_nulls(&mut fields);
    fields
}

/// `None` for a tool with no name, which the server runs itself.
fn definition(tool: Value) -> Option<Value> {
    match tool["function"].is_object() {
        true => Some(tool),
        false => tool.get("name").map(|_| function_schema(&tool)),
    }
}
