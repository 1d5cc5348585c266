//! A stored episode's responses, replayed in order.

use super::api::{Api, without_query};
use super::call::Call;
use super::errors::{self, ErrorClass};
use super::response::{Attribution, Response};
use super::trace;
use crate::base::outcome::StopReason;
use serde_json::Value;
use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Mutex;

pub struct Recording {
    pub(super) model: String,
    pub(super) api: Option<Api>,
    /// Each response with its path, without the query.
    responses: Mutex<VecDeque<(String, Response)>>,
    /// The limit that ended the episode, if any.
    pub(super) limit: Option<StopReason>,
}

impl Recording {
    /// Skips the attempts that failed with a transient error.
    pub fn read(trace: &Path, stop_reason: Option<StopReason>) -> io::Result<Self> {
        let mut responses = VecDeque::new();
        let mut first = None;
        // The request of the last response that was kept, if that was an error.
        let mut rejected = None;
        for exchange in trace::read(trace)? {
            let exchange = exchange?;
            let Some(response) = exchange.result.into_response() else { continue };
            let api = Api::of_path(&exchange.path);
            let is_complete =
                response.is_success() && api.is_none_or(|api| api.read(&response.body).is_ok());
            let class = || errors::classify(&response, exchange.request.as_bytes(), true);
            let is_final_error = || {
                matches!(
                    class(),
                    ErrorClass::ContextFull | ErrorClass::UnparsableOutput | ErrorClass::BadRequest
                )
            };
            let was_retried = |api| {
                errors::rejects_output_cap(&response)
                    && Call::new(api, exchange.request.clone().into()).with_lower_cap().is_some()
            };
            let is_kept = match response.verdict {
                Some(attribution) => attribution != Attribution::Discarded,
                None => is_complete || is_final_error() && !api.is_some_and(was_retried),
            };
            if is_kept {
                // An attribution is stored as a copy of the exchange, so it replaces the original.
                if response.verdict.is_some() && rejected.as_ref() == Some(&exchange.request) {
                    responses.pop_back();
                }
                rejected =
                    (!is_complete && response.verdict.is_none()).then(|| exchange.request.clone());
                responses.push_back((without_query(&exchange.path).into(), response));
                first = first.or(api.map(|api| (api, exchange.request)));
            }
        }
        let (api, request) = first.unzip();
        let request: Value = serde_json::from_str(&request.unwrap_or_default()).unwrap_or_default();
        Ok(Self {
            model: request["model"].as_str().unwrap_or("replay").into(),
            api,
            responses: Mutex::new(responses),
            limit: stop_reason
                .filter(|it| !matches!(it, StopReason::Finished | StopReason::Failed)),
        })
    }

    pub(super) fn has(&self, path: &str) -> bool {
        self.responses.lock().unwrap().iter().any(|(stored, _)| stored == without_query(path))
    }

    pub(super) fn next(&self, path: &str) -> Option<Response> {
        let mut responses = self.responses.lock().unwrap();
        let index = responses.iter().position(|(stored, _)| stored == without_query(path))?;
        responses.remove(index).map(|(_, response)| response)
    }
}
