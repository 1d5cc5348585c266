//! The state of an episode's model access: its limits, usage and trace.

use super::api::{Api, without_query};
use super::budget::{Budget, TurnPermit};
use super::call::{Attempt, Call};
use super::config::{MaxTokensField, ModelConfig};
use super::context::ContextUsage;
use super::endpoint::Endpoint;
use super::errors::{self, ErrorClass};
use super::outage::Outage;
use super::response::Response;
use super::trace::Trace;
use super::transport::{self, Relay};
use crate::base::episode_outcome::Usage;
use crate::base::log::EpisodeLog;
use crate::base::merge::merge;
use crate::base::outcome::{ErrorKind, Failure, StopReason};
use crate::base::typed::Mapping;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
/// After the first reply, a request gets at least this timeout, however short the budget is.
const MIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Only an agent that floods the proxy reaches this.
const MAX_TRACE_BYTES: u64 = 1 << 30;
const USE_RESPONSES_HINT: &str = "use the Responses API: --set agent.model.api=responses";

/// An episode's access to its model. Pass it to [`Conversation::new`](super::Conversation::new).
pub struct ModelSession<'a> {
    pub(crate) endpoint: &'a Endpoint,
    pub(crate) config: &'a ModelConfig,
    pub(super) budget: &'a Budget,
    pub(super) log: &'a EpisodeLog,
    trace: Mutex<Trace>,
    usage: Mutex<Usage>,
    context: Mutex<ContextUsage>,
    was_truncated: AtomicBool,
    /// The API of the first reply.
    api: OnceLock<Api>,
}

impl<'a> ModelSession<'a> {
    pub(crate) fn new(
        endpoint: &'a Endpoint,
        config: &'a ModelConfig,
        budget: &'a Budget,
        log: &'a EpisodeLog,
        trace: PathBuf,
    ) -> Self {
        let trace = if budget.turns() > 0 { Trace::continuing(trace) } else { Trace::new(trace) };
        Self {
            endpoint,
            config,
            budget,
            log,
            trace: Mutex::new(trace),
            usage: Mutex::default(),
            context: Mutex::default(),
            was_truncated: AtomicBool::new(false),
            api: OnceLock::new(),
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        *self.usage.lock().unwrap()
    }

    /// The last reply's prompt and completion together.
    pub(crate) fn context_tokens(&self) -> u64 {
        self.context_usage().total_tokens()
    }

    /// The model's context size: the operator's limit, or else the size that the server lists.
    pub(crate) async fn context_size(&self) -> Option<u64> {
        if let Some(limit) = self.config.max_total_tokens {
            return Some(limit.0.into());
        }
        let _wait = self.budget.wait_for_model();
        self.endpoint.context_size().await
    }

    /// Call it before a request that does not continue the last one.
    pub(crate) fn forget_context(&self) {
        self.set_context_usage(ContextUsage::default());
    }

    /// Whether the episode ended because the server dropped part of the history.
    pub(crate) fn was_truncated(&self) -> bool {
        self.was_truncated.load(Ordering::Relaxed)
    }

    pub(super) fn mark_truncated(&self) {
        self.was_truncated.store(true, Ordering::Relaxed);
    }

    pub(super) fn context_usage(&self) -> ContextUsage {
        *self.context.lock().unwrap()
    }

    pub(super) fn set_context_usage(&self, usage: ContextUsage) {
        *self.context.lock().unwrap() = usage;
    }

    pub(super) fn add_usage(&self, usage: Usage) {
        *self.usage.lock().unwrap() += usage;
    }

    pub(super) fn working_api(&self) -> Option<Api> {
        self.api.get().copied()
    }

    pub(super) fn note_working_api(&self, api: Api) {
        self.api.get_or_init(|| api);
    }

    /// The fields that are added to any agent's request.
    pub(super) fn request_fields(&self, api: Api) -> Mapping {
        let mut fields = self.config.request_fields(api);
        merge(&mut fields, self.endpoint.extra_body.0.clone());
        fields
    }

    /// The maximum number of tokens in the next reply, if the operator has set a limit.
    pub(super) fn output_cap(&self) -> Option<u64> {
        let [each, total] = [self.config.max_tokens_per_turn, self.config.max_total_tokens]
            .map(|count| count.map(|count| u64::from(count.0)));
        each.into_iter().chain(total.map(|it| it.saturating_sub(self.context_tokens()))).min()
    }

    pub(super) fn cap_field(&self, api: Api) -> &'static str {
        let needs_max_tokens = self.endpoint.needs_max_tokens
            || self.endpoint.server.ignores_cap.load(Ordering::Relaxed);
        match (api, self.config.max_tokens_field, needs_max_tokens) {
            (Api::Responses, ..) => "max_output_tokens",
            (Api::Chat, MaxTokensField::MaxCompletionTokens, false) => "max_completion_tokens",
            _ => "max_tokens",
        }
    }

