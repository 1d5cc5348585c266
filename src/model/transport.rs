//! Sends one request, and reads its response to the last byte.

use super::budget::Budget;
use super::call::{Attempt, Call};
use super::endpoint::Endpoint;
use super::sse::{self, EventSplitter};
use anyhow::{Result, ensure};
use serde_json::Value;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// A stream's events take about fifty times the bytes of the text that they carry.
const MAX_RESPONSE_BYTES: usize = 128 << 20;

/// A client that waits for a call and receives its events as they arrive.
pub trait Relay: Send {
    /// `data` is the event's data, if that is a JSON object.
    fn forward_event(&mut self, event: &[u8], data: Option<&Value>);
    /// Reports that an attempt failed through no fault of the request.
    fn note_delay(&mut self, cause: &str);
    /// Returns the cause of the delay, if the client disconnected during it.
    fn abandoned_cause(&self) -> Option<String>;
}

#[derive(Debug, thiserror::Error)]
#[error("no complete reply within {} s", .0.as_secs_f64())]
struct TimedOut(Duration);

/// Makes one attempt. `timeout` applies to the whole response, or to each event of a stream.
pub async fn send(
    call: &Call,
    endpoint: &Endpoint,
    budget: &Budget,
    timeout: Duration,
    relay: Option<&mut (dyn Relay + '_)>,
) -> Attempt {
    let mut attempt = Attempt::default();
    let started = Instant::now();
    let result = receive(call, &mut attempt, endpoint, budget, timeout, relay).await;
    attempt.duration = started.elapsed();
    if let Err(error) = result {
        attempt.timed_out = error.is::<TimedOut>();
        attempt.transport_error = Some(format!("{error:#}"));
    }
    if !attempt.response.is_success() {
        attempt.response.body = endpoint.redact(&attempt.response.body);
    }
    attempt
}

/// Fills in `attempt` as the response arrives, so that a partial response survives an error.
async fn receive(
    call: &Call,
    attempt: &mut Attempt,
    endpoint: &Endpoint,
    budget: &Budget,
    timeout: Duration,
    mut relay: Option<&mut (dyn Relay + '_)>,
) -> Result<()> {
    let Attempt { response, is_relayed, ran_out_of_time, .. } = attempt;
    let started = Instant::now();
    let mut deadline = started + timeout;
    // If the agent's clock is paused during the call, only this limit ends an endless stream.
    let total_timeout = (!budget.includes_model).then(|| timeout.max(budget.time));
    let post = endpoint.post(&call.path, &call.headers, call.body.clone());
    let (head, mut body) = timeout_at(deadline, post).await.map_err(|_| TimedOut(timeout))??;
    *response = head;

    let mut splitter = EventSplitter::default();
    let mut has_started = false;
    let mut has_failed = false;
    loop {
        let chunk = timeout_at(deadline, body.chunk()).await.map_err(|_| TimedOut(timeout))??;
        if let Some(total_timeout) = total_timeout
            && chunk.is_some()
            && started.elapsed() > total_timeout
        {
            return Err(TimedOut(total_timeout).into());
        }
        response.body.extend_from_slice(chunk.as_deref().unwrap_or_default());
        let size = response.body.len();
        ensure!(size <= MAX_RESPONSE_BYTES, "the response is over {} MB", MAX_RESPONSE_BYTES >> 20);
        if response.is_success() && sse::is_stream(&response.body) {
            let mut unterminated = chunk.is_none().then(|| splitter.rest(&response.body));
            while let Some(event) = splitter.next(&response.body).or_else(|| unterminated.take()) {
                let data = sse::data(event);
                has_failed |= data.as_ref().and_then(sse::failure).is_some();
                let is_content = data.as_ref().is_some_and(|data| data["type"] != "ping");
                has_started |= is_content && !has_failed;
                if is_content {
                    deadline = Instant::now() + timeout;
                }
                // Nothing is relayed until the reply starts, so that a retry is still possible.
                if has_started && let Some(relay) = &mut relay {
                    let redacted = has_failed.then(|| endpoint.redact(event));
                    relay.forward_event(redacted.as_deref().unwrap_or(event), data.as_ref());
                    *is_relayed = true;
                }
                *ran_out_of_time |= is_content && !has_failed && budget.time_left().is_zero();
            }
        }
        if chunk.is_none() || *ran_out_of_time {
            if has_failed {
                response.body = endpoint.redact(&response.body);
            }
            return Ok(());
        }
    }
}
