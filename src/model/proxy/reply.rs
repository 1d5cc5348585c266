//! What goes back to the agent.

use crate::model::api::Api;
use crate::model::call::Relay;
use crate::model::events;
use crate::model::response::Response;
use axum::body::Body;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde_json::Value;
use std::io;
use tokio::sync::{mpsc, oneshot};

pub type Answer = hyper::Response<Body>;

/// None of the server's headers is passed on, as they name the operator's account. All that may
/// be tried again has been.
fn answer(status: StatusCode, is_stream: bool, body: Body) -> Answer {
    let mut answer = Answer::new(body);
    *answer.status_mut() = status;
    let kind = if is_stream { "text/event-stream" } else { "application/json" };
    answer.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    if !status.is_success() {
        answer.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    answer
}

pub fn json_answer(status: StatusCode, body: &Value) -> Answer {
    answer(status, false, body.to_string().into())
}

pub fn error(api: Api, status: StatusCode, message: &str) -> Answer {
    json_answer(status, &api.error_body(message))
}

/// Answers one request: whole, or with a stream, which ends when this is dropped.
pub struct Replier {
    /// The proxy asked for a chunk with the usage, and the agent did not.
    pub hides_usage: bool,
    api: Api,
    head: Option<oneshot::Sender<Answer>>,
    stream: Option<mpsc::UnboundedSender<io::Result<Vec<u8>>>>,
    delay: Option<String>,
}

impl Replier {
    pub fn new(api: Api, head: oneshot::Sender<Answer>) -> Self {
        Self { hides_usage: false, api, head: Some(head), stream: None, delay: None }
    }

    /// Nothing is sent once a stream has begun.
    fn send(&mut self, answer: Answer) {
        self.head.take().map(|head| head.send(answer));
    }

    pub fn refuse(&mut self, message: &str) {
        self.send(error(self.api, StatusCode::BAD_REQUEST, message));
    }

    pub fn forward(&mut self, response: Response) {
        let status = StatusCode::from_u16(response.status).unwrap_or(StatusCode::BAD_GATEWAY);
        self.send(answer(status, events::is_stream(&response.body), response.body.into()));
    }

    /// Breaks the connection, so that no client takes a part of a reply for all of it.
    pub fn abort(&mut self) {
        self.stream.take().map(|stream| stream.send(Err(io::ErrorKind::UnexpectedEof.into())));
    }
}

impl Relay for Replier {
    fn pass(&mut self, event: &[u8], data: Option<&Value>) {
        if self.stream.is_none() {
            let (stream, mut events) = mpsc::unbounded_channel();
            let events = futures_util::stream::poll_fn(move |context| events.poll_recv(context));
            // An agent that is still waiting has come to no harm from a delay.
            self.delay = self.given_up();
            self.send(answer(StatusCode::OK, true, Body::from_stream(events)));
            self.stream = Some(stream);
        }
        let is_usage = |data: &Value| {
            data["usage"].is_object() && data["choices"].as_array().is_some_and(Vec::is_empty)
        };
        if !(self.hides_usage && data.is_some_and(is_usage)) {
            self.stream.as_ref().map(|stream| stream.send(Ok(event.into())));
        }
    }

    fn delayed(&mut self, cause: &str) {
        self.delay = Some(cause.into());
    }

    fn given_up(&self) -> Option<String> {
        self.delay.clone().filter(|_| self.head.as_ref().is_none_or(oneshot::Sender::is_closed))
    }
}
