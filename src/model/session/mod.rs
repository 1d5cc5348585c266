//! An episode's access to its model: every call is held to the budget, retried and recorded.

mod attempts;

use super::api::Api;
use super::budget::{Budget, Claim};
use super::call::{Attempt, Call, Relay};
use super::config::{MaxTokensField, ModelConfig};
use super::context::ContextUse;
use super::endpoint::Endpoint;
use super::refusal::PROMPT_TOO_LONG;
use super::response::Response;
use super::trace::Trace;
use crate::base::log::EpisodeLog;
use crate::base::outcome::{ErrorKind, Failure, StopReason, Usage};
use serde_json::Value;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
/// However short the budget, a server that has answered before gets this long to answer again.
const MIN_TIMEOUT: Duration = Duration::from_secs(30);
/// No conversation comes near this; an agent that floods the proxy does.
const MAX_TRACE_BYTES: u64 = 1 << 30;
const TRUNCATION: &str = "the server silently drops the start of a long history; raise its context \
                          size (for Ollama, OLLAMA_CONTEXT_LENGTH)";

pub(super) enum Outcome {
    /// `reply` is the response as `Api::read` gives it.
    Answered {
        response: Response,
        reply: Value,
    },
    ContextFull(Response),
    /// The request itself is at fault.
    Refused {
        response: Response,
        cause: String,
    },
    /// The server could not parse the reply, which has cost a turn.
    Garbled {
        response: Response,
        cause: String,
    },
    /// It failed after a part had been relayed, so only the agent can try again.
    Cut(String),
    /// A budget is spent, or `react` can't go on.
    Stop(StopReason),
}

pub struct ModelSession<'a> {
    pub endpoint: &'a Endpoint,
    pub config: &'a ModelConfig,
    pub(super) budget: &'a Budget,
    pub(super) log: &'a EpisodeLog,
    trace: Mutex<Trace>,
    usage: Mutex<Usage>,
    context: Mutex<ContextUse>,
    was_truncated: AtomicBool,
    /// That of the first reply.
    api: OnceLock<Api>,
}

impl<'a> ModelSession<'a> {
    pub fn new(
        endpoint: &'a Endpoint,
        config: &'a ModelConfig,
        budget: &'a Budget,
        log: &'a EpisodeLog,
        trace: PathBuf,
    ) -> Self {
        let (trace, usage) = (Mutex::new(Trace::new(trace)), Mutex::default());
        Self {
            endpoint,
            config,
            budget,
            log,
            trace,
            usage,
            context: Mutex::default(),
            was_truncated: AtomicBool::new(false),
            api: OnceLock::new(),
        }
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock().unwrap()
    }

    /// The last reply's prompt and completion together.
    pub fn context_tokens(&self) -> u64 {
        self.context_use().total_tokens()
    }

    /// Whether the episode ended because the server dropped part of the history.
    pub fn was_truncated(&self) -> bool {
        self.was_truncated.load(Ordering::Relaxed)
    }

    pub(super) fn context_use(&self) -> ContextUse {
        *self.context.lock().unwrap()
    }

    pub(super) fn add_usage(&self, usage: Usage) {
        *self.usage.lock().unwrap() += usage;
    }

    pub(super) fn working_api(&self) -> Option<Api> {
        self.api.get().copied()
    }

    /// The most that the next reply may hold, if the operator has set a limit.
    pub(super) fn output_cap(&self) -> Option<u64> {
        let [each, total] = [self.config.max_tokens_per_turn, self.config.max_total_tokens]
            .map(|count| count.map(|count| u64::from(count.0)));
        each.into_iter().chain(total.map(|it| it.saturating_sub(self.context_tokens()))).min()
    }

