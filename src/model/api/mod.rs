//! The three APIs that models are served over. Each has a file with all that is its own.

mod chat;
mod finish;
mod messages;
mod responses;

pub(super) use chat::{as_events, stream_settings};
pub(super) use finish::Finish;

use super::config::ModelConfig;
use super::message::{Message, ToolCall};
use super::text_call::has_call_markup;
use super::{events, json};
use crate::base::outcome::Usage;
use crate::base::text;
use crate::base::typed::Mapping;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    #[default]
    #[serde(alias = "chat_completions")]
    Chat,
    Responses,
    #[serde(alias = "anthropic")]
    Messages,
}

/// An *item* is an entry of a request's list of messages.
pub(super) trait Dialect: Sync {
    /// A stream's events as the response that would have come unstreamed.
    fn join(&self, events: Vec<Value>) -> Result<Value, String>;
    /// Why the reply ended. The error says why the response holds no whole reply.
    fn finish(&self, response: &Value) -> Result<Finish, String>;
    fn usage(&self, response: &Value) -> Usage;
    /// The response's part of the history.
    fn output(&self, response: &Value) -> Vec<Value>;
    fn read_item(&self, item: &Value) -> Vec<Message>;

    /// The fields that the operator's settings add to any agent's request.
    fn settings(&self, config: &ModelConfig) -> Value;
    /// The first request's other fields and its items, from OpenAI messages and function schemas.
    fn open(&self, config: &ModelConfig, prompt: &[Value], tools: &[Value]) -> (Value, Vec<Value>);
    /// The items of `output`, with `calls` in place of the calls that they hold.
    fn echo(&self, output: Vec<Value>, calls: &[ToolCall]) -> Vec<Value>;
    fn answers(&self, answers: Vec<(ToolCall, String)>) -> Vec<Value>;
    /// Asks the server to cache all up to the end of this item, if it has to be asked.
    fn mark_for_caching(&self, _item: &mut Value) {}
}

impl Api {
    pub(super) fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Messages => &messages::Messages,
        }
    }

    /// Below the base URL.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    /// The API that a call to this path is a turn of. The path may have a query.
    pub fn of_path(path: &str) -> Option<Self> {
        match without_query(path) {
            "responses/compact" => Some(Self::Responses),
            path => [Self::Chat, Self::Responses, Self::Messages]
                .into_iter()
                .find(|it| it.path() == path),
        }
    }

    /// The request's field that holds the conversation.
    pub fn history_key(self) -> &'static str {
        if self == Self::Responses { "input" } else { "messages" }
    }

    /// Reads the body of a successful response. A stream is joined into its unstreamed form. The
    /// error says why it holds no whole reply.
    pub fn read(self, body: &[u8]) -> Result<Value, String> {
        let response = match events::is_stream(body) {
            true => {
                let all: Vec<_> = events::all_data(body).collect();
                if all.iter().any(|data| events::failure(data).is_some()) {
                    return Err("the stream ended in an error".into());
                }
                self.dialect().join(all)?
            }
            false => json::parse(&String::from_utf8_lossy(body)).ok_or("not JSON")?,
        };
        self.check(&response).map(|()| response)
    }

    /// Some servers report an aborted reply as a whole one, and only its content shows it.
    fn check(self, response: &Value) -> Result<(), String> {
        match self.dialect().finish(response)? {
            Finish::ToolCalls => {
                let reply = self.reply(response);
                if reply.calls.is_empty() && !has_call_markup(&reply.text) {
                    return Err("it ended for a tool call, and has none".into());
                }
            }
            // A model that says nothing still samples its end token.
            Finish::Complete if self.usage(response).output_tokens == Some(0) => {
                let reply = self.reply(response);
                if reply.calls.is_empty() && reply.text.is_empty() {
                    return Err("no token was generated".into());
                }
            }
            _ => {}
        }
        Ok(())
    }

    pub fn usage(self, response: &Value) -> Usage {
        self.dialect().usage(response)
    }

    pub fn reply(self, response: &Value) -> Message {
        let dialect = self.dialect();
        Message::reply(dialect.output(response).iter().flat_map(|item| dialect.read_item(item)))
    }

    /// What an entry of a request's conversation says.
    pub fn read_item(self, item: &Value) -> Vec<Message> {
        self.dialect().read_item(item)
    }

    /// The sampling fields and `extra_body` of any agent's request.
    pub(super) fn settings(self, config: &ModelConfig) -> Mapping {
        // Parquet stores 40 as 40.0, which strict servers refuse.
        let top_k = config.top_k.as_ref().and_then(|it| it.as_f64()).map(|count| count as i64);
        let sampling =
            json!({"temperature": config.temperature, "top_p": config.top_p, "top_k": top_k});
        let mut settings = Mapping::new();
        for layer in [sampling, self.dialect().settings(config), config.extra_body.0.clone().into()]
        {
            if let Value::Object(layer) = layer {
                crate::base::merge::merge(&mut settings, layer);
            }
        }
        settings
    }

    /// An error as this API's clients expect it.
    pub(super) fn error_body(self, message: &str) -> Value {
        let error = json!({"type": "invalid_request_error", "message": message});
        match self {
            Self::Messages => json!({"type": "error", "error": error}),
            _ => json!({"error": error}),
        }
    }
}

pub(super) fn without_query(path: &str) -> &str {
    path.split('?').next().unwrap_or(path)
}

/// The error is for a reason that is the server's doing.
fn finish_for(reason: &str) -> Result<Finish, String> {
    match Finish::of(reason) {
        Finish::Interrupted => Err(format!("finish reason `{}`", text::excerpt(reason, 100))),
        finish => Ok(finish),
    }
}

fn mark_for_caching(block: &mut Value) {
    *field(block, "cache_control") = json!({"type": "ephemeral"});
}

/// Adds a fragment of text to a field.
fn append(field: &mut Value, fragment: &Value) {
    match (field, fragment) {
        (Value::String(text), Value::String(more)) => text.push_str(more),
        (Value::Array(list), Value::Array(more)) => list.extend(more.iter().cloned()),
        (_, Value::Null) => {}
        (field, _) => *field = fragment.clone(),
    }
}

/// A mapping's field, whatever was sent in place of the mapping.
fn field<'a>(mapping: &'a mut Value, key: &str) -> &'a mut Value {
    if !mapping.is_object() {
        *mapping = json!({});
    }
    &mut mapping[key]
}

fn fields(mapping: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = mapping.as_object().into_iter().flatten();
    all.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.as_str(), value))
}

#[cfg(test)]
mod tests;
