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
/// The context counts as full if it has less room than this for a reply.
const MIN_OUTPUT_CAP: u64 = 256;

#[derive(Clone)]
pub struct Call {
    pub api: Api,
    /// The path below the base URL, with its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether a program in the sandbox wrote the request, rather than the runner.
    pub is_from_program: bool,
    /// Whether the results of the last reply's tool calls include an image.
    pub has_new_images: bool,
}

#[derive(Clone, Default)]
pub struct Attempt {
    /// The response, which may be partial. The status is 0 if there was none.
    pub response: Response,
    /// Why the response is missing or partial.
    pub transport_error: Option<String>,
    pub is_relayed: bool,
    /// The model was still generating when the agent's time ran out.
    pub ran_out_of_time: bool,
    /// The transport error is the request timeout.
    pub timed_out: bool,
    pub duration: Duration,
}

impl Attempt {
    /// Parses the reply. For a successful status, the error says why there is no reply.
    pub fn reply(&self, api: Api) -> Result<Value, Option<String>> {
        if !self.response.is_success() {
            return Err(None);
        }
        api.read(&self.response.body).map_err(Some)
    }

    /// Describes the failure. `problem` is the error from `reply`.
    pub fn cause(&self, problem: Option<String>) -> String {
        self.transport_error.clone().unwrap_or_else(|| {
            let problem = problem.map(|why| format!(" ({why})")).unwrap_or_default();
            format!("status {}{problem}: {}", self.response.status, errors::message(&self.response))
        })
    }

    /// Whether the server is slow, overloaded or rate-limited. Such a server may accept a small
    /// request and fail a large one, so a control request would prove nothing.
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
            has_new_images: false,
        }
    }

    /// Returns the request without its output cap, for a server whose context has no room for the
    /// cap. The remaining context is then the tighter limit. The Messages API requires a cap, so
    /// there it is halved. Returns `None` if the cap can't be lowered.
    pub fn with_lower_cap(&self) -> Option<Self> {
        let mut fields: RawFields<'_> = serde_json::from_slice(&self.body).ok()?;
        let cap = ModelConfig::CAP_FIELDS.into_iter().find_map(|key| fields.get(key).as_u64())?;
        fields.remove(&ModelConfig::CAP_FIELDS);
        if self.api == Api::Messages {
            if cap / 2 < MIN_OUTPUT_CAP {
                return None;
            }
            fields.set("max_tokens", (cap / 2).into());
        }
        Some(Self { body: fields.to_body().ok()?.into(), ..self.clone() })
    }

    /// Returns the request with `max_tokens`, if `generated` exceeds its `max_completion_tokens`.
    pub fn with_max_tokens(&self, generated: u64) -> Option<Self> {
        let mut fields: RawFields<'_> = serde_json::from_slice(&self.body).ok()?;
        let cap = fields.get("max_completion_tokens").as_u64().filter(|cap| generated > *cap)?;
        fields.remove(&ModelConfig::CAP_FIELDS);
        fields.set("max_tokens", cap.into());
        Some(Self { body: fields.to_body().ok()?.into(), ..self.clone() })
    }
}
