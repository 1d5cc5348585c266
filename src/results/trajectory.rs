//! `trajectory.json`: an episode in Harbor's Agent Trajectory Interchange Format.

use super::record::EpisodeResult;
use super::text_actions::{self, TextActions};
use crate::base::episode_outcome::Usage;
use crate::base::files::write_atomic;
use crate::base::typed::Mapping;
use crate::model::{Api, Image, Message, Role, function_schema, trace, transcript};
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
pub enum StepSource {
    System,
    #[default]
    User,
    Agent,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    pub step_id: usize,
    pub source: StepSource,
    pub message: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reasoning_content: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observation: Option<Observation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<Value>,
    /// Marks an assistant message that was in the prompt, and that the model did not write.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub is_copied_context: Option<bool>,
    /// Only the trace stores images; see [`Trajectory::with_images`].
    #[serde(skip)]
    pub images: Vec<Image>,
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
    /// Empty if the result is not that of one call.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source_call_id: String,
    pub content: String,
    #[serde(skip)]
    pub images: Vec<Image>,
}

impl Step {
    /// Shows the actions in a reply's text as tool calls.
    fn set_actions(&mut self, actions: TextActions) {
        let call = |(index, (function_name, arguments)): (usize, (String, Value))| ToolUse {
            tool_call_id: format!("call_{}_{}", self.step_id, index + 1),
            function_name,
            arguments: serde_json::from_value(arguments).unwrap_or_default(),
            extra: None,
        };
        self.tool_calls = actions.calls.into_iter().enumerate().map(call).collect();
        let source_call_id = match &self.tool_calls[..] {
            [only] => only.tool_call_id.clone(),
            _ => String::new(),
        };
        let results =
            vec![ToolResult { source_call_id, content: actions.observation, images: Vec::new() }];
        self.observation = Some(Observation { results });
        self.message = actions.message;
    }

    fn is_answered(&self) -> bool {
        self.observation.as_ref().is_some_and(|it| it.results.len() >= self.tool_calls.len())
    }

    /// Assigns `call_id` to the first call that the model sent without an id. Returns whether there
    /// was one.
    fn assign_missing_id(&mut self, call_id: &str) -> bool {
        let Some(call) = self.tool_calls.iter_mut().find(|call| call.tool_call_id.is_empty())
        else {
            return false;
        };
        call.tool_call_id = call_id.into();
        true
    }
}

impl Trajectory {
    /// Reads the stored trajectory, or else builds one from the episode's trace.
    pub fn of(dir: &Path, result: &EpisodeResult) -> io::Result<Self> {
        match std::fs::read(dir.join(FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Self::build(dir, result, "unirun", &[])
            }
            stored => Ok(serde_json::from_slice(&stored?)?),
        }
    }

    /// Like [`Self::of`], but reads the trace again if the conversation had images.
    pub fn with_images(dir: &Path, result: &EpisodeResult) -> io::Result<Self> {
        let stored = Self::of(dir, result)?;
        if stored.extra["images"].is_null() || stored.image_count() > 0 {
            return Ok(stored);
        }
        let rebuilt = Self::build(dir, result, &stored.agent.name, &[]).ok();
        Ok(rebuilt.filter(|it| it.image_count() > 0).unwrap_or(stored))
    }

    fn image_count(&self) -> usize {
        let observations = self.steps.iter().flat_map(|step| &step.observation);
        let in_results = observations.flat_map(|it| &it.results).map(|result| result.images.len());
        self.steps.iter().map(|step| step.images.len()).chain(in_results).sum()
    }

    /// Writes `trajectory.json`. `prompt` holds OpenAI messages, used if the model never responded.
    pub fn write(
        dir: &Path,
        result: &EpisodeResult,
        agent: &str,
        prompt: &[Value],
    ) -> io::Result<()> {
        let trajectory = Self::build(dir, result, agent, prompt)?;
        write_atomic(&dir.join(FILE_NAME), &serde_json::to_vec(&trajectory)?)
    }

