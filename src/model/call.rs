//! A model request, and the result of one attempt to send it.

use super::api::Api;
use super::config::ModelConfig;
use super::errors;
use super::fields::RawFields;
use super::response::Response;
use bytes::Bytes;
use reqwest::header::HeaderMap;
use serde_json::Value;
use std::time::Duration;
/// With less room than this for a reply, the context is as good as full.
const MIN_OUTPUT_CAP: u64 = 256;

#[derive(Clone)]
pub struct Call {
    pub api: Api,
    /// Below the base URL, with its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// A program in the sandbox wrote it, and not the runner.
    pub is_from_program: bool,
}

#[derive(Clone, Default)]
pub struct Attempt {
    /// As much of it as came. The status is 0 if nothing did.
    pub response: Response,
    /// Why no more came.
    pub transport_error: Option<String>,
    pub is_relayed: bool,
    /// The model was still writing when the agent's time ended.
    pub ran_out_of_time: bool,
    /// It is `transport_error` by the request timeout.
    pub timed_out: bool,
    pub duration: Duration,
}

impl Attempt {
    /// The error says why a successful response holds no reply.
    pub fn reply(&self, api: Api) -> Result<Value, Option<String>> {
        if !self.response.is_success() {
            return Err(None);
        }
        api.read(&self.response.body).map_err(Some)
    }

    /// `problem` is the error of `reply`.
    pub fn cause(&self, problem: Option<String>) -> String {
        self.transport_error.clone().unwrap_or_else(|| {
            let problem = problem.map(|why| format!(" ({why})")).unwrap_or_default();
            format!("status {}{problem}: {}", self.response.status, errors::message(&self.response))
        })
    }

    /// A slow, overloaded or rate-limited server may pass a small request and fail a large one, so a
    /// control would prove nothing.
    pub fn is_capacity_error(&self, call: &Call) -> bool {
        self.timed_out
            || self.ran_out_of_time
            || matches!(self.response.status, 408 | 503 | 504 | 524)
            || errors::is_rate_limit(&self.response, &call.body)
    }
}

impl Call {
    pub fn new(api: Api, body: Bytes) -> Self {
        Self {
            api,
            path: api.path().into(),
            headers: HeaderMap::new(),
            body,
            is_from_program: false,
        }
    }

    /// For a server that has no room for the output cap. What room it has is then the lower limit,
    /// so the cap can go; the Messages API needs one, and gets half. `None` if nothing is left to try.
    pub fn with_lower_cap(&self) -> Option<Self> {
        let mut fields: RawFields<'_> = serde_json::from_slice(&self.body).ok()?;
        let cap = ModelConfig::CAP_FIELDS.into_iter().find_map(|key| fields.get(key).as_u64())?;
        fields.remove(&ModelConfig::CAP_FIELDS);
        if self.api == Api::Messages {
            fields.set("max_tokens", Some(cap / 2).filter(|half| *half >= MIN_OUTPUT_CAP)?.into());
        }
        Some(Self { body: fields.to_body().ok()?.into(), ..self.clone() })
    }

    /// The request with `max_tokens`, if the `generated` tokens exceed its `max_completion_tokens`.
    pub fn with_max_tokens(&self, generated: u64) -> Option<Self> {
        let mut fields: RawFields<'_> = serde_json::from_slice(&self.body).ok()?;
        let cap = fields.get("max_completion_tokens").as_u64().filter(|cap| generated > *cap)?;
        fields.remove(&ModelConfig::CAP_FIELDS);
        fields.set("max_tokens", cap.into());
        Some(Self { body: fields.to_body().ok()?.into(), ..self.clone() })
    }
}
