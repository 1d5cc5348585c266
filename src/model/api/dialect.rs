//! The trait that each API implements, and the helpers that the implementations share.

use super::finish::Finish;
use crate::base::episode_outcome::Usage;
use crate::model::message::{Message, ToolCall, ToolResult};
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

/// The wire format of one API. An *item* is an entry in a request's history.
pub trait Dialect: Sync {
    /// Joins a stream's events into the equivalent non-streamed response.
    fn join_stream(&self, events: Vec<Value>) -> Result<Value, String>;
    /// Returns why the reply ended. The error says why the response has no complete reply.
    fn finish(&self, response: &Value) -> Result<Finish, String>;
    fn usage(&self, response: &Value) -> Usage;
    /// Returns the items that the response adds to the history.
    fn output(&self, response: &Value) -> Vec<Value>;
    fn read_item(&self, item: &Value) -> Vec<Message>;

    /// Returns the fields that the operator's settings add to any agent's request.
    fn settings(&self, options: RequestOptions<'_>) -> Value;
    /// Builds the first request's fields and items from OpenAI messages and function schemas.
    fn first_request(
        &self,
        options: RequestOptions<'_>,
        prompt: &[Value],
        tools: &[Value],
    ) -> (Value, Vec<Value>);
    /// Prepares `output` for the history, replacing its tool calls with `calls`.
    fn history_items(&self, output: Vec<Value>, calls: &[ToolCall]) -> Vec<Value>;
    fn tool_results(&self, results: &[ToolResult]) -> Vec<Value>;
    /// Asks the server to cache the request up to this item, if the API needs a marker for that.
    fn mark_for_caching(&self, _item: &mut Value) {}
}

pub fn mark_for_caching(block: &mut Value) {
    *field(block, "cache_control") = json!({"type": "ephemeral"});
}

/// Appends a streamed fragment to a string or array. Any other value is replaced.
pub fn append(field: &mut Value, fragment: &Value) {
    match (field, fragment) {
        (Value::String(text), Value::String(more)) => text.push_str(more),
        (Value::Array(list), Value::Array(more)) => list.extend(more.iter().cloned()),
        (_, Value::Null) => {}
        (field, _) => *field = fragment.clone(),
    }
}

/// Returns a field of `mapping`, first replacing `mapping` with an object if it is not one.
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
