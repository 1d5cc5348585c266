//! Finds the cause of a failed call by experiment, as an agent can influence an error's wording.

use super::call::{Attempt, Call};
use super::context;
use super::control::{self, Request};
use super::refusal::{self, Refusal};
use super::response::{Response, Verdict};
use super::session::ModelSession;
use serde_json::Value;

/// How often the control must pass, and the request fail right after it, to blame the request.
const ROUNDS: usize = 2;
/// More than the token counts of one prompt differ between the servers behind a gateway.
const PROBE_TOKENS: usize = 1000;

pub(super) enum Diagnosis {
    /// The agent caused the failure.
    Agent(Verdict),
    /// The control failed too, like this.
    ControlFailed(Refusal),
    Inconclusive,
}

impl ModelSession<'_> {
    /// Sends a request that is no turn and stays out of the trace. Its tokens are paid for.
    async fn probe(&self, call: &Call) -> Result<Value, Attempt> {
        let attempt = self.send(call, None).await;
        let reply = attempt.reply(call.api).map_err(|_| attempt)?;
        self.add_usage(call.api.usage(&reply));
        Ok(reply)
    }

    /// For a call that has failed for good.
    pub(super) async fn diagnose(&self, call: &Call, failed: &Attempt) -> Diagnosis {
        // The operator wrote the first request of `react`, and a reply is filtered by chance.
        let is_agents =
            call.is_from_program || self.budget.turns() > 0 && !failed.response.is_success();
        if is_agents && !failed.is_lack_of_capacity(call) {
            self.compare_with_control(call).await
        } else {
            Diagnosis::Inconclusive
        }
    }

    pub(super) async fn compare_with_control(&self, call: &Call) -> Diagnosis {
        let Some(control) = self.control_for(call) else { return Diagnosis::Inconclusive };
        for _ in 0..ROUNDS {
            if let Err(failed) = self.probe(&control).await {
                return Diagnosis::ControlFailed(self.classify(&control, &failed));
            }
            if !self.fails_again(call).await {
                return Diagnosis::Inconclusive;
            }
        }
        if call.is_from_program {
            return Diagnosis::Agent(Verdict::BadRequest);
        }
        let missing_bytes = call.body.len().saturating_sub(control.body.len());
        match Request::of(call).with_harmless_last_turn(missing_bytes) {
            Some(as_long) if self.fails_again(&as_long).await => {
                Diagnosis::Agent(Verdict::ContextFull)
            }
            _ => Diagnosis::Agent(Verdict::BadRequest),
        }
    }

    async fn fails_again(&self, call: &Call) -> bool {
        self.probe(call).await.is_err_and(|failed| !failed.is_lack_of_capacity(call))
    }

    /// A program chooses all of its request. With `react` only the last turn is new and the agent's.
    fn control_for(&self, call: &Call) -> Option<Call> {
        if self.endpoint.recording().is_some() {
            return None;
        }
        let request = Request::of(call);
        if !call.is_from_program {
            return request.with_harmless_last_turn(0);
        }
        let api = self.working_api().unwrap_or(call.api);
        Some(control::minimal(self, api, request.turns(), request.is_streamed()))
    }

    /// Whether a minimal request gets the same error, which then was not about the agent's request.
    pub(super) async fn rejects_every_request(&self, cause: &str) -> bool {
        let Some(api) = self.working_api().filter(|_| self.endpoint.recording().is_none()) else {
            return false;
        };
        // Request ids and times differ between two errors.
        let words = |text: &str| {
            let words = text.split_whitespace().filter(|it| !it.contains(char::is_numeric));
            words.collect::<String>()
        };
        let probed = self.probe(&control::minimal(self, api, 0, false)).await;
        probed.is_err_and(|failed| words(&failed.cause(None)) == words(cause))
    }

    /// Whether a rejected request is near a context size that the error names, the operator has
    /// set, or the server lists.
    pub(super) async fn is_near_context_size(&self, call: &Call, response: &Response) -> bool {
        let used = self.context_use();
        let is_near = |size| used.is_near(call.body.len(), size);
        let configured = self.config.max_total_tokens.map(|count| u64::from(count.0));
        used.total_tokens() > 0
            && (context::sizes_in(&refusal::message(response)).chain(configured).any(is_near)
                || self.endpoint.context_size().await.is_some_and(is_near))
    }

    /// Whether a longer history leaves the prompt's token count about the same.
    pub(super) async fn confirms_truncation(&self, call: &Call, prompt_tokens: u64) -> bool {
        let request = Request::of(call);
        if request.allows_truncation() || self.endpoint.recording().is_some() {
            return false;
        }
        let Some(longer) = request.with_oldest_message(PROBE_TOKENS) else { return false };
        let counted =
            self.probe(&longer).await.ok().and_then(|it| call.api.usage(&it).input_tokens);
        counted.is_some_and(|count| count.saturating_sub(prompt_tokens) < PROBE_TOKENS as u64 / 2)
    }
}
