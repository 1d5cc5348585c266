//! An episode's conversations in the Chat Completions format, whichever API carried them.

use crate::model::tokens::{self, Call};
use crate::model::{Api, Message, Role, ToolCall, content_text, function_schema};
use serde::Serialize;
use serde_json::{Value, json};
use std::io;
use std::path::Path;

/// A conversation's last request, and the reply to it.
#[derive(Serialize)]
pub struct Transcript {
    messages: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Value>,
    /// What the request said, without the marks for caching that move from call to call.
    #[serde(skip)]
    said: Vec<Message>,
}

/// Several, if the agent rewrote its history or ran subagents. The inner error says why there are none.
pub fn all(trace: &Path) -> io::Result<Result<Vec<Transcript>, String>> {
    let mut transcripts = Vec::<Transcript>::new();
    for call in tokens::calls(trace)? {
        let call = call?;
        if !call.request["previous_response_id"].is_null() {
            return Ok(Err("the server held its history (`previous_response_id`)".into()));
        }
        let latest = Transcript::of(&call);
        let earlier = transcripts.iter_mut().filter(|earlier| earlier.leads_to(&latest));
        match earlier.max_by_key(|earlier| earlier.said.len()) {
            Some(earlier) => *earlier = latest,
            None => transcripts.push(latest),
        }
    }
    Ok(Ok(transcripts))
}

impl Transcript {
    fn of(call: &Call) -> Self {
        let Call { api, request, response } = call;
        let list = |value: &Value| match value {
            Value::Array(items) => items.clone(),
            Value::Null => Vec::new(),
            one => vec![one.clone()],
        };
        let (items, tools) = (list(&request[api.history_key()]), list(&request["tools"]));
        let system = content_text(&request["system"]) + &content_text(&request["instructions"]);
        let system = Message { role: Role::System, text: system, ..Message::default() };
        let mut said = Vec::from_iter(Some(system).filter(|it| !it.text.is_empty()));
        for part in items.iter().flat_map(|item| api.read_item(item)) {
            match said.last_mut() {
                // The Responses API has an item for each part of a reply.
                Some(reply) if [reply.role, part.role] == [Role::Assistant; 2] => {
                    reply.absorb(part)
                }
                _ => said.push(part),
            }
        }
        let (mut messages, tools) = match api {
            Api::Chat => (items, tools),
            _ => (
                said.iter().map(chat_message).collect(),
                tools.iter().flat_map(chat_tool).collect(),
            ),
        };
        messages.push(chat_message(&api.reply(response)));
        Self { messages, tools, said }
    }

    fn leads_to(&self, later: &Self) -> bool {
        let next = later.said.strip_prefix(&*self.said).and_then(<[_]>::first);
        next.is_some_and(|message| message.role == Role::Assistant)
    }
}

fn chat_message(message: &Message) -> Value {
    let role = match message.role {
        Role::System => "system",
        Role::User => "user",
        Role::Assistant => "assistant",
        Role::Tool => "tool",
    };
    let call = |ToolCall { id, name, written }: &ToolCall| json!({"id": id, "type": "function", "function": {"name": name, "arguments": written}});
    let mut written = json!({"role": role, "content": message.text});
    if !message.reasoning.is_empty() {
        written["reasoning_content"] = json!(message.reasoning);
    }
    if !message.calls.is_empty() {
        written["tool_calls"] = message.calls.iter().map(call).collect();
    }
    if message.role == Role::Tool {
        written["tool_call_id"] = json!(message.answers);
    }
    written
}

/// `None` for one that the server runs itself.
fn chat_tool(tool: &Value) -> Option<Value> {
    tool.get("parameters").or(tool.get("input_schema")).map(|_| function_schema(tool))
}
