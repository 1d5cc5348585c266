//! The three model APIs. Each has its own file, which implements `Dialect`.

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
use crate::base::episode_outcome::Usage;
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

    /// The path below the base URL.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    /// Returns the API of a path, if a call to it counts as a turn. The path may have a query.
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

    /// Parses the body of a successful response, joining a stream into its non-streamed form. The
    /// error says why the body has no complete reply.
    pub fn read(self, body: &[u8]) -> Result<Value, String> {
        let response = if sse::is_stream(body) {
            let events: Vec<_> = sse::all_data(body).collect();
            if events.iter().any(|data| sse::failure(data).is_some()) {
                return Err("the stream ended in an error".into());
            }
            self.dialect().join_stream(events)?
        } else {
            json::parse(&String::from_utf8_lossy(body)).ok_or("not JSON")?
        };
        self.check_complete(&response)?;
        Ok(response)
    }

    /// Checks the content too, because some servers report an aborted reply as complete.
    fn check_complete(self, response: &Value) -> Result<(), String> {
        match self.dialect().finish(response)? {
            Finish::ToolCalls => {
                let reply = self.reply(response);
                if reply.calls.is_empty() && !has_call_markup(&reply.text) {
                    return Err("the finish reason is a tool call, but the reply has none".into());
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

    /// Parses one item of a request's history.
    pub fn read_item(self, item: &Value) -> Vec<Message> {
        self.dialect().read_item(item)
    }

    /// Formats an error as this API's clients expect.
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
