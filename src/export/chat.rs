//! Writes an episode's conversations in the Chat Completions format, whichever API carried them.

use crate::model::transcript::{self, Thread};
use crate::model::{Api, Message, Role, ToolCall, function_schema};
use serde::Serialize;
use serde_json::{Value, json};
use std::io;
use std::path::Path;

#[derive(Serialize)]
pub struct ChatTranscript {
    messages: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Value>,
}

/// Returns one transcript for each conversation. The inner error says why there are none.
pub fn transcripts(trace: &Path) -> io::Result<Result<Vec<ChatTranscript>, String>> {
    let threads = transcript::threads(trace)?;
    Ok(threads.map(|threads| threads.into_iter().map(ChatTranscript::from).collect()))
}

impl From<Thread> for ChatTranscript {
    fn from(thread: Thread) -> Self {
        let mut transcript = match thread.api {
            Api::Chat => Self { messages: thread.items, tools: thread.tools },
            _ => Self {
                messages: thread.messages.iter().map(chat_message).collect(),
                tools: thread.tools.iter().filter_map(chat_tool).collect(),
            },
        };
        transcript.messages.push(chat_message(&thread.reply));
        transcript
    }
}

fn chat_call(call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": call.written});
    json!({"id": call.id, "type": "function", "function": function})
}

fn chat_message(message: &Message) -> Value {
    let role = match message.role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::Tool => "tool",
    };
    let mut chat = json!({"role": role, "content": message.text});
    if !message.reasoning.is_empty() {
        chat["reasoning_content"] = json!(message.reasoning);
    }
    if !message.calls.is_empty() {
        chat["tool_calls"] = message.calls.iter().map(chat_call).collect();
    }
    if message.role == Role::Tool {
        chat["tool_call_id"] = json!(message.answers);
    }
    chat
}

/// Returns `None` for a tool that the server runs itself.
fn chat_tool(tool: &Value) -> Option<Value> {
    tool.get("parameters").or(tool.get("input_schema")).map(|_| function_schema(tool))
}
