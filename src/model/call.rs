//! One attempt at a model call, from the request to the last byte of the response.

use super::api::Api;
use super::budget::Budget;
use super::config::ModelConfig;
use super::endpoint::Endpoint;
use super::events::{self, Splitter};
use super::fields::Fields;
use super::refusal;
use super::response::Response;
use anyhow::{Result, ensure};
use bytes::Bytes;
use reqwest::header::HeaderMap;
use serde_json::Value;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// A stream's events take some fifty times the bytes of the text that they carry.
const MAX_RESPONSE_BYTES: usize = 128 << 20;
/// With less room than this for a reply, the context is as good as full.
const LEAST_CAP: u64 = 256;

#[derive(Clone)]
pub struct Call {
    pub api: Api,
    /// Below the base URL, with its query.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// A program in the sandbox wrote it, and not the runner.
    pub is_from_program: bool,
}

/// Whoever waits for a call, and wants its stream as it comes.
pub trait Relay: Send {
    /// `data` is the event's, if it is a JSON object.
    fn pass(&mut self, event: &[u8], data: Option<&Value>);
    /// An attempt has failed, through no fault of the request.
    fn delayed(&mut self, cause: &str);
    /// The cause of the delay, if the one who waited has left during it.
    fn given_up(&self) -> Option<String>;
}

#[derive(Clone, Default)]
pub struct Attempt {
    /// As much of it as came. The status is 0 if nothing did.
    pub response: Response,
    /// Why no more came.
    pub broken: Option<String>,
    pub is_relayed: bool,
    /// The model was still writing when the agent's time ended.
    pub ran_out_of_time: bool,
    /// It is `broken` by the request timeout.
    pub timed_out: bool,
    pub took: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error("no whole reply within {} s", .0.as_secs_f64())]
struct TimedOut(Duration);

impl Attempt {
    /// The error says why a successful response holds no reply.
    pub fn reply(&self, api: Api) -> Result<Value, Option<String>> {
        if !self.response.is_success() {
            return Err(None);
        }
        api.read(&self.response.body).map_err(Some)
    }

    /// `problem` is the error of `reply`.
    pub fn cause(&self, problem: Option<String>) -> String {
        self.broken.clone().unwrap_or_else(|| {
            let problem = problem.map(|why| format!(" ({why})")).unwrap_or_default();
            format!(
                "status {}{problem}: {}",
                self.response.status,
                refusal::message(&self.response)
            )
        })
    }

    /// A slow, overloaded or rate-limited server may pass a small request and fail a large one, so a
    /// control would prove nothing.
    pub fn is_lack_of_capacity(&self, call: &Call) -> bool {
        self.timed_out
            || self.ran_out_of_time
            || matches!(self.response.status, 408 | 503 | 504 | 524)
            || refusal::is_rate_limit(&self.response, &call.body)
    }
}

impl Call {
    pub fn new(api: Api, body: Bytes) -> Self {
        Self {
            api,
            path: api.path().into(),
            headers: HeaderMap::new(),
            body,
            is_from_program: false,
        }
    }

    /// For a server that has no room for the output cap. What room it has is then the lower limit,
    /// so the cap can go; the Messages API needs one, and gets half. `None` if nothing is left to try.
    pub fn with_less_cap(&self) -> Option<Self> {
        let mut fields: Fields<'_> = serde_json::from_slice(&self.body).ok()?;
        let cap = ModelConfig::CAP_FIELDS.into_iter().find_map(|key| fields.get(key).as_u64())?;
        fields.remove(&ModelConfig::CAP_FIELDS);
        if self.api == Api::Messages {
            fields.set("max_tokens", Some(cap / 2).filter(|half| *half >= LEAST_CAP)?.into());
        }
        Some(Self { body: fields.to_body().ok()?.into(), ..self.clone() })
    }

