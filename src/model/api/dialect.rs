//! The trait that each API implements, and the helpers that the implementations share.

use super::finish::Finish;
use crate::base::outcome::Usage;
use crate::model::message::{Message, ToolCall};
use serde_json::{Value, json};

/// The model settings that each API expresses in its own way.
#[derive(Clone, Copy)]
pub struct RequestOptions<'a> {
    pub reasoning_effort: Option<&'a str>,
    pub prompt_caching: Option<bool>,
    pub token_ids: bool,
}

impl RequestOptions<'_> {
    pub fn uses_cache(self) -> bool {
        self.prompt_caching != Some(false)
    }

    /// Routes the episodes of one task to one cache. It is opt-in, because strict servers reject it.
    pub fn cache_key(self, prompt: &[Value]) -> Option<String> {
        let digest = || crate::base::digest(Value::from(prompt).to_string());
        (self.prompt_caching == Some(true)).then(digest)
    }
}

/// An *item* is an entry of a request's list of messages.
pub trait Dialect: Sync {
    /// A stream's events as the response that would have come unstreamed.
    fn join_stream(&self, events: Vec<Value>) -> Result<Value, String>;
    /// Why the reply ended. The error says why the response holds no whole reply.
    fn finish(&self, response: &Value) -> Result<Finish, String>;
    fn usage(&self, response: &Value) -> Usage;
    /// The response's part of the history.
    fn output(&self, response: &Value) -> Vec<Value>;
    fn read_item(&self, item: &Value) -> Vec<Message>;

    /// The fields that the operator's settings add to any agent's request.
    fn settings(&self, options: RequestOptions<'_>) -> Value;
    /// The first request's other fields and its items, from OpenAI messages and function schemas.
    fn first_request(
        &self,
        options: RequestOptions<'_>,
        prompt: &[Value],
        tools: &[Value],
    ) -> (Value, Vec<Value>);
    /// The items of `output`, with `calls` in place of the calls that they hold.
    fn history_items(&self, output: Vec<Value>, calls: &[ToolCall]) -> Vec<Value>;
    fn tool_results(&self, results: Vec<(ToolCall, String)>) -> Vec<Value>;
    /// Asks the server to cache all up to the end of this item, if it has to be asked.
    fn mark_for_caching(&self, _item: &mut Value) {}
}

pub fn mark_for_caching(block: &mut Value) {
    *field(block, "cache_control") = json!({"type": "ephemeral"});
}

/// Adds a fragment of text to a field.
pub fn append(field: &mut Value, fragment: &Value) {
    match (field, fragment) {
        (Value::String(text), Value::String(more)) => text.push_str(more),
        (Value::Array(list), Value::Array(more)) => list.extend(more.iter().cloned()),
        (_, Value::Null) => {}
        (field, _) => *field = fragment.clone(),
    }
}

/// A mapping's field, whatever was sent in place of the mapping.
pub fn field<'a>(mapping: &'a mut Value, key: &str) -> &'a mut Value {
    if !mapping.is_object() {
        *mapping = json!({});
    }
    &mut mapping[key]
}

pub fn fields(mapping: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let all = mapping.as_object().into_iter().flatten();
    all.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.as_str(), value))
}
