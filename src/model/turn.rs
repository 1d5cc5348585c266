//! One turn: a model call with its retries, and the outcome for the episode.

use super::api::{Api, Finish};
use super::budget::TurnPermit;
use super::call::{Attempt, Call};
use super::diagnosis::{self, Diagnosis};
use super::errors::{self, ErrorClass, PROMPT_TOO_LONG};
use super::response::{Attribution, Response};
use super::retry::Retries;
use super::session::ModelSession;
use super::text_call::has_call_markup;
use super::transport::Relay;
use crate::base::outcome::{Failure, StopReason};
use serde_json::Value;
use std::borrow::Cow;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const TRUNCATION: &str = "the server silently drops the start of a long history; raise its context \
                          size (for Ollama, OLLAMA_CONTEXT_LENGTH)";

pub enum TurnOutcome {
    /// `reply` is the response as parsed by `Api::read`.
    Answered {
        response: Response,
        reply: Value,
    },
    ContextFull(Response),
    /// The request itself caused the failure.
    Rejected {
        response: Response,
        cause: String,
    },
    /// The server could not parse the model's output. This costs a turn.
    UnparsableOutput {
        response: Response,
        cause: String,
    },
    /// The call failed after part of it was relayed, so only the agent can retry.
    Interrupted(String),
    /// A budget is exhausted, or `react` can't continue.
    Stop(StopReason),
}

/// Runs one turn. `relay` receives a stream's events as they arrive.
///
/// A request that is in flight when the time runs out is still awaited. Only its result tells a
/// slow model, whose episode is scored, from a dead one, whose episode is an error.
pub async fn run(
    session: &ModelSession<'_>,
    call: &Call,
    relay: Option<&mut dyn Relay>,
) -> Result<TurnOutcome, Failure> {
    let permit = match session.reserve_turn() {
        Ok(permit) => permit,
        Err(reason) => return Ok(TurnOutcome::Stop(reason)),
    };
    if let Some(recording) = session.endpoint.recording()
        && !recording.has(&call.path)
    {
        return match recording.limit {
            Some(reason) => Ok(TurnOutcome::Stop(reason)),
            None => Err(session.failure(&format!("no further reply is stored for /{}", call.path))),
        };
    }
    let budget = session.budget;
    let _wait = budget.wait_for_model();
    let free_time = budget.free_time();
    let outcome = send_with_retries(session, permit, call, relay).await?;
    // A bad request costs no turn, so its time must count, or a loop of them would never end.
    if matches!(outcome, TurnOutcome::Rejected { .. }) {
        budget.charge(budget.free_time().saturating_sub(free_time));
    }
    Ok(outcome)
}