    pub(super) fn failure(&self, cause: &str) -> Failure {
        Failure::of(ErrorKind::Model, format_args!("{}: {cause}", self.endpoint.public_url()))
    }

    pub(super) fn reserve_turn(&self) -> Result<TurnPermit<'a>, StopReason> {
        let permit = self.budget.reserve_turn().ok_or(StopReason::MaxTurns)?;
        if self.budget.time_left().is_zero() && self.budget.turns() > 0 {
            return Err(StopReason::Timeout);
        }
        if self.output_cap() == Some(0) || self.is_trace_full() {
            return Err(StopReason::TokenLimit);
        }
        Ok(permit)
    }

    pub(super) fn is_trace_full(&self) -> bool {
        self.trace.lock().unwrap().bytes > MAX_TRACE_BYTES
    }

    /// Makes one attempt, without retrying or recording it.
    pub(super) async fn send(&self, call: &Call, relay: Option<&mut (dyn Relay + '_)>) -> Attempt {
        let max_timeout = match self.budget.turns() {
            _ if !self.budget.includes_model => Duration::MAX,
            0 => self.budget.time,
            _ => self.budget.time.max(MIN_TIMEOUT),
        };
        let configured = self.config.request_timeout.map_or(DEFAULT_REQUEST_TIMEOUT, |time| time.0);
        transport::send(call, self.endpoint, self.budget, configured.min(max_timeout), relay).await
    }

    pub(super) fn record(&self, call: &Call, attempt: &Attempt) -> Result<(), Failure> {
        Ok(self.trace.lock().unwrap().record(self.budget.turns() + 1, call, attempt)?)
    }

    /// Classifies a failed attempt, given what has worked so far.
    pub(super) fn classify(&self, call: &Call, attempt: &Attempt) -> ErrorClass {
        if attempt.transport_error.is_some() {
            // A retry is pointless if one attempt takes the whole budget.
            let took_whole_budget =
                self.budget.includes_model && attempt.duration >= self.budget.time;
            return if took_whole_budget { ErrorClass::Fatal } else { ErrorClass::Transient(None) };
        }
        let response = &attempt.response;
        let turns = self.budget.turns();
        let is_first_of_react = turns == 0 && !call.is_from_program && call.api == Api::Chat;
        if is_first_of_react && errors::asks_for_responses_api(response) {
            return ErrorClass::Config(USE_RESPONSES_HINT);
        }
        if self.requests_unknown_resource(call, response) {
            return ErrorClass::BadRequest;
        }
        let own_success = u64::from(response.is_success());
        let has_succeeded = self.endpoint.accepted_requests() > own_success || turns > 0;
        errors::classify(response, &call.body, has_succeeded)
    }

    /// Whether a 404 or 405 is for another path than the one that has worked, or for an unknown
    /// previous response. Any other 404 means that the model is gone.
    fn requests_unknown_resource(&self, call: &Call, response: &Response) -> bool {
        let is_other_resource = |api: Api| {
            without_query(&call.path) != api.path()
                || errors::message(response).to_lowercase().contains("previous response")
        };
        matches!(response.status, 404 | 405) && self.working_api().is_some_and(is_other_resource)
    }

    /// Asks the outage policy whether to continue once the ordinary retries are exhausted. A
    /// configured `max_retries` is never exceeded. `status` is 0 if there was no response.
    pub(super) fn keeps_retrying(&self, status: u16, duration: Duration) -> bool {
        let Some(policy) = &self.endpoint.outage_policy else { return false };
        // A server that has never responded is more likely a wrong URL than a restart.
        let is_unavailable = matches!(status, 429 | 502 | 503 | 504 | 529)
            || (status == 0 && self.endpoint.accepted_requests() > 0);
        is_unavailable
            && self.config.max_retries.is_none()
            && policy(Outage { duration, has_progress: self.budget.turns() > 0 })
    }
}
