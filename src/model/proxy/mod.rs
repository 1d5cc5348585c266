//! The model API that an agent in a sandbox calls. The proxy forwards requests through the
//! episode's session, and determines why the agent stopped.

mod http;
mod reply;
mod request;

use super::api::{self, Api};
use super::budget::Budget;
use super::call::Call;
use super::diagnosis::{self, Diagnosis};
use super::session::ModelSession;
use super::sse;
use super::transport::Relay;
use super::turn::{self, TurnOutcome};
use crate::base::outcome::{Failure, StopReason};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use http::{ProxyServer, QueuedCall};
use reply::Responder;
use request::RewrittenRequest;
use std::collections::HashMap;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

/// How often the time limit is checked while an open call delays stopping the agent.
const TIMEOUT_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Twice the number of conversations that can have a call open.
const MAX_LOST_REPLIES: usize = 64;

pub struct Proxy<'a> {
    /// The agent's API key, which is valid only for this episode.
    pub token: String,
    /// Cancelled when the agent must stop.
    pub stop: CancellationToken,
    session: Option<&'a ModelSession<'a>>,
    budget: &'a Budget,
    has_network: bool,
    state: Mutex<ProxyState>,
}

/// What the proxy observed in an episode in which the model did not fail.
#[derive(Default)]
pub struct ProxyReport {
    /// The limit at which the proxy stopped the agent.
    pub exhausted_limit: Option<StopReason>,
    /// The last call found the context full.
    pub is_context_full: bool,
    /// Why the last malformed request was rejected.
    pub rejection: Option<String>,
}

#[derive(Default)]
struct ProxyState {
    report: ProxyReport,
    failure: Option<Failure>,
    /// Keyed by the hash of the conversation.
    unanswered: HashMap<u64, LostReply>,
    overflowed: Option<u64>,
    /// The error, if the server rejected the last call.
    last_rejection: Option<String>,
}

/// A call that got no reply because of an upstream failure.
struct LostReply {
    call: Call,
    cause: String,
    /// How many replies this conversation has lost.
    count: usize,
}

enum NextStep {
    Continue,
    Stop(StopReason),
    GiveUp(Box<LostReply>),
}

impl LostReply {
    /// Returns the cause if the agent's request was at fault, and a model error otherwise.
    async fn diagnose(self, session: &ModelSession<'_>) -> Result<String, Failure> {
        match diagnosis::compare_with_control(session, &self.call).await {
            Diagnosis::Agent(_) => Ok(self.cause),
            _ => Err(session.failure(&self.cause)),
        }
    }
}

impl<'a> Proxy<'a> {
    /// Without `has_network`, server-side tools that reach the internet are removed from requests.
    pub fn new(
        session: Option<&'a ModelSession<'a>>,
        budget: &'a Budget,
        has_network: bool,
    ) -> Self {
        let token = format!("sk-unirun-{}", uuid::Uuid::new_v4().simple());
        let stop = CancellationToken::new();
        Self { token, stop, session, budget, has_network, state: Mutex::default() }
    }

