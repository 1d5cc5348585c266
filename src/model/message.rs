//! Messages and tool calls, independent of the API.

use super::image::{Image, chat_content};
use crate::base::typed::Mapping;
use serde_json::{Value, json};

/// The author of a message.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub enum Role {
    /// System or developer instructions.
    System,
    /// The user.
    #[default]
    User,
    /// The model.
    Assistant,
    /// A tool, returning the result of a call.
    Tool,
}

/// One message of a conversation.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Message {
    /// The author.
    pub role: Role,
    /// The text parts of the content, joined.
    pub text: String,
    /// The reasoning that the server returned separately from the text.
    pub reasoning: String,
    /// The tool calls, in order.
    pub calls: Vec<ToolCall>,
    /// For a tool result, the id of its call.
    pub(crate) answers: String,
    pub(crate) images: Vec<Image>,
}

/// The result of a call, for the next request.
#[derive(Clone)]
pub struct ToolResult {
    pub call: ToolCall,
    pub text: String,
    pub images: Vec<Image>,
}

impl ToolResult {
    pub(super) fn image_bytes(&self) -> usize {
        self.images.iter().map(|image| image.url().len()).sum()
    }

    /// Removes any images, and tells the model why.
    pub(super) fn drop_images(&mut self, reason: &str) {
        if !std::mem::take(&mut self.images).is_empty() {
            self.text += &format!("\n[The image is not shown: {reason}.]");
        }
    }

    /// A user message with the images of all results, in the Chat Completions format. Most servers
    /// refuse an image in a tool message.
    pub(super) fn image_message(results: &[Self]) -> Option<Value> {
        let images: Vec<_> = results.iter().flat_map(|result| result.images.clone()).collect();
        let text = "The tool results above come with these images, in order.";
        (!images.is_empty())
            .then(|| json!({"role": "user", "content": chat_content(text, &images)}))
    }
}

/// A call of a tool.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ToolCall {
    /// The id that links the call to its result.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// The arguments as the model wrote them, which may not be valid JSON.
    pub(crate) written: String,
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
        let images = items(content).iter().filter_map(Image::from_part).collect();
        Self { role, text: content_text(content), images, ..Self::default() }
    }

    pub(super) fn tool_result_for(call_id: &Value, content: &Value) -> Self {
        Self { answers: content_text(call_id), ..Self::of(Role::Tool, content) }
    }

    /// Joins the parts of one reply into one message.
    pub(super) fn reply(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut reply = Self { role: Role::Assistant, ..Self::default() };
        for part in parts {
            reply.append_part(part);
        }
        reply
    }

    /// The message in the Chat Completions format.
    pub(crate) fn to_chat(&self) -> Value {
        let role = match self.role {
            Role::System => "system",
            Role::User => "user",
            Role::Assistant => "assistant",
            Role::Tool => "tool",
        };
        let mut chat = json!({"role": role, "content": chat_content(&self.text, &self.images)});
        if !self.reasoning.is_empty() {
            chat["reasoning_content"] = json!(self.reasoning);
        }
        if !self.calls.is_empty() {
            chat["tool_calls"] = self.calls.iter().map(ToolCall::to_chat).collect();
        }
        if self.role == Role::Tool {
            chat["tool_call_id"] = json!(self.answers);
        }
        chat
    }

    /// Adds the next part of the same reply.
    pub(super) fn append_part(&mut self, part: Self) {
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

    pub(crate) fn from_json(id: &Value, name: &Value, arguments: &Value) -> Self {
        let written = match arguments {
            Value::Null => "{}".into(),
            Value::String(text) if text.trim().is_empty() => "{}".into(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        Self { id: content_text(id), name: content_text(name), written }
    }

    fn to_chat(&self) -> Value {
        let function = json!({"name": self.name, "arguments": self.written});
        json!({"id": self.id, "type": "function", "function": function})
    }

    /// Parses the arguments. The error is a message for the model.
    pub fn arguments(&self) -> Result<Mapping, String> {
        match serde_json::from_str(&self.written) {
            Ok(Value::Object(arguments)) => Ok(arguments),
            Ok(_) => Err("the arguments are not a JSON object".into()),
            Err(error) => Err(format!("the arguments are not valid JSON ({error})")),
        }
    }

    /// Replaces an invalid name or invalid arguments, because servers reject them in a history.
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

/// The texts of Chat Completions messages, as paragraphs.
pub fn prompt_text<'a>(messages: impl IntoIterator<Item = &'a Value>) -> String {
    let texts = messages.into_iter().map(|message| content_text(&message["content"]));
    texts.collect::<Vec<_>>().join("\n\n")
}

/// Converts a tool of the Responses or Messages API to the Chat Completions format.
pub fn function_schema(tool: &Value) -> Value {
    let parameters = tool.get("parameters").or(tool.get("input_schema"));
    let function =
        json!({"name": tool["name"], "description": tool["description"], "parameters": parameters});
    json!({"type": "function", "function": function})
}

/// Returns the items of an array, or none for any other value.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