    pub(super) fn cap_field(&self, api: Api) -> &'static str {
        let needs_max_tokens =
            self.endpoint.needs_max_tokens || self.endpoint.ignores_cap.load(Ordering::Relaxed);
        match (api, self.config.max_tokens_field, needs_max_tokens) {
            (Api::Responses, ..) => "max_output_tokens",
            (Api::Chat, MaxTokensField::MaxCompletionTokens, false) => "max_completion_tokens",
            _ => "max_tokens",
        }
    }

    pub(super) fn failure(&self, cause: &str) -> Failure {
        Failure::of(ErrorKind::Model, format_args!("{}: {cause}", self.endpoint.public_url()))
    }

    fn claim_turn(&self) -> Result<Claim<'a>, StopReason> {
        let claim = self.budget.claim_turn().ok_or(StopReason::MaxTurns)?;
        if self.budget.time_left().is_zero() && self.budget.turns() > 0 {
            return Err(StopReason::Timeout);
        }
        if self.output_cap() == Some(0) || self.is_trace_full() {
            return Err(StopReason::TokenLimit);
        }
        Ok(claim)
    }

    pub(super) fn is_trace_full(&self) -> bool {
        self.trace.lock().unwrap().bytes > MAX_TRACE_BYTES
    }

    /// One turn. A `relay` gets a stream's events as they come.
    ///
    /// A request that is under way when the time runs out is awaited all the same: only its end
    /// tells a slow model, whose episode is scored, from a dead one, whose episode is an error.
    pub(super) async fn call(
        &self,
        call: &Call,
        relay: Option<&mut dyn Relay>,
    ) -> Result<Outcome, Failure> {
        let claim = match self.claim_turn() {
            Ok(claim) => claim,
            Err(reason) => return Ok(Outcome::Stop(reason)),
        };
        if let Some(recording) = self.endpoint.recording().filter(|it| !it.has(&call.path)) {
            let ran_out = || self.failure(&format!("it has no further reply on /{}", call.path));
            return recording.limit.map(Outcome::Stop).ok_or_else(ran_out);
        }
        let _wait = self.budget.wait_for_model();
        let free_time = self.budget.free_time();
        let outcome = self.call_with_retries(claim, call, relay).await?;
        // A bad request costs no turn, so without this a loop of them would never end.
        if matches!(outcome, Outcome::Refused { .. }) {
            self.budget.charge(self.budget.free_time().saturating_sub(free_time));
        }
        Ok(outcome)
    }

    async fn accept(
        &self,
        claim: Claim<'_>,
        call: &Call,
        response: Response,
        reply: Value,
    ) -> Result<Outcome, Failure> {
        let usage = call.api.usage(&reply);
        self.add_usage(usage);
        let has_reasoning = !call.api.reply(&reply).reasoning.is_empty();
        let before = self.context_use();
        let mut is_truncated = false;
        if let Some(now) = before.next(call.body.len(), usage, has_reasoning) {
            *self.context.lock().unwrap() = now;
            is_truncated = before.suggests_truncation(&now)
                && self.confirms_truncation(call, usage.input_tokens.unwrap_or(0)).await;
        }
        if is_truncated && self.budget.turns() == 0 {
            return Err(self.failure(&format!("{PROMPT_TOO_LONG}: {TRUNCATION}")));
        }
        claim.spend();
        self.api.get_or_init(|| call.api);
        if is_truncated {
            self.was_truncated.store(true, Ordering::Relaxed);
            self.log.note(format_args!("model: {TRUNCATION}"))?;
            if !self.endpoint.truncates.swap(true, Ordering::Relaxed) {
                let url = self.endpoint.public_url();
                tracing::warn!("{url}: {TRUNCATION}. Such episodes end with `token_limit`.");
            }
            return Ok(Outcome::Stop(StopReason::TokenLimit));
        }
        if self.budget.time_left().is_zero() {
            return Ok(Outcome::Stop(StopReason::Timeout));
        }
        Ok(Outcome::Answered { response, reply })
    }

    /// One exchange, which the caller may `record`.
    pub(super) async fn send(&self, call: &Call, relay: Option<&mut (dyn Relay + '_)>) -> Attempt {
        let longest = match self.budget.turns() {
            _ if !self.budget.includes_model => Duration::MAX,
            0 => self.budget.time,
            _ => self.budget.time.max(MIN_TIMEOUT),
        };
        let asked = self.config.request_timeout.map_or(DEFAULT_REQUEST_TIMEOUT, |time| time.0);
        call.attempt(self.endpoint, self.budget, asked.min(longest), relay).await
    }

    pub(super) fn record(&self, call: &Call, attempt: &Attempt) -> Result<(), Failure> {
        Ok(self.trace.lock().unwrap().record(self.budget.turns() + 1, call, attempt)?)
    }
}
