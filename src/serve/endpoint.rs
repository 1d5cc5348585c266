//! The model endpoint that a `/v1/rollouts` request names, and each episode's identity there.

use super::service::Service;
use super::slots;
use crate::base::digest;
use crate::base::typed::{Invalid, Variables};
use crate::model::{Endpoint, ExtraBody};
use anyhow::{Context, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

const PLACEHOLDER: &str = "{session_id}";
/// Routers use it to send an episode's calls to one engine.
const SESSION_HEADER: &str = "x-session-id";
const RESERVED_IN_URL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// `{session_id}` stands for each episode's own id, in every field but `model`.
#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestEndpoint {
    base_url: String,
    /// Defaults to the service's `--model`.
    model: Option<String>,
    /// Defaults to the episode's id if the request has a `session_id`.
    api_key: Option<String>,
    /// Headers for every model request.
    headers: Option<Variables>,
    /// Fields for every model request, over those of `agent.model`.
    extra_body: Option<ExtraBody>,
}

impl RequestEndpoint {
    /// Makes sure that a gateway can tell the episodes of the request `session_id` apart.
    pub fn identify_episodes(&mut self, session_id: &str, episodes: usize) -> Result<(), Invalid> {
        let shared = if self.key() == Some(session_id) {
            Some("endpoint.api_key")
        } else {
            let mut segments = self.base_url.split(['/', '?', '&', '=']);
            segments.any(|segment| segment == session_id).then_some("endpoint.base_url")
        };
        if let Some(key) = shared.filter(|_| episodes > 1) {
            let problem = format!(
                "all {episodes} episodes would share the gateway's session; write `{PLACEHOLDER}` in place of the id, which gives each `ID-ROW-SAMPLE`"
            );
            return Err(Invalid::new(key, problem));
        }
        // slime takes the session from the key.
        if self.key().is_none() {
            self.api_key = Some(PLACEHOLDER.into());
        }
        Ok(())
    }

    fn key(&self) -> Option<&str> {
        self.api_key.as_deref().filter(|key| !key.trim().is_empty())
    }

    /// The same for all episodes, and free of secrets.
    pub fn name(&self) -> String {
        let headers = self.headers.as_ref().map(|headers| &headers.0);
        digest(json!([self.base_url, self.model, self.api_key, headers]).to_string())
    }

    /// Nothing of the operator's endpoint is used, except the model's name as a default.
    pub fn open(&self, service: &Service, family: &str, session_id: &str) -> Result<Endpoint> {
        let model = self.model.as_deref().or(service.settings["tasks"][family]["model"].as_str());
        let model = model.context("`model` is required, since the service has no --model")?;
        let encoded_id = utf8_percent_encode(session_id, RESERVED_IN_URL).to_string();
        let base_url = self.base_url.replace(PLACEHOLDER, &encoded_id);
        let key = self.key().map(|key| key.replace(PLACEHOLDER, session_id).into());
        let mut headers = vec![(SESSION_HEADER.to_string(), encoded_id)];
        for (name, value) in self.headers.iter().flat_map(|headers| &headers.0) {
            headers.push((name.clone(), value.replace(PLACEHOLDER, session_id)));
        }
        let mut endpoint = Endpoint::with_clients(&service.clients, &base_url, model, key)?
            .with_headers("headers", &Variables(headers))?;
        endpoint.extra_body = self.extra_body.clone().unwrap_or_default();
        endpoint.extra_body.0.values_mut().for_each(|value| substitute(value, session_id));
        endpoint.needs_max_tokens = true;
        let (server, max_pause) =
            (slots::server_of(&base_url), service.runtime.retry_policy.max_pause);
        endpoint.outage_policy = Some(service.rollout_slots.outage_policy(server, max_pause));
        Ok(endpoint)
    }
}

fn substitute(value: &mut Value, session_id: &str) {
    match value {
        Value::String(text) => *text = text.replace(PLACEHOLDER, session_id),
        Value::Array(items) => items.iter_mut().for_each(|item| substitute(item, session_id)),
        Value::Object(fields) => fields.values_mut().for_each(|it| substitute(it, session_id)),
        _ => {}
    }
}
