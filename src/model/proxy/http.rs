//! The proxy's HTTP server: authentication and routing.

use super::reply::{HttpResponse, error, json_response};
use crate::model::api::Api;
use crate::model::call::Call;
use axum::body::Body;
use hyper::body::Incoming;
use hyper::header::AUTHORIZATION;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::json;
use std::sync::Arc;
use subtle::ConstantTimeEq;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// The same as Anthropic's limit.
const MAX_REQUEST_BYTES: usize = 32 << 20;
/// Further requests from the episode are queued.
const MAX_CONCURRENT_CALLS: usize = 32;

pub struct QueuedCall {
    pub request: Call,
    pub response: oneshot::Sender<HttpResponse>,
    pub _slot: OwnedSemaphorePermit,
}

pub struct ProxyServer {
    token: String,
    model: String,
    slots: Arc<Semaphore>,
    jobs: mpsc::UnboundedSender<QueuedCall>,
}

/// Also recognises the paths that count tokens, which are not turns.
fn api_of(path: &str) -> Option<Api> {
    match path {
        "messages/count_tokens" => Some(Api::Messages),
        "responses/input_tokens" => Some(Api::Responses),
        _ => Api::of_path(path),
    }
}

impl ProxyServer {
    pub fn new(token: &str, model: &str) -> (Arc<Self>, mpsc::UnboundedReceiver<QueuedCall>) {
        let (jobs, inbox) = mpsc::unbounded_channel();
        let slots = Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS));
        (Arc::new(Self { token: token.into(), model: model.into(), slots, jobs }), inbox)
    }

    pub fn serve_connection<C: AsyncRead + AsyncWrite + Unpin>(
        self: &Arc<Self>,
        connection: C,
    ) -> impl Future<Output = ()> + use<C> {
        let server = self.clone();
        let service = hyper::service::service_fn(move |request| server.clone().response(request));
        let http = hyper::server::conn::http1::Builder::new();
        let served = http.serve_connection(TokioIo::new(connection), service);
        // The agent handles a broken connection itself.
        async { drop(served.await) }
    }

    fn has_token(&self, request: &Request<Incoming>) -> bool {
        let offered = [AUTHORIZATION.as_str(), "x-api-key", "api-key"].into_iter();
        let offered = offered.filter_map(|name| request.headers().get(name)?.to_str().ok());
        let mut keys = offered.filter_map(|value| value.rsplit(' ').next());
        keys.any(|key| key.as_bytes().ct_eq(self.token.as_bytes()).into())
    }

    async fn response(self: Arc<Self>, request: Request<Incoming>) -> anyhow::Result<HttpResponse> {
        let path = request.uri().path().trim_matches('/');
        let path = path.strip_prefix("v1/").unwrap_or(path).to_owned();
        let error_format = api_of(&path).unwrap_or_default();
        let api = match (request.method(), api_of(&path)) {
            // A start-up probe.
            (&Method::HEAD, _) => return Ok(HttpResponse::default()),
            _ if !self.has_token(&request) => {
                return Ok(error(
                    error_format,
                    StatusCode::UNAUTHORIZED,
                    "the key is not this episode's",
                ));
            }
            (&Method::GET, _) if path == "models" => {
                let model = json!({"id": self.model, "object": "model", "created": 0, "owned_by": "unirun"});
                return Ok(json_response(
                    StatusCode::OK,
                    &json!({"object": "list", "data": [model]}),
                ));
            }
            (&Method::POST, Some(api)) => api,
            _ => {
                let served =
                    "only POST /v1/chat/completions, /v1/responses and /v1/messages are served";
                return Ok(error(error_format, StatusCode::NOT_FOUND, served));
            }
        };

        let _slot = self.slots.clone().acquire_owned().await?;
        let (head, body) = request.into_parts();
        let Ok(body) = axum::body::to_bytes(Body::new(body), MAX_REQUEST_BYTES).await else {
            let problem =
                format!("the request is cut short, or over {} MB", MAX_REQUEST_BYTES >> 20);
            return Ok(error(api, StatusCode::PAYLOAD_TOO_LARGE, &problem));
        };
        let is_forwarded = |name: &str| name.starts_with("anthropic-") || name == "openai-beta";
        let headers = head.headers.iter().filter(|(name, _)| is_forwarded(name.as_str()));
        let request = Call {
            api,
            path: head.uri.query().map_or(path.clone(), |query| format!("{path}?{query}")),
            headers: headers.map(|(name, value)| (name.clone(), value.clone())).collect(),
            body,
            is_from_program: true,
            has_new_images: false,
        };
        let (response, receiver) = oneshot::channel();
        let _ = self.jobs.send(QueuedCall { request, response, _slot });
        Ok(receiver.await?)
    }
}
