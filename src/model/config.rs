//! The `agent.model` block, without the endpoint, which is never part of a task.

use super::api::{Api, RequestOptions};
use super::price::Price;
use super::retry::DEFAULT_RETRIES;
use crate::base::merge::merge;
use crate::base::typed::{AtLeast, Count, Mapping, Seconds};
use serde::Deserialize;
use serde_json::{Number, Value, json};

#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ModelConfig {
    /// The API that `react` uses. Other agents choose their own.
    pub api: Api,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub top_k: Option<Number>,
    pub reasoning_effort: Option<String>,
    pub max_tokens_per_turn: Option<Count>,
    /// Caps the context: the last reply's prompt and completion together.
    pub max_total_tokens: Option<Count>,
    pub max_tokens_field: MaxTokensField,
    pub prompt_caching: Option<bool>,
    /// Asks for the token ids and logprobs that training needs.
    pub token_ids: bool,
    /// Whether images from tools are sent. By default they are, unless `token_ids` is set.
    pub images: Option<bool>,
    pub extra_body: ExtraBody,
    pub request_timeout: Option<Seconds>,
    pub max_retries: Option<AtLeast<0>>,
    pub price: Option<Price>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MaxTokensField {
    #[default]
    MaxCompletionTokens,
    MaxTokens,
}

/// Fields for every request.
#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Mapping")]
pub struct ExtraBody(pub Mapping);

impl TryFrom<Mapping> for ExtraBody {
    type Error = String;

    fn try_from(fields: Mapping) -> Result<Self, String> {
        let is_cap = |key: &&String| ModelConfig::CAP_FIELDS.contains(&key.as_str());
        if let Some(key) = fields.keys().find(is_cap) {
            return Err(format!("set `agent.model.max_tokens_per_turn` instead of `{key}`"));
        }
        match ["model", "messages", "input", "n"].iter().find(|key| fields.contains_key(**key)) {
            Some(key) => Err(format!("`{key}` can't be set in `extra_body`; remove it")),
            None => Ok(Self(fields)),
        }
    }
}

impl ModelConfig {
    /// The keys that a dataset row may set.
    pub const ROW_KEYS: &[&str] = &[
        "temperature",
        "top_p",
        "top_k",
        "reasoning_effort",
        "max_tokens_per_turn",
        "max_total_tokens",
    ];
    /// The keys that belong to the endpoint.
    pub const ENDPOINT_KEYS: [&str; 4] = ["base_url", "api_key", "model_name", "headers"];
    /// The names of the output cap in the different APIs.
    pub(super) const CAP_FIELDS: [&str; 3] =
        ["max_completion_tokens", "max_tokens", "max_output_tokens"];

    pub(super) fn max_retries(&self) -> usize {
        self.max_retries.map_or(DEFAULT_RETRIES, AtLeast::get)
    }

    /// A sequence of token ids does not hold the images that the model saw.
    pub(super) fn sends_images(&self) -> bool {
        self.images.unwrap_or(!self.token_ids)
    }

    pub(super) fn request_options(&self) -> RequestOptions<'_> {
        RequestOptions {
            reasoning_effort: self.reasoning_effort.as_deref(),
            prompt_caching: self.prompt_caching,
            token_ids: self.token_ids,
        }
    }

    /// Returns the sampling fields and `extra_body`, which are added to any agent's request.
    pub(super) fn request_fields(&self, api: Api) -> Mapping {
        // Parquet stores 40 as 40.0, which strict servers reject.
        let top_k = self.top_k.as_ref().and_then(Number::as_f64).map(|count| count as i64);
        let layers = [
            json!({"temperature": self.temperature, "top_p": self.top_p, "top_k": top_k}),
            api.dialect().settings(self.request_options()),
            self.extra_body.0.clone().into(),
        ];
        let mut fields = Mapping::new();
        for layer in layers {
            if let Value::Object(layer) = layer {
                merge(&mut fields, layer);
            }
        }
        fields
    }
}
