//! The attempts at one call: what is sent again, and what a failure means once it is final.

use super::{ModelSession, Outcome};
use crate::base::outcome::{Failure, StopReason};
use crate::model::api::{Api, Finish, without_query};
use crate::model::budget::Claim;
use crate::model::call::{Attempt, Call, Relay};
use crate::model::diagnosis::Diagnosis;
use crate::model::refusal::{self, Refusal};
use crate::model::response::{Response, Verdict};
use crate::model::retry::Retries;
use crate::model::text_call::has_call_markup;
use serde_json::Value;
use std::borrow::Cow;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const USE_RESPONSES: &str = "use the Responses API: --set agent.model.api=responses";

impl ModelSession<'_> {
    pub(super) async fn call_with_retries(
        &self,
        claim: Claim<'_>,
        call: &Call,
        mut relay: Option<&mut dyn Relay>,
    ) -> Result<Outcome, Failure> {
        let mut retries = Retries::new(self.config.max_retries(), self.endpoint.answers());
        let mut call = Cow::Borrowed(call);
        let mut has_resampled = false;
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
            let mut attempt = self.send(&call, relay.as_deref_mut()).await;
            let reply = attempt.reply(call.api);
            if reply.is_err() && attempt.response.is_success() {
                attempt.response.body = self.endpoint.conceal(&attempt.response.body);
            }
            let changed = self.with_other_cap(&call, &attempt, reply.as_ref().ok());
            let resamples =
                !has_resampled && reply.as_ref().is_ok_and(|it| self.may_be_aborted(&call, it));
            if let Some(reply) = reply.as_ref().ok().filter(|_| resamples || changed.is_some()) {
                self.add_usage(call.api.usage(reply));
                attempt.response.verdict = Some(Verdict::Discarded);
            }
            self.record(&call, &attempt)?;
            if resamples {
                self.log.note("model: the reply looks aborted, so it is requested once more")?;
                has_resampled = true;
                continue;
            }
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
            let waits_out = || self.waits_out(attempt.response.status, first_try.elapsed());
            let pause = retries.next_pause(refusal, self.endpoint.answers(), began, waits_out);
            match (pause, refusal) {
                (None, _) => return self.give_up(&call, attempt, refusal, cause).await,
                (Some(pause), Refusal::RateLimit(_)) => {
                    self.endpoint.rest_until(Instant::now() + pause);
                }
                (Some(pause), _) => self.pause(pause).await,
            }
        }
    }

    /// The request to send instead, if the server rejected or ignored its output cap.
    fn with_other_cap(
        &self,
        call: &Call,
        attempt: &Attempt,
        reply: Option<&Value>,
    ) -> Option<Call> {
        let Some(reply) = reply else {
            let is_rejected = !attempt.is_relayed && refusal::blames_the_cap(&attempt.response);
            return if is_rejected { call.with_less_cap() } else { None };
        };
        let generated = reply["usage"]["completion_tokens"].as_u64()?;
        if generated <= self.output_cap()? || self.endpoint.recording().is_some() {
            return None;
        }
        let changed = call.with_max_tokens(generated)?;
        self.endpoint.ignores_cap.store(true, Ordering::Relaxed);
        (!attempt.is_relayed).then_some(changed)
    }

    /// SGLang's Messages API and vLLM's Responses API report an aborted reply as complete. One that
    /// stops in its reasoning or in a tool call is more likely that than the model's own end.
    fn may_be_aborted(&self, call: &Call, response: &Value) -> bool {
        let is_reliable = call.api == Api::Chat
            || self.endpoint.is_claude()
            || self.endpoint.recording().is_some();
        if is_reliable || call.is_from_program {
            return false;
        }
        let reply = call.api.reply(response);
        call.api.dialect().finish(response) == Ok(Finish::Complete)
            && reply.calls.is_empty()
            && (reply.text.trim().is_empty() || has_call_markup(&reply.text))
    }

    pub(in crate::model) fn classify(&self, call: &Call, attempt: &Attempt) -> Refusal {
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
                Err(Failure::Config(format!("{url} refuses `{model}` with {cause}\n{advice}")))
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
}