    fn build(
        dir: &Path,
        result: &EpisodeResult,
        agent: &str,
        prompt: &[Value],
    ) -> io::Result<Self> {
        let mut trajectory = Self::from_trace(dir, 0, agent, prompt, &result.agent_output)?;
        trajectory.session_id = result.id.session_id.clone();
        trajectory.final_metrics = final_metrics(result.usage, trajectory.steps.len());
        trajectory.extra = without_nulls(json!({
            "task_id": result.id.task_id,
            "reward": result.reward,
            "stop_reason": result.stop_reason,
            "error": result.error,
            "images": Some(trajectory.image_count()).filter(|count| *count > 0),
        }));
        Ok(trajectory)
    }

    /// Builds a trajectory from the trace in `dir`, before there is a result. Falls back to
    /// `prompt` and `output` if the model never responded. The first `skipped_turns` are left out,
    /// apart from the system prompt.
    pub fn from_trace(
        dir: &Path,
        skipped_turns: usize,
        agent: &str,
        prompt: &[Value],
        output: &str,
    ) -> io::Result<Self> {
        let mut turns = transcript::read(&dir.join(trace::FILE_NAME))?;
        let (model_name, tools) = match turns.first_mut() {
            Some(first) => (first.model.take(), std::mem::take(&mut first.tools)),
            None => (None, Vec::new()),
        };
        let mut steps = Steps::default();
        let skipped = turns.drain(..skipped_turns.min(turns.len()));
        let system = skipped.flat_map(|turn| turn.new_messages).find(|it| it.role == Role::System);
        if let Some(system) = system.filter(|_| !turns.is_empty()) {
            steps.push(system);
        }
        if turns.is_empty() {
            for message in prompt.iter().flat_map(|item| Api::Chat.read_item(item)) {
                steps.add_request_message(message);
            }
            let text = output.into();
            steps.push(Message { role: Role::Assistant, text, ..Message::default() });
        }
        let mut usage = Usage::default();
        let mut text_actions = text_actions::read(dir)?;
        let mut observation = None;
        for (number, turn) in (skipped_turns as u32 + 1..).zip(turns) {
            usage += turn.usage;
            for message in turn.new_messages {
                if observation.as_ref() != Some(&message.text) {
                    steps.add_request_message(message);
                }
            }
            let step = steps.push(turn.reply);
            let actions = text_actions.remove(&number);
            observation = actions.as_ref().map(|actions| actions.observation.clone());
            if let Some(actions) = actions {
                step.set_actions(actions);
            }
            step.metrics = Some(without_nulls(json!({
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
        let mut step = Step {
            step_id: self.0.len() + 1,
            message: message.text,
            images: message.images,
            ..Step::default()
        };
        match message.role {
            Role::System => step.source = StepSource::System,
            Role::User | Role::Tool => {}
            Role::Assistant => {
                step.source = StepSource::Agent;
                step.reasoning_content = message.reasoning;
                step.tool_calls = message.calls.into_iter().map(tool_use).collect();
            }
        }
        self.0.push_mut(step)
    }

    /// Adds a message from a request. A tool result goes into the step that made the call.
    fn add_request_message(&mut self, message: Message) {
        if message.role == Role::Tool {
            let id = &message.answers;
            for step in self.0.iter_mut().rev() {
                let has_call = step.tool_calls.iter().any(|call| call.tool_call_id == *id);
                if !has_call && !step.assign_missing_id(id) {
                    continue;
                }
                // An agent that repeats a request also repeats its tool results.
                if !step.is_answered() {
                    let result = ToolResult {
                        source_call_id: message.answers,
                        content: message.text,
                        images: message.images,
                    };
                    step.observation.get_or_insert_default().results.push(result);
                }
                return;
            }
        }
        let is_copied = message.role == Role::Assistant;
        self.push(message).is_copied_context = is_copied.then_some(true);
    }
}

fn final_metrics(usage: Usage, steps: usize) -> Value {
    without_nulls(json!({
        "total_prompt_tokens": usage.input_tokens,
        "total_completion_tokens": usage.output_tokens,
        "total_cached_tokens": usage.cached_tokens,
        "total_steps": steps,
    }))
}

fn without_nulls(mut fields: Value) -> Value {
    crate::base::merge::drop_nulls(&mut fields);
    fields
}

/// Converts a tool to the OpenAI format. Returns `None` for a nameless, server-side tool.
fn definition(tool: Value) -> Option<Value> {
    if tool["function"].is_object() {
        return Some(tool);
    }
    tool.get("name").map(|_| function_schema(&tool))
}
