//! The three APIs that models are served over. Each has a file with all that is its own.

mod chat;
mod dialect;
mod finish;
mod messages;
mod responses;

pub(super) use chat::{as_events, stream_settings};
pub(super) use dialect::RequestOptions;
pub(super) use finish::Finish;

use super::message::Message;
use super::text_call::has_call_markup;
use super::{json, sse};
use crate::base::outcome::Usage;
use dialect::Dialect;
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
        let response = match sse::is_stream(body) {
            true => {
                let all: Vec<_> = sse::all_data(body).collect();
                if all.iter().any(|data| sse::failure(data).is_some()) {
                    return Err("the stream ended in an error".into());
                }
                self.dialect().join_stream(all)?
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

#[cfg(test)]
mod tests;
