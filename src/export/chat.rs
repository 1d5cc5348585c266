//! Writes an episode's conversations in the Chat Completions format, whichever API carried them.

use crate::model::transcript::{self, Thread};
use crate::model::{Api, Message, function_schema};
use serde::Serialize;
use serde_json::Value;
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
                messages: thread.messages.iter().map(Message::to_chat).collect(),
                tools: thread.tools.iter().filter_map(chat_tool).collect(),
            },
        };
        transcript.messages.push(thread.reply.to_chat());
        transcript
    }
}

/// Returns `None` for a tool that the server runs itself.
fn chat_tool(tool: &Value) -> Option<Value> {
    tool.get("parameters").or(tool.get("input_schema")).map(|_| function_schema(tool))
}
