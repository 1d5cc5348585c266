//! What a conversation holds, whichever API carried it.

use crate::base::typed::Mapping;
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Role {
    System,
    #[default]
    User,
    Assistant,
    Tool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Message {
    pub role: Role,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    /// The id of the call that a tool's message answers.
    pub answers: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// The arguments as the model wrote them, which may not be JSON.
    pub written: String,
}

impl Role {
    pub(super) fn of(name: &Value) -> Self {
        match name.as_str() {
            Some("system" | "developer") => Self::System,
            Some("assistant") => Self::Assistant,
            Some("tool") => Self::Tool,
            _ => Self::User,
        }
    }
}

impl Message {
    pub(super) fn of(role: Role, content: &Value) -> Self {
        Self { role, text: content_text(content), ..Self::default() }
    }

    pub(super) fn tool_result_for(call_id: &Value, content: &Value) -> Self {
        Self { answers: content_text(call_id), ..Self::of(Role::Tool, content) }
    }

    /// The parts of one reply, as one message.
    pub(super) fn reply(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut reply = Self { role: Role::Assistant, ..Self::default() };
        parts.into_iter().for_each(|part| reply.append_part(part));
        reply
    }

    /// Adds the next part of the same reply.
    pub fn append_part(&mut self, part: Self) {
        self.text += &part.text;
        self.reasoning += &part.reasoning;
        self.calls.extend(part.calls);
    }
}

impl ToolCall {
    /// Creates a call with an empty id, for an agent that runs a tool without the model.
    pub fn new(name: &str, arguments: Value) -> Self {
        Self { id: String::new(), name: name.into(), written: arguments.to_string() }
    }
    pub(super) fn from_json(id: &Value, name: &Value, arguments: &Value) -> Self {
        let written = match arguments {
            Value::Null => "{}".into(),
            Value::String(text) if text.trim().is_empty() => "{}".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Self { id: content_text(id), name: content_text(name), written }
    }

    /// Or what is wrong with them.
    pub fn arguments(&self) -> Result<Mapping, String> {
        match serde_json::from_str(&self.written) {
            Ok(Value::Object(arguments)) => Ok(arguments),
            Ok(_) => Err("the arguments are not a JSON object".into()),
            Err(error) => Err(format!("the arguments are not valid JSON ({error})")),
        }
    }

    /// Servers refuse a history that holds a malformed call, so the history gets this stand-in.
    pub(super) fn sanitized(&self) -> Self {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let is_name = (1..=64).contains(&self.name.len()) && self.name.bytes().all(is_allowed);
        Self {
            id: self.id.clone(),
            name: if is_name { &self.name } else { "invalid_name" }.into(),
            written: if self.arguments().is_ok() { &self.written } else { "{}" }.into(),
        }
    }
}

/// The text of a message's content, which is a string or a list of parts.
pub fn content_text(content: &Value) -> String {
    match content {
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => content.as_str().unwrap_or_default().into(),
    }
}

/// A tool of the Responses or Messages API in the form of Chat Completions.
pub fn function_schema(tool: &Value) -> Value {
    let parameters = tool.get("parameters").or(tool.get("input_schema"));
    let function =
        json!({"name": tool["name"], "description": tool["description"], "parameters": parameters});
    json!({"type": "function", "function": function})
}

/// The items of a list; anything else has none.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