async fn send_with_retries(
    session: &ModelSession<'_>,
    permit: TurnPermit<'_>,
    call: &Call,
    mut relay: Option<&mut dyn Relay>,
) -> Result<TurnOutcome, Failure> {
    let &ModelSession { endpoint, budget, log, .. } = session;
    let mut retries = Retries::new(session.config.max_retries(), endpoint.accepted_requests());
    let mut call = Cow::Borrowed(call);
    let mut has_resampled = false;
    let first_try = Instant::now();
    loop {
        let has_waited = wait_for_shared_backoff(session).await;
        if let Some(relay) = &mut relay {
            if has_waited {
                relay.note_delay("the agent gave up while waiting for the rate limit");
            }
            if let Some(cause) = relay.abandoned_cause() {
                return Ok(TurnOutcome::Interrupted(cause));
            }
        }
        let started = Instant::now();
        let mut attempt = session.send(&call, relay.as_deref_mut()).await;
        let reply = attempt.reply(call.api);
        if reply.is_err() && attempt.response.is_success() {
            attempt.response.body = endpoint.redact(&attempt.response.body);
        }
        let adjusted_call = adjust_output_cap(session, &call, &attempt, reply.as_ref().ok());
        let resamples =
            !has_resampled && reply.as_ref().is_ok_and(|it| may_be_aborted(session, &call, it));
        if let Ok(reply) = &reply
            && (resamples || adjusted_call.is_some())
        {
            session.add_usage(call.api.usage(reply));
            attempt.response.verdict = Some(Attribution::Discarded);
        }
        session.record(&call, &attempt)?;
        if resamples {
            log.note("model: the reply looks aborted; retrying once")?;
            has_resampled = true;
            continue;
        }
        if let Some(adjusted_call) = adjusted_call {
            log.note(
                "model: the server rejected or ignored the output cap; retrying with another",
            )?;
            budget.refund(started, Instant::now());
            call = Cow::Owned(adjusted_call);
            continue;
        }
        let cause = match reply {
            Ok(reply) => return accept(session, permit, &call, attempt.response, reply).await,
            Err(_) if attempt.ran_out_of_time => return Ok(TurnOutcome::Stop(StopReason::Timeout)),
            Err(problem) => attempt.cause(problem),
        };
        log.note(format_args!("model: {cause}"))?;
        if let Some(attribution) = attempt.response.verdict {
            return Ok(outcome_of(attribution, &call, attempt.response, cause));
        }
        let class = session.classify(&call, &attempt);
        match class {
            ErrorClass::ContextFull => return Ok(TurnOutcome::ContextFull(attempt.response)),
            ErrorClass::UnparsableOutput => {
                permit.spend();
                return Ok(TurnOutcome::UnparsableOutput { response: attempt.response, cause });
            }
            ErrorClass::Transient(_) | ErrorClass::RateLimit(_) => {}
            _ => return give_up(session, &call, attempt, class, cause).await,
        }
        if let Some(relay) = &mut relay {
            relay.note_delay(&cause);
        }
        budget.refund(started, Instant::now());
        if attempt.is_relayed {
            return Ok(TurnOutcome::Interrupted(cause));
        }
        let keeps_retrying =
            || session.keeps_retrying(attempt.response.status, first_try.elapsed());
        let Some(pause) =
            retries.next_pause(class, endpoint.accepted_requests(), started, keeps_retrying)
        else {
            return give_up(session, &call, attempt, class, cause).await;
        };
        if matches!(class, ErrorClass::RateLimit(_)) {
            endpoint.back_off_until(Instant::now() + pause);
        } else {
            sleep_refunded(session, pause).await;
        }
    }
}

/// Counts a complete reply as a turn, and checks whether the server truncated its prompt.
async fn accept(
    session: &ModelSession<'_>,
    permit: TurnPermit<'_>,
    call: &Call,
    response: Response,
    reply: Value,
) -> Result<TurnOutcome, Failure> {
    let usage = call.api.usage(&reply);
    session.add_usage(usage);
    let has_reasoning = !call.api.reply(&reply).reasoning.is_empty();
    let before = session.context_usage();
    let mut is_truncated = false;
    if let Some(now) = before.next(call.body.len(), usage, has_reasoning) {
        session.set_context_usage(now);
        is_truncated = before.suggests_truncation(&now)
            && diagnosis::confirms_truncation(session, call, usage.input_tokens.unwrap_or(0)).await;
    }
    if is_truncated && session.budget.turns() == 0 {
        return Err(session.failure(&format!("{PROMPT_TOO_LONG}: {TRUNCATION}")));
    }
    permit.spend();
    session.note_working_api(call.api);
    if is_truncated {
        session.mark_truncated();
        session.log.note(format_args!("model: {TRUNCATION}"))?;
        let has_warned = session.endpoint.server.truncates.swap(true, Ordering::Relaxed);
        if !has_warned {
            let url = session.endpoint.public_url();
            tracing::warn!("{url}: {TRUNCATION}. Such episodes end with `token_limit`.");
        }
        return Ok(TurnOutcome::Stop(StopReason::TokenLimit));
    }
    if session.budget.time_left().is_zero() {
        return Ok(TurnOutcome::Stop(StopReason::Timeout));
    }
    Ok(TurnOutcome::Answered { response, reply })
}

