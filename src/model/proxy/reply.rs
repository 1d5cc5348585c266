//! The proxy's responses to the agent.

use crate::model::api::Api;
use crate::model::response::Response;
use crate::model::sse;
use crate::model::transport::Relay;
use axum::body::Body;
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use serde_json::Value;
use std::io;
use tokio::sync::{mpsc, oneshot};

pub type HttpResponse = hyper::Response<Body>;

/// Forwards none of the server's headers, because they identify the operator's account. Errors are
/// marked as not retryable, because the proxy has already retried them.
fn build_response(status: StatusCode, is_stream: bool, body: Body) -> HttpResponse {
    let mut response = HttpResponse::new(body);
    *response.status_mut() = status;
    let kind = if is_stream { "text/event-stream" } else { "application/json" };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    if !status.is_success() {
        response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
    }
    response
}

pub fn json_response(status: StatusCode, body: &Value) -> HttpResponse {
    build_response(status, false, body.to_string().into())
}

pub fn error(api: Api, status: StatusCode, message: &str) -> HttpResponse {
    json_response(status, &api.error_body(message))
}

/// Responds to one request, with a complete body or with a stream that ends when this is dropped.
pub struct Responder {
    /// Set if the proxy requested the usage chunk and the agent did not.
    pub hides_usage: bool,
    api: Api,
    head: Option<oneshot::Sender<HttpResponse>>,
    stream: Option<mpsc::UnboundedSender<io::Result<Vec<u8>>>>,
    delay: Option<String>,
}

impl Responder {
    pub fn new(api: Api, head: oneshot::Sender<HttpResponse>) -> Self {
        Self { hides_usage: false, api, head: Some(head), stream: None, delay: None }
    }

    /// Does nothing once a response has started.
    fn send(&mut self, response: HttpResponse) {
        if let Some(head) = self.head.take() {
            // The agent may have disconnected.
            let _ = head.send(response);
        }
    }

    pub fn reject(&mut self, message: &str) {
        self.send(error(self.api, StatusCode::BAD_REQUEST, message));
    }

    pub fn forward(&mut self, response: Response) {
        let status = StatusCode::from_u16(response.status).unwrap_or(StatusCode::BAD_GATEWAY);
        self.send(build_response(status, sse::is_stream(&response.body), response.body.into()));
    }

    /// Breaks the connection, so that the client can't mistake a partial reply for a complete one.
    pub fn abort(&mut self) {
        if let Some(stream) = self.stream.take() {
            let _ = stream.send(Err(io::ErrorKind::UnexpectedEof.into()));
        }
    }
}

impl Relay for Responder {
    fn forward_event(&mut self, event: &[u8], data: Option<&Value>) {
        if self.stream.is_none() {
            let (stream, mut events) = mpsc::unbounded_channel();
            let events = futures_util::stream::poll_fn(move |context| events.poll_recv(context));
            // Forget the delay if the agent is still connected.
            self.delay = self.abandoned_cause();
            self.send(build_response(StatusCode::OK, true, Body::from_stream(events)));
            self.stream = Some(stream);
        }
        let is_usage = |data: &Value| {
            data["usage"].is_object() && data["choices"].as_array().is_some_and(Vec::is_empty)
        };
        let is_hidden = self.hides_usage && data.is_some_and(is_usage);
        if !is_hidden && let Some(stream) = &self.stream {
            let _ = stream.send(Ok(event.into()));
        }
    }

    fn note_delay(&mut self, cause: &str) {
        self.delay = Some(cause.into());
    }

    fn abandoned_cause(&self) -> Option<String> {
        self.delay.clone().filter(|_| self.head.as_ref().is_none_or(oneshot::Sender::is_closed))
    }
}
