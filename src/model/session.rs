//! An episode's access to its model: every call is held to the budget, retried and recorded.

use super::api::{Api, without_query};
use super::budget::{Budget, Claim};
use super::call::{Attempt, Call, Relay};
use super::config::{MaxTokensField, ModelConfig};
use super::context::ContextUse;
use super::diagnosis::Diagnosis;
use super::endpoint::Endpoint;
use super::refusal::{self, NO_ROOM, Refusal};
use super::response::{Response, Verdict};
use super::retry::Retries;
use super::trace::Trace;
use crate::base::log::EpisodeLog;
use crate::base::outcome::{ErrorKind, Failure, StopReason, Usage};
use serde_json::Value;
use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
/// However short the budget, a server that has answered before gets this long to answer again.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// No conversation comes near this; an agent that floods the proxy does.
const MAX_TRACE_BYTES: u64 = 1 << 30;
const TRUNCATION: &str = "the server silently drops the start of a long history; raise its context \
                          size (for Ollama, OLLAMA_CONTEXT_LENGTH)";
const USE_RESPONSES: &str = "use the Responses API: --set agent.model.api=responses";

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

    async fn call_with_retries(
        &self,
        claim: Claim<'_>,
        call: &Call,
        mut relay: Option<&mut dyn Relay>,
    ) -> Result<Outcome, Failure> {
        let mut retries = Retries::new(self.config.max_retries(), self.endpoint.answers());
        let mut call = Cow::Borrowed(call);
        loop {
            let has_waited = self.wait_with_all_episodes().await;
            if let Some(relay) = &mut relay {
                if has_waited {
                    relay.delayed("the server's rate limit outlasted the agent's patience");
                }
                if let Some(cause) = relay.given_up() {
                    return Ok(Outcome::Cut(cause));
                }
            }
            let began = Instant::now();
            let mut attempt = self.send(&call, relay.as_deref_mut()).await;
            let reply = attempt.reply(call.api);
            if reply.is_err() && attempt.response.is_success() {
                attempt.response.body = self.endpoint.conceal(&attempt.response.body);
            }
            let changed = self.with_other_cap(&call, &mut attempt, reply.as_ref().ok());
            self.record(&call, &attempt)?;
            if let Some(changed) = changed {
                self.log.note("model: the output cap did not work, so it is sent another way")?;
                self.budget.refund(began, Instant::now());
                call = Cow::Owned(changed);
                continue;
            }
            let cause = match reply {
                Ok(reply) => return self.accept(claim, &call, attempt.response, reply).await,
                Err(_) if attempt.ran_out_of_time => return Ok(Outcome::Stop(StopReason::Timeout)),
                Err(problem) => attempt.cause(problem),
            };
            self.log.note(format_args!("model: {cause}"))?;
            if let Some(verdict) = attempt.response.verdict {
                return Ok(Self::outcome_of(verdict, &call, attempt.response, cause));
            }
            let refusal = self.classify(&call, &attempt);
            match refusal {
                Refusal::ContextFull => return Ok(Outcome::ContextFull(attempt.response)),
                Refusal::Garbled => {
                    claim.spend();
                    return Ok(Outcome::Garbled { response: attempt.response, cause });
                }
                Refusal::Passing(_) | Refusal::RateLimit(_) => {}
                _ => return self.give_up(&call, attempt, refusal, cause).await,
            }
            if let Some(relay) = &mut relay {
                relay.delayed(&cause);
            }
            self.budget.refund(began, Instant::now());
            if attempt.is_relayed {
                return Ok(Outcome::Cut(cause));
            }
            match (retries.next_pause(refusal, self.endpoint.answers(), began), refusal) {
                (None, _) => return self.give_up(&call, attempt, refusal, cause).await,
                (Some(pause), Refusal::RateLimit(_)) => {
                    self.endpoint.rest_until(Instant::now() + pause);
                }
                (Some(pause), _) => self.pause(pause).await,
            }
        }
    }

    /// The request to send instead, if the server rejected or ignored its output cap. A reply that
    /// exceeds the cap is marked as discarded.
    fn with_other_cap(
        &self,
        call: &Call,
        attempt: &mut Attempt,
        reply: Option<&Value>,
    ) -> Option<Call> {
        let Some(reply) = reply else {
            let is_rejected = !attempt.is_relayed && refusal::blames_the_cap(&attempt.response);
            return if is_rejected { call.with_less_cap() } else { None };
        };
        let is_exceeded = reply["usage"]["completion_tokens"].as_u64()? > self.output_cap()?;
        if !is_exceeded || self.endpoint.recording().is_some() {
            return None;
        }
        let changed = call.with_max_tokens()?;
        self.endpoint.ignores_cap.store(true, Ordering::Relaxed);
        if attempt.is_relayed {
            return None;
        }
        self.add_usage(call.api.usage(reply));
        attempt.response.verdict = Some(Verdict::Discarded);
        Some(changed)
    }

    pub(super) fn classify(&self, call: &Call, attempt: &Attempt) -> Refusal {
        let (response, turns) = (&attempt.response, self.budget.turns());
        let is_first_of_react = turns == 0 && !call.is_from_program && call.api == Api::Chat;
        match attempt.broken {
            None if is_first_of_react && refusal::asks_for_responses_api(response) => {
                Refusal::Settings(USE_RESPONSES)
            }
            None if self.asks_for_what_is_not_there(call, response) => Refusal::Request,
            None => {
                let own_success = u64::from(response.is_success());
                refusal::classify(
                    response,
                    &call.body,
                    self.endpoint.answers() > own_success || turns > 0,
                )
            }
            // Another attempt as long as the whole budget could be of no use.
            Some(_) if self.budget.includes_model && attempt.took >= self.budget.time => {
                Refusal::Final
            }
            Some(_) => Refusal::Passing(None),
        }
    }

    /// Decides whether a call that will not be retried is the agent's failure or the server's.
    async fn give_up(
        &self,
        call: &Call,
        mut attempt: Attempt,
        refusal: Refusal,
        cause: String,
    ) -> Result<Outcome, Failure> {
        let is_rejected = refusal == Refusal::Request && !attempt.is_lack_of_capacity(call);
        let began = Instant::now();
        let diagnosis = if is_rejected && self.is_near_context_size(call, &attempt.response).await {
            Diagnosis::Agent(Verdict::ContextFull)
        } else if is_rejected && call.is_from_program {
            Diagnosis::Inconclusive
        } else {
            self.diagnose(call, &attempt).await
        };
        self.budget.refund(began, Instant::now());
        match (refusal, diagnosis) {
            (_, Diagnosis::Agent(verdict)) => {
                self.log.note("model: the server works, so the request caused that failure")?;
                if attempt.broken.is_some() {
                    let body = call.api.error_body(&cause).to_string().into();
                    attempt.response = Response { status: 502, body, ..Response::default() };
                }
                attempt.response.verdict = Some(verdict);
                self.record(call, &Attempt { took: Duration::ZERO, ..attempt.clone() })?;
                Ok(Self::outcome_of(verdict, call, attempt.response, cause))
            }
            (Refusal::Request, _) => Ok(Outcome::Refused { response: attempt.response, cause }),
            (
                Refusal::Settings(advice),
                Diagnosis::Inconclusive | Diagnosis::ControlFailed(Refusal::Settings(_)),
            ) => {
                let (url, model) = (self.endpoint.public_url(), &self.endpoint.model);
                Err(Failure::Settings(format!("{url} refuses `{model}` with {cause}\n{advice}")))
            }
            _ => Err(self.failure(&cause)),
        }
    }

    fn outcome_of(verdict: Verdict, call: &Call, response: Response, cause: String) -> Outcome {
        match verdict {
            Verdict::ContextFull => Outcome::ContextFull(response),
            _ if call.is_from_program => Outcome::Refused { response, cause },
            _ => Outcome::Stop(StopReason::Failed),
        }
    }

    /// A 404 for the sort of call that has worked means that the model has gone.
    fn asks_for_what_is_not_there(&self, call: &Call, response: &Response) -> bool {
        let is_other = |api: &Api| {
            without_query(&call.path) != api.path()
                || refusal::message(response).to_lowercase().contains("previous response")
        };
        matches!(response.status, 404 | 405) && self.api.get().is_some_and(is_other)
    }

    async fn pause(&self, time: Duration) {
        let now = Instant::now();
        self.budget.refund(now, now + time);
        tokio::time::sleep(time).await;
    }

    /// Tells whether there was any wait.
    async fn wait_with_all_episodes(&self) -> bool {
        let mut has_waited = false;
        while let Some(left) = self.endpoint.resting_until().checked_duration_since(Instant::now())
        {
            // So that they don't all come back in the same instant.
            self.pause(left.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
            has_waited = true;
        }
        has_waited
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
            return Err(self.failure(&format!("{NO_ROOM}: {TRUNCATION}")));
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
            _ => self.budget.time.max(LEAST_PATIENCE),
        };
        let asked = self.config.request_timeout.map_or(DEFAULT_REQUEST_TIMEOUT, |time| time.0);
        call.attempt(self.endpoint, self.budget, asked.min(longest), relay).await
    }

    pub(super) fn record(&self, call: &Call, attempt: &Attempt) -> Result<(), Failure> {
        Ok(self.trace.lock().unwrap().record(self.budget.turns() + 1, call, attempt)?)
    }
}