/// Returns the request to send instead, if the server rejected or ignored the output cap. An ignored
/// cap is also recorded on the endpoint.
fn adjust_output_cap(
    session: &ModelSession<'_>,
    call: &Call,
    attempt: &Attempt,
    reply: Option<&Value>,
) -> Option<Call> {
    let Some(reply) = reply else {
        let is_rejected = !attempt.is_relayed && errors::rejects_output_cap(&attempt.response);
        return if is_rejected { call.with_lower_cap() } else { None };
    };
    let generated = reply["usage"]["completion_tokens"].as_u64()?;
    if generated <= session.output_cap()? || session.endpoint.recording().is_some() {
        return None;
    }
    let adjusted_call = call.with_max_tokens(generated)?;
    session.endpoint.server.ignores_cap.store(true, Ordering::Relaxed);
    (!attempt.is_relayed).then_some(adjusted_call)
}

/// Whether a reply stops in its reasoning or in a tool call, which suggests an abort. SGLang's
/// Messages API and vLLM's Responses API report an aborted reply as complete.
fn may_be_aborted(session: &ModelSession<'_>, call: &Call, response: &Value) -> bool {
    let endpoint = session.endpoint;
    let reports_aborts =
        call.api == Api::Chat || endpoint.is_claude() || endpoint.recording().is_some();
    if reports_aborts || call.is_from_program {
        return false;
    }
    let reply = call.api.reply(response);
    call.api.dialect().finish(response) == Ok(Finish::Complete)
        && reply.calls.is_empty()
        && (reply.text.trim().is_empty() || has_call_markup(&reply.text))
}

/// Decides whether the agent or the server caused a failure that will not be retried.
async fn give_up(
    session: &ModelSession<'_>,
    call: &Call,
    mut attempt: Attempt,
    class: ErrorClass,
    cause: String,
) -> Result<TurnOutcome, Failure> {
    let is_rejected = class == ErrorClass::BadRequest && !attempt.is_capacity_error(call);
    let started = Instant::now();
    let diagnosis =
        if is_rejected && diagnosis::is_near_context_size(session, call, &attempt.response).await {
            Diagnosis::Agent(Attribution::ContextFull)
        } else if is_rejected && call.is_from_program {
            Diagnosis::Inconclusive
        } else {
            diagnosis::diagnose(session, call, &attempt).await
        };
    session.budget.refund(started, Instant::now());
    match (class, diagnosis) {
        (_, Diagnosis::Agent(attribution)) => {
            session.log.note("model: the server works, so the request caused that failure")?;
            if attempt.transport_error.is_some() {
                let body = call.api.error_body(&cause).to_string().into();
                attempt.response = Response { status: 502, body, ..Response::default() };
            }
            attempt.response.verdict = Some(attribution);
            session.record(call, &Attempt { duration: Duration::ZERO, ..attempt.clone() })?;
            Ok(outcome_of(attribution, call, attempt.response, cause))
        }
        (ErrorClass::BadRequest, _) => {
            Ok(TurnOutcome::Rejected { response: attempt.response, cause })
        }
        (
            ErrorClass::Config(hint),
            Diagnosis::Inconclusive | Diagnosis::ControlFailed(ErrorClass::Config(_)),
        ) => {
            let url = session.endpoint.public_url();
            let model = &session.endpoint.model;
            Err(Failure::Config(format!("{url} rejected `{model}` with {cause}\n{hint}")))
        }
        _ => Err(session.failure(&cause)),
    }
}

fn outcome_of(
    attribution: Attribution,
    call: &Call,
    response: Response,
    cause: String,
) -> TurnOutcome {
    match attribution {
        Attribution::ContextFull => TurnOutcome::ContextFull(response),
        _ if call.is_from_program => TurnOutcome::Rejected { response, cause },
        _ => TurnOutcome::Stop(StopReason::Failed),
    }
}

/// Sleeps without using the agent's time.
async fn sleep_refunded(session: &ModelSession<'_>, duration: Duration) {
    let now = Instant::now();
    session.budget.refund(now, now + duration);
    tokio::time::sleep(duration).await;
}

/// Waits for the rate-limit backoff that all episodes share. Returns whether there was one.
async fn wait_for_shared_backoff(session: &ModelSession<'_>) -> bool {
    let mut has_waited = false;
    while let Some(left) =
        session.endpoint.backoff_deadline().checked_duration_since(Instant::now())
    {
        // The jitter keeps the episodes from all retrying at once.
        sleep_refunded(session, left.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
        has_waited = true;
    }
    has_waited
}
