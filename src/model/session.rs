//! An episode's access to its model: every call is held to the budget, retried and recorded.

use super::api::{Api, without_query};
use super::budget::{Budget, Claim};
use super::call::{Attempt, Call, Relay};
use super::config::{MaxTokensField, ModelConfig};
use super::endpoint::Endpoint;
use super::refusal::{self, Refusal};
use super::response::Response;
use super::trace::Trace;
use crate::base::log::EpisodeLog;
use crate::base::outcome::{ErrorKind, Failure, StopReason, Usage};
use backon::{BackoffBuilder, ExponentialBuilder};
use serde_json::Value;
use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_RETRIES: usize = 5;
/// However short the budget, a server that has answered before gets this long to answer again.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// A server that asks for a longer wait is given up on.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
/// How often a call may be rate-limited at no cost to its retries, while others get through.
const MAX_TURNS_IN_LINE: u32 = 100;
/// No conversation comes near this; an agent that floods the proxy does.
const MAX_TRACE_BYTES: u64 = 1 << 30;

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
    /// A budget is spent.
    Stop(StopReason),
}

pub struct ModelSession<'a> {
    pub endpoint: &'a Endpoint,
    pub config: &'a ModelConfig,
    pub(super) budget: &'a Budget,
    pub(super) log: &'a EpisodeLog,
    trace: Mutex<Trace>,
    usage: Mutex<Usage>,
    context_tokens: AtomicU64,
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
            context_tokens: AtomicU64::new(0),
            api: OnceLock::new(),
        }
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock().unwrap()
    }

    /// The last reply's prompt and completion together.
    pub fn context_tokens(&self) -> u64 {
        self.context_tokens.load(Ordering::Relaxed)
    }

    /// The most that the next reply may hold, if the operator has set a limit.
    pub(super) fn output_cap(&self) -> Option<u64> {
        let [each, total] = [self.config.max_tokens_per_turn, self.config.max_total_tokens]
            .map(|count| count.map(|count| u64::from(count.0)));
        each.into_iter().chain(total.map(|it| it.saturating_sub(self.context_tokens()))).min()
    }

    pub(super) fn cap_field(&self, api: Api) -> &'static str {
        match (api, self.config.max_tokens_field, self.endpoint.needs_max_tokens) {
            (Api::Responses, ..) => "max_output_tokens",
            (Api::Chat, MaxTokensField::MaxCompletionTokens, false) => "max_completion_tokens",
            _ => "max_tokens",
        }
    }

    pub(super) fn max_retries(&self) -> usize {
        self.config.max_retries.map_or(DEFAULT_RETRIES, |count| count.get())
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
        mut relay: Option<&mut dyn Relay>,
    ) -> Result<Outcome, Failure> {
        let claim = match self.claim_turn() {
            Ok(claim) => claim,
            Err(reason) => return Ok(Outcome::Stop(reason)),
        };
        if let Some(recording) = self.endpoint.recording().filter(|it| !it.has(&call.path)) {
            let ran_out = || self.failure(&format!("it has no further reply on /{}", call.path));
            return recording.limit.map(Outcome::Stop).ok_or_else(ran_out);
        }
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(Duration::from_secs(8))
            .without_max_times()
            .with_jitter()
            .build();
        let (mut retries, mut turns_in_line) = (0, 0);
        let mut answers = self.endpoint.answers();
        let mut call = Cow::Borrowed(call);
        let first_try = Instant::now();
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
            let attempt = self.attempt(&call, relay.as_deref_mut()).await?;
            let Attempt { response, broken, is_relayed, ran_out_of_time } = attempt;
            let unusable = match response.is_success().then(|| call.api.read(&response.body)) {
                Some(Ok(reply)) => return Ok(self.accept(claim, call.api, response, reply)),
                _ if ran_out_of_time => return Ok(Outcome::Stop(StopReason::Timeout)),
                Some(Err(why)) => format!(" ({why})"),
                None => String::new(),
            };
            if !is_relayed
                && refusal::blames_the_cap(&response)
                && let Some(lesser) = call.with_less_cap()
            {
                self.log.note("model: the output cap does not fit, so it is asked with less")?;
                self.budget.refund(began, Instant::now());
                call = Cow::Owned(lesser);
                continue;
            }
            let refusal = match broken {
                None if self.asks_for_what_is_not_there(&call, &response) => Refusal::Request,
                None => refusal::classify(&response, answers > 0 || self.budget.turns() > 0),
                // Another attempt as long as the whole budget could be of no use.
                Some(_) if began.elapsed() >= self.budget.time => Refusal::Final,
                Some(_) => Refusal::Passing(None),
            };
            let cause = broken.unwrap_or_else(|| {
                format!("status {}{unusable}: {}", response.status, refusal::message(&response))
            });
            self.log.note(format_args!("model: {cause}"))?;
            let asked = match refusal {
                Refusal::ContextFull => return Ok(Outcome::ContextFull(response)),
                Refusal::Request => return Ok(Outcome::Refused { response, cause }),
                Refusal::Garbled => {
                    claim.spend();
                    return Ok(Outcome::Garbled { response, cause });
                }
                Refusal::Settings(advice) => {
                    let (url, model) = (self.endpoint.public_url(), &self.endpoint.model);
                    let problem = format!("{url} refuses `{model}` with {cause}\n{advice}");
                    return Err(Failure::Settings(problem));
                }
                Refusal::Final => return Err(self.failure(&cause)),
                Refusal::Passing(asked) => asked,
            };
            if let Some(relay) = &mut relay {
                relay.delayed(&cause);
            }
            self.budget.refund(began, Instant::now());
            if is_relayed {
                return Ok(Outcome::Cut(cause));
            }

            let is_rate_limit = matches!(response.status, 429 | 529);
            let others_got_through =
                std::mem::replace(&mut answers, self.endpoint.answers()) < answers;
            match is_rate_limit && others_got_through && turns_in_line < MAX_TURNS_IN_LINE {
                true => turns_in_line += 1,
                false => retries += 1,
            }
            let pause = asked.or(pauses.next()).unwrap_or_default();
            let is_spent = retries > self.max_retries();
            if (is_spent && !self.waits_out(response.status, first_try.elapsed()))
                || pause > MAX_RETRY_AFTER
            {
                return Err(self.failure(&cause));
            }
            match is_rate_limit {
                true => self.endpoint.rest_until(Instant::now() + pause),
                false => self.pause(pause).await,
            }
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

    fn accept(&self, claim: Claim<'_>, api: Api, response: Response, reply: Value) -> Outcome {
        claim.spend();
        self.api.get_or_init(|| api);
        let usage = api.usage(&reply);
        *self.usage.lock().unwrap() += usage;
        if let Some((input, output)) = usage.input_tokens.zip(usage.output_tokens) {
            self.context_tokens.store(input.saturating_add(output), Ordering::Relaxed);
        }
        match self.budget.time_left().is_zero() {
            true => Outcome::Stop(StopReason::Timeout),
            false => Outcome::Answered { response, reply },
        }
    }

    /// One recorded exchange.
    pub(super) async fn attempt(
        &self,
        call: &Call,
        relay: Option<&mut (dyn Relay + '_)>,
    ) -> Result<Attempt, Failure> {
        let turn = self.budget.turns() + 1;
        let longest = match turn {
            1 => self.budget.time,
            _ => self.budget.time.max(LEAST_PATIENCE),
        };
        let asked = self.config.request_timeout.map_or(DEFAULT_REQUEST_TIMEOUT, |time| time.0);
        let began = Instant::now();
        let attempt = call.attempt(self.endpoint, self.budget, asked.min(longest), relay).await;
        self.trace.lock().unwrap().record(turn, call, began.elapsed(), &attempt)?;
        Ok(attempt)
    }
}
