//! The `agent.model` block, less the endpoint, which is never part of a task.

use crate::base::typed::{AtLeast, Count, Seconds};
use serde::Deserialize;
use serde_json::Number;

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<Number>,
    pub max_tokens_per_turn: Option<Count>,
    /// Caps the context: the last reply's prompt and completion together.
    pub max_total_tokens: Option<Count>,
    pub max_tokens_field: MaxTokensField,
    pub request_timeout: Option<Seconds>,
    pub max_retries: Option<AtLeast<0>>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaxTokensField {
    #[default]
    MaxCompletionTokens,
    MaxTokens,
}

impl ModelConfig {
    /// The keys that a dataset row may set.
    pub const ROW_KEYS: &[&str] =
        &["temperature", "top_p", "top_k", "max_tokens_per_turn", "max_total_tokens"];
    /// The keys that name the endpoint.
    pub const ENDPOINT_KEYS: [&str; 3] = ["base_url", "api_key", "model_name"];
}