    /// Serves until `agent` ends, and then awaits the calls in flight. Only their results tell an
    /// agent that gave up on a dead model from one that failed.
    pub async fn serve<T, C: AsyncRead + AsyncWrite + Unpin + Send + 'static>(
        &self,
        mut connections: mpsc::UnboundedReceiver<C>,
        agent: impl Future<Output = T>,
    ) -> (T, Result<ProxyReport, Failure>) {
        let model = self.session.map_or("", |session| &session.endpoint.model);
        let (server, mut jobs) = ProxyServer::new(&self.token, model);
        let mut clients = JoinSet::new();
        let mut calls = FuturesUnordered::new();
        let mut agent = pin!(agent);
        let ended = loop {
            // An open call may still fail and be refunded, so wait for it unless the agent is
            // computing.
            let time_left = self.budget.time_left();
            if time_left.is_zero()
                && (calls.is_empty() || self.budget.is_overdrawn())
                && !self.stop.is_cancelled()
            {
                self.stop_agent(Ok(StopReason::Timeout));
            }
            tokio::select! {
                Some(()) = calls.next() => {}
                Some(job) = jobs.recv() => calls.push(self.handle(job)),
                Some(connection) = connections.recv() => {
                    clients.spawn(server.serve_connection(connection));
                }
                Some(_) = clients.join_next() => {}
                () = tokio::time::sleep(time_left.max(TIMEOUT_POLL_INTERVAL)) => {}
                ended = &mut agent => break ended,
            }
        };
        clients.shutdown().await;
        while self.state.lock().unwrap().failure.is_none() && calls.next().await.is_some() {}
        (ended, self.conclude().await)
    }

    async fn conclude(&self) -> Result<ProxyReport, Failure> {
        let ProxyState { mut report, failure, unanswered, last_rejection, .. } =
            std::mem::take(&mut *self.state.lock().unwrap());
        if let Some(failure) = failure {
            return Err(failure);
        }
        let Some(session) = self.session else { return Ok(report) };
        for lost in unanswered.into_values() {
            report.rejection = Some(lost.diagnose(session).await?);
        }
        if let Some(cause) = last_rejection
            && diagnosis::rejects_every_request(session, &cause).await
        {
            return Err(session.failure(&cause));
        }
        Ok(report)
    }

    fn stop_agent(&self, stop_cause: Result<StopReason, Failure>) {
        let state = &mut *self.state.lock().unwrap();
        match stop_cause {
            Ok(reason) => {
                state.report.exhausted_limit.get_or_insert(reason);
            }
            Err(failure) => {
                state.failure.get_or_insert(failure);
            }
        }
        self.stop.cancel();
    }

    async fn handle(&self, job: QueuedCall) {
        let QueuedCall { request, response, _slot } = job;
        let mut responder = Responder::new(request.api, response);
        let stop_cause = match self.session {
            _ if self.stop.is_cancelled() => return responder.reject("the episode has ended"),
            Some(session) => self.relay(session, request, &mut responder).await,
            None => {
                let problem = "the agent calls a model: give --base-url and --model";
                Err(Failure::Config(problem.into()))
            }
        };
        if let Some(stop_cause) = stop_cause.transpose() {
            responder.reject(&match &stop_cause {
                Ok(reason) => format!("the episode has ended: {reason}"),
                Err(_) => "the episode has ended: the model is not available".into(),
            });
            self.stop_agent(stop_cause);
        }
    }

    /// Forwards one request. Returns a stop reason if the agent must stop.
    async fn relay(
        &self,
        session: &ModelSession<'_>,
        request: Call,
        responder: &mut Responder,
    ) -> Result<Option<StopReason>, Failure> {
        let rewritten = match request::rewrite(request, session, self.has_network) {
            Ok(rewritten) => rewritten,
            Err(problem) => {
                responder.reject(&problem);
                self.state.lock().unwrap().report.rejection = Some(problem);
                return Ok(None);
            }
        };
        let RewrittenRequest { call, wants_usage, removed, .. } = &rewritten;
        if Api::of_path(&call.path).is_none() {
            if session.is_trace_full() {
                return Ok(Some(StopReason::TokenLimit));
            }
            let mut attempt = session.send(call, None).await;
            attempt.response.body = session.endpoint.redact(&attempt.response.body);
            session.record(call, &attempt)?;
            match attempt.transport_error {
                None => responder.forward(attempt.response),
                Some(_) => responder.reject("tokens can't be counted now"),
            }
            return Ok(None);
        }
        if !removed.is_empty() && self.budget.turns() == 0 {
            session.log.note(format_args!("removed from the request: {}", removed.join(", ")))?;
        }
        responder.hides_usage = call.api == Api::Chat && !wants_usage;
        let outcome = turn::run(session, call, Some(responder)).await?;

        match self.deliver(outcome, &rewritten, responder, session.config.max_retries()) {
            NextStep::Continue => Ok(None),
            NextStep::Stop(reason) => Ok(Some(reason)),
            NextStep::GiveUp(lost) => {
                let cause = lost.diagnose(session).await?;
                self.state.lock().unwrap().report.rejection = Some(cause);
                Ok(Some(StopReason::Failed))
            }
        }
    }

    fn deliver(
        &self,
        outcome: TurnOutcome,
        rewritten: &RewrittenRequest,
        responder: &mut Responder,
        max_retries: usize,
    ) -> NextStep {
        let RewrittenRequest { ref call, conversation, wants_stream, wants_usage, .. } = *rewritten;
        let state = &mut *self.state.lock().unwrap();
        state.last_rejection = match &outcome {
            TurnOutcome::Rejected { response, cause } if response.verdict.is_none() => {
                Some(cause.clone())
            }
            _ => None,
        };
        let lost = match outcome {
            TurnOutcome::Stop(reason) => return NextStep::Stop(reason),
            TurnOutcome::Answered { mut response, reply } => {
                state.report.is_context_full = false;
                if wants_stream && call.api == Api::Chat && !sse::is_stream(&response.body) {
                    response.body = api::as_events(&reply, wants_usage).into();
                }
                let lost = responder.abandoned_cause();
                responder.forward(response);
                lost
            }
            TurnOutcome::ContextFull(response) => {
                // The agent may shorten its history, but must not repeat the same request.
                if state.overflowed.replace(conversation) == Some(conversation) {
                    return NextStep::Stop(StopReason::TokenLimit);
                }
                state.report.is_context_full = true;
                responder.forward(response);
                None
            }
            TurnOutcome::Rejected { response, cause }
            | TurnOutcome::UnparsableOutput { response, cause } => {
                state.report.rejection = Some(cause);
                responder.forward(response);
                None
            }
            TurnOutcome::Interrupted(cause) => {
                responder.abort();
                Some(cause)
            }
        };
        // Only a complete reply in the same conversation clears a lost one.
        let earlier = state.unanswered.remove(&conversation).map_or(0, |lost| lost.count);
        let Some(cause) = lost else { return NextStep::Continue };
        let lost = LostReply { call: call.clone(), cause, count: earlier + 1 };
        if lost.count > max_retries || state.unanswered.len() >= MAX_LOST_REPLIES {
            return NextStep::GiveUp(lost.into());
        }
        state.unanswered.insert(conversation, lost);
        NextStep::Continue
    }
}
