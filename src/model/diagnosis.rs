//! Finds the cause of a failed call with control requests. Error messages are not enough, because
//! an agent can influence their wording.

use super::call::{Attempt, Call};
use super::context;
use super::control::{self, ParsedRequest};
use super::errors::{self, ErrorClass};
use super::response::{Attribution, Response};
use super::session::ModelSession;
use serde_json::Value;

/// To blame the request, the control must succeed and the request then fail this many times. A
/// server that fails at random does that with a probability of at most 0.25 per round.
const ROUNDS: usize = 6;
/// Fewer rounds are enough for a 4xx status, which an unreliable server rarely returns.
const CLIENT_ERROR_ROUNDS: usize = 2;
/// Larger than the variation in one prompt's token count between the servers behind a gateway.
const PROBE_TOKENS: usize = 1000;

pub enum Diagnosis {
    /// The agent caused the failure.
    Agent(Attribution),
    /// The control request failed too, with this error.
    ControlFailed(ErrorClass),
    Inconclusive,
}

/// Sends a request that costs no turn and is not traced. Its tokens count towards the usage.
async fn probe(session: &ModelSession<'_>, call: &Call) -> Result<Value, Attempt> {
    let attempt = session.send(call, None).await;
    let reply = attempt.reply(call.api).map_err(|_| attempt)?;
    session.add_usage(call.api.usage(&reply));
    Ok(reply)
}

/// Diagnoses a call that will not be retried.
pub async fn diagnose(session: &ModelSession<'_>, call: &Call, failed: &Attempt) -> Diagnosis {
    // The operator wrote the first request of `react`, and filtering of a reply is random.
    let may_be_agents_fault =
        call.is_from_program || session.budget.turns() > 0 && !failed.response.is_success();
    if may_be_agents_fault && !failed.is_capacity_error(call) {
        compare_with_control(session, call).await
    } else {
        Diagnosis::Inconclusive
    }
}

pub async fn compare_with_control(session: &ModelSession<'_>, call: &Call) -> Diagnosis {
    let Some(control) = control_for(session, call) else { return Diagnosis::Inconclusive };
    let mut client_errors = 0;
    for _ in 0..ROUNDS {
        if let Err(failed) = probe(session, &control).await {
            return Diagnosis::ControlFailed(session.classify(&control, &failed));
        }
        let Some(status) = failure_status(session, call).await else {
            return Diagnosis::Inconclusive;
        };
        if (400..500).contains(&status) {
            client_errors += 1;
        }
        if client_errors == CLIENT_ERROR_ROUNDS {
            break;
        }
    }
    // An image's bytes say nothing about its tokens.
    if call.is_from_program || call.has_new_images {
        return Diagnosis::Agent(Attribution::BadRequest);
    }
    let missing_bytes = call.body.len().saturating_sub(control.body.len());
    match ParsedRequest::of(call).with_neutral_last_turn(missing_bytes) {
        Some(same_length) if failure_status(session, &same_length).await.is_some() => {
            Diagnosis::Agent(Attribution::ContextFull)
        }
        _ => Diagnosis::Agent(Attribution::BadRequest),
    }
}

/// Sends the request again, and returns the HTTP status if it fails for a reason other than load.
async fn failure_status(session: &ModelSession<'_>, call: &Call) -> Option<u16> {
    let failed = probe(session, call).await.err()?;
    (!failed.is_capacity_error(call)).then_some(failed.response.status)
}

/// Builds the control request. A program controls its whole request. With `react`, the agent
/// controls only the last turn.
fn control_for(session: &ModelSession<'_>, call: &Call) -> Option<Call> {
    if session.endpoint.recording().is_some() {
        return None;
    }
    let request = ParsedRequest::of(call);
    if !call.is_from_program {
        return request.with_neutral_last_turn(0);
    }
    let api = session.working_api().unwrap_or(call.api);
    Some(control::minimal(session, api, request.turns(), request.is_streamed()))
}

/// Whether a minimal request gets the same error, so that the agent's request was not the cause.
pub async fn rejects_every_request(session: &ModelSession<'_>, cause: &str) -> bool {
    let Some(api) = session.working_api().filter(|_| session.endpoint.recording().is_none()) else {
        return false;
    };
    // Ignore words with digits, because request ids and timestamps vary.
    let words = |text: &str| {
        let words = text.split_whitespace().filter(|it| !it.contains(char::is_numeric));
        words.collect::<String>()
    };
    let probed = probe(session, &control::minimal(session, api, 0, false)).await;
    probed.is_err_and(|failed| words(&failed.cause(None)) == words(cause))
}

/// Whether a rejected request is near a context size that the error names, the operator has
/// set, or the server lists.
pub async fn is_near_context_size(
    session: &ModelSession<'_>,
    call: &Call,
    response: &Response,
) -> bool {
    let used = session.context_usage();
    let is_near = |size| used.is_near(call.body.len(), size);
    let configured = session.config.max_total_tokens.map(|count| u64::from(count.0));
    used.total_tokens() > 0
        && (context::sizes_in(&errors::message(response)).chain(configured).any(is_near)
            || session.endpoint.context_size().await.is_some_and(is_near))
}

/// Whether a longer history leaves the prompt's token count about the same.
pub async fn confirms_truncation(
    session: &ModelSession<'_>,
    call: &Call,
    prompt_tokens: u64,
) -> bool {
    let request = ParsedRequest::of(call);
    if request.allows_truncation() || session.endpoint.recording().is_some() {
        return false;
    }
    let Some(longer) = request.with_oldest_message(PROBE_TOKENS) else { return false };
    let counted =
        probe(session, &longer).await.ok().and_then(|it| call.api.usage(&it).input_tokens);
    counted.is_some_and(|count| count.saturating_sub(prompt_tokens) < PROBE_TOKENS as u64 / 2)
}
