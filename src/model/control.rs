//! Control requests: neutral variants of a failed request, which show what caused the failure.

use super::api::Api;
use super::call::Call;
use super::image::Image;
use super::json;
use super::message::Role;
use super::session::ModelSession;
use serde_json::{Value, json};

/// Enough for a reasoning model to say one word.
const OUTPUT_CAP: u64 = 1024;
const MAX_TURNS: usize = 100;
const NEUTRAL_TEXT: &str = "OK";
/// At least one token, in two bytes.
const FILLER: &str = " 1";
/// Fields that the server has signed, and rejects once changed.
const SIGNED_FIELDS: [&str; 3] = ["reasoning_details", "thinking_blocks", "summary"];

/// A request's body, parsed.
pub struct ParsedRequest {
    api: Api,
    body: Value,
}

impl ParsedRequest {
    pub fn of(call: &Call) -> Self {
        let body = json::parse(&String::from_utf8_lossy(&call.body));
        Self { api: call.api, body: body.unwrap_or_default() }
    }

    /// The role of each item of the history.
    fn roles(&self) -> Vec<Option<Role>> {
        let items = super::message::items(&self.body[self.api.history_key()]);
        items.iter().map(|item| self.api.read_item(item).first().map(|it| it.role)).collect()
    }

    fn history(&mut self) -> Option<&mut Vec<Value>> {
        self.body.get_mut(self.api.history_key())?.as_array_mut()
    }

    pub fn turns(&self) -> usize {
        let mut roles = self.roles();
        roles.dedup();
        roles.into_iter().filter(|role| *role == Some(Role::Assistant)).count()
    }

    pub fn is_streamed(&self) -> bool {
        self.body["stream"] == true
    }

    /// Whether it asks the server to shorten the history.
    pub fn allows_truncation(&self) -> bool {
        self.body["truncation"] == "auto" || !self.body["context_management"].is_null()
    }

    /// Returns the request with neutral text in the model's last reply and in the tool results
    /// after it. `extra_bytes` of filler are added to the last of those texts.
    pub fn with_neutral_last_turn(mut self, extra_bytes: usize) -> Option<Call> {
        let roles = self.roles();
        let is_reply = |role: &Option<Role>| *role == Some(Role::Assistant);
        let last = roles.iter().rposition(is_reply)?;
        let first = roles[..last].iter().rposition(|role| !is_reply(role)).map_or(0, |it| it + 1);
        let mut filler = FILLER.repeat(extra_bytes / FILLER.len());
        for item in self.history()?[first..].iter_mut().rev() {
            neutralize(item, &mut filler);
        }
        Some(self.into_call())
    }

    /// Returns the request with a new oldest message of at least `tokens` tokens, which a
    /// truncating server drops.
    pub fn with_oldest_message(mut self, tokens: usize) -> Option<Call> {
        let index = self.roles().iter().position(|role| *role != Some(Role::System))?;
        self.history()?.insert(index, json!({"role": "user", "content": FILLER.repeat(tokens)}));
        Some(self.into_call())
    }

    fn into_call(self) -> Call {
        Call::new(self.api, self.body.to_string().into())
    }
}

fn neutralize(value: &mut Value, filler: &mut String) {
    if Image::from_part(value).is_some() {
        let kind = if value["type"] == "input_image" { "input_text" } else { "text" };
        *value = json!({"type": kind, "text": ""});
    }
    match value {
        Value::Array(items) => {
            for item in items {
                neutralize(item, filler);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                match key.as_str() {
                    "content" | "text" | "output" | "reasoning" | "reasoning_content"
                        if field.is_string() =>
                    {
                        *field = format!("{NEUTRAL_TEXT}{}", std::mem::take(filler)).into();
                    }
                    "arguments" => *field = "{}".into(),
                    "input" => *field = json!({}),
                    key if SIGNED_FIELDS.contains(&key) => {}
                    _ => neutralize(field, filler),
                }
            }
        }
        _ => {}
    }
}

/// Builds a conversation of `turns` neutral exchanges, with the operator's settings and nothing
/// that the agent chose.
pub fn minimal(session: &ModelSession<'_>, api: Api, turns: usize, is_streamed: bool) -> Call {
    let question = json!({"role": "user", "content": format!("Reply with {NEUTRAL_TEXT}.")});
    let exchange = [json!({"role": "assistant", "content": NEUTRAL_TEXT}), question.clone()];
    let exchanges = std::iter::repeat_n(exchange, turns.min(MAX_TURNS)).flatten();
    let mut body = session.request_fields(api);
    // A thinking budget would not fit the output cap.
    body.retain(|key, _| !matches!(key.as_str(), "thinking" | "stream_options"));
    body.insert("model".into(), session.endpoint.model.as_str().into());
    body.insert("stream".into(), (is_streamed && !session.config.token_ids).into());
    body.insert(session.cap_field(api).into(), OUTPUT_CAP.into());
    body.insert(api.history_key().into(), std::iter::once(question).chain(exchanges).collect());
    Call::new(api, Value::from(body).to_string().into())
}