    /// The request with `max_tokens`, if the `generated` tokens exceed its `max_completion_tokens`.
    pub fn with_max_tokens(&self, generated: u64) -> Option<Self> {
        let mut fields: Fields<'_> = serde_json::from_slice(&self.body).ok()?;
        let cap = fields.get("max_completion_tokens").as_u64().filter(|cap| generated > *cap)?;
        fields.remove(&ModelConfig::CAP_FIELDS);
        fields.set("max_tokens", cap.into());
        Some(Self { body: fields.to_body().ok()?.into(), ..self.clone() })
    }

    /// `timeout` is for the whole response, or for each event of a stream.
    pub async fn attempt(
        &self,
        endpoint: &Endpoint,
        budget: &Budget,
        timeout: Duration,
        relay: Option<&mut (dyn Relay + '_)>,
    ) -> Attempt {
        let (mut attempt, began) = (Attempt::default(), Instant::now());
        let received = self.receive(&mut attempt, endpoint, budget, timeout, relay).await;
        attempt.took = began.elapsed();
        attempt.timed_out = received.as_ref().is_err_and(|error| error.is::<TimedOut>());
        attempt.broken = received.err().map(|error| format!("{error:#}"));
        if !attempt.response.is_success() {
            attempt.response.body = endpoint.conceal(&attempt.response.body);
        }
        attempt
    }

    async fn receive(
        &self,
        attempt: &mut Attempt,
        endpoint: &Endpoint,
        budget: &Budget,
        timeout: Duration,
        mut relay: Option<&mut (dyn Relay + '_)>,
    ) -> Result<()> {
        let Attempt { response, is_relayed, ran_out_of_time, .. } = attempt;
        let began = Instant::now();
        let mut deadline = began + timeout;
        // Where the agent's clock stands still, nothing else would end an endless stream.
        let longest = (!budget.includes_model).then(|| timeout.max(budget.time));
        let posted =
            timeout_at(deadline, endpoint.post(&self.path, &self.headers, self.body.clone()));
        let mut rest;
        (*response, rest) = posted.await.map_err(|_| TimedOut(timeout))??;

        let (mut splitter, mut has_begun, mut has_failed) = (Splitter::default(), false, false);
        loop {
            let chunk =
                timeout_at(deadline, rest.chunk()).await.map_err(|_| TimedOut(timeout))??;
            if let Some(longest) = longest.filter(|it| chunk.is_some() && began.elapsed() > *it) {
                return Err(TimedOut(longest).into());
            }
            response.body.extend_from_slice(chunk.as_deref().unwrap_or_default());
            let size = response.body.len();
            ensure!(
                size <= MAX_RESPONSE_BYTES,
                "the response is over {} MB",
                MAX_RESPONSE_BYTES >> 20
            );
            if response.is_success() && events::is_stream(&response.body) {
                let mut last = Some(splitter.rest(&response.body)).filter(|_| chunk.is_none());
                while let Some(event) = splitter.next(&response.body).or_else(|| last.take()) {
                    let data = events::data(event);
                    has_failed |= data.as_ref().and_then(events::failure).is_some();
                    // Until the reply begins, the call can still be tried again unnoticed.
                    let is_news = data.as_ref().is_some_and(|data| data["type"] != "ping");
                    has_begun |= is_news && !has_failed;
                    if is_news {
                        deadline = Instant::now() + timeout;
                    }
                    if let Some(relay) = relay.as_mut().filter(|_| has_begun) {
                        let concealed = has_failed.then(|| endpoint.conceal(event));
                        relay.pass(concealed.as_deref().unwrap_or(event), data.as_ref());
                        *is_relayed = true;
                    }
                    *ran_out_of_time |= is_news && !has_failed && budget.time_left().is_zero();
                }
            }
            if chunk.is_none() || *ran_out_of_time {
                if has_failed {
                    response.body = endpoint.conceal(&response.body);
                }
                return Ok(());
            }
        }
    }
}
