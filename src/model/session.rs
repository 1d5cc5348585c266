//! An episode's access to its model: every call is held to the budget, retried and recorded.

use super::budget::Budget;
use super::config::ModelConfig;
use super::endpoint::{Endpoint, Response};
use super::refusal::{self, Refusal};
use super::trace::Trace;
use crate::base::log::EpisodeLog;
use crate::base::outcome::{ErrorKind, Failure, StopReason, Usage};
use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_RETRIES: usize = 5;
/// However short the budget, a server that has answered before gets this long to answer again.
const LEAST_PATIENCE: Duration = Duration::from_secs(30);
/// A server that asks for a longer wait is given up on.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);

pub enum Answer<T> {
    Reply(T),
    /// A budget is spent, or the context is full.
    Stop(StopReason),
}

pub struct ModelSession<'a> {
    pub endpoint: &'a Endpoint,
    pub config: &'a ModelConfig,
    budget: &'a Budget,
    log: &'a EpisodeLog,
    trace: Mutex<Trace>,
    usage: Mutex<Usage>,
}

impl<'a> ModelSession<'a> {
    pub fn new(
        endpoint: &'a Endpoint,
        config: &'a ModelConfig,
        budget: &'a Budget,
        log: &'a EpisodeLog,
        trace: PathBuf,
    ) -> Self {
        let trace = Mutex::new(Trace::new(trace));
        Self { endpoint, config, budget, log, trace, usage: Mutex::default() }
    }

    pub fn usage(&self) -> Usage {
        *self.usage.lock().unwrap()
    }

    /// One turn. `read` says why a successful response is unusable, if it is.
    ///
    /// A request that is under way when the time runs out is awaited all the same: only its end
    /// tells a slow model, whose episode is scored, from a dead one, whose episode is an error.
    pub async fn call<T>(
        &self,
        path: &str,
        body: Bytes,
        read: impl Fn(&[u8]) -> Result<(T, Usage), String>,
    ) -> Result<Answer<T>, Failure> {
        if self.budget.turns() >= self.budget.max_turns {
            return Ok(Answer::Stop(StopReason::MaxTurns));
        }
        if self.budget.time_left().is_zero() && self.budget.turns() > 0 {
            return Ok(Answer::Stop(StopReason::Timeout));
        }
        let mut pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(Duration::from_secs(8))
            .with_max_times(self.config.max_retries.map_or(DEFAULT_RETRIES, |count| count.get()))
            .with_jitter()
            .build();
        loop {
            let began = Instant::now();
            let (refusal, cause) = match self.attempt(path, &body).await? {
                Ok(response) => {
                    let unusable =
                        match (200..300).contains(&response.status).then(|| read(&response.body)) {
                            Some(Ok((reply, usage))) => return Ok(self.accept(reply, usage)),
                            Some(Err(why)) => format!(" ({why})"),
                            None => String::new(),
                        };
                    let cause = format!(
                        "status {}{unusable}: {}",
                        response.status,
                        refusal::message(&response)
                    );
                    (refusal::classify(&response, self.endpoint.has_answered()), cause)
                }
                // Another attempt as long as the whole budget could be of no use.
                Err(cause) if began.elapsed() >= self.budget.time => (Refusal::Final, cause),
                Err(cause) => (Refusal::Passing(None), cause),
            };
            self.log.note(format_args!("model: {cause}"))?;
            let url = self.endpoint.public_url();
            let pause = match refusal {
                Refusal::ContextFull => return Ok(Answer::Stop(StopReason::TokenLimit)),
                Refusal::Settings(advice) => {
                    let model = &self.endpoint.model;
                    return Err(Failure::Settings(format!(
                        "{url} refuses `{model}` with {cause}\n{advice}"
                    )));
                }
                Refusal::Final => None,
                Refusal::Passing(asked) => pauses.next().map(|pause| asked.unwrap_or(pause)),
            };
            let Some(pause) = pause.filter(|pause| *pause <= MAX_RETRY_AFTER) else {
                return Err(Failure::of(ErrorKind::Model, format_args!("{url}: {cause}")));
            };
            tokio::time::sleep(pause).await;
            self.budget.refund(began.elapsed());
        }
    }

    fn accept<T>(&self, reply: T, usage: Usage) -> Answer<T> {
        self.budget.spend_turn();
        *self.usage.lock().unwrap() += usage;
        match self.budget.time_left().is_zero() {
            true => Answer::Stop(StopReason::Timeout),
            false => Answer::Reply(reply),
        }
    }

    /// One recorded exchange. The inner error says why no response came.
    async fn attempt(&self, path: &str, body: &Bytes) -> Result<Result<Response, String>, Failure> {
        let turn = self.budget.turns() + 1;
        let patience = match turn {
            1 => self.budget.time,
            _ => self.budget.time.max(LEAST_PATIENCE),
        };
        let deadline = self
            .config
            .request_timeout
            .map_or(DEFAULT_REQUEST_TIMEOUT, |time| time.0)
            .min(patience);
        let began = Instant::now();
        let response =
            match tokio::time::timeout(deadline, self.endpoint.post(path, body.clone())).await {
                Ok(response) => response.map_err(|error| format!("{error:#}")),
                Err(_) => Err(format!("no reply within {} s", deadline.as_secs_f64())),
            };
        self.trace.lock().unwrap().record(turn, path, body, began.elapsed(), response.as_ref())?;
        Ok(response)
    }
}
