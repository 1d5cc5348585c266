//! The service's routes, and how it listens, drains and stops.

use super::admission;
use super::request::ApiError;
use super::service::Service;
use super::token::Token;
use crate::base::text;
use crate::dataset::MAX_ROW_BYTES;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, ORIGIN, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use rustix::net::sockopt;
use serde_json::json;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

const MAX_BODY_BYTES: usize = MAX_ROW_BYTES;
/// Keepalive probes detect a client whose machine is gone, and keep a NAT mapping open.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
/// How long clients get to read the last results.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

struct Server {
    service: Arc<Service>,
    token: Option<Token>,
    cancel: CancellationToken,
}

/// Serves requests until the service has drained, or `cancel` has aborted its episodes.
pub async fn listen(
    listener: TcpListener,
    service: Arc<Service>,
    token: Option<Token>,
    cancel: CancellationToken,
) -> io::Result<()> {
    let routes = Router::new()
        .route("/v1/rollouts", post(rollouts))
        .route("/health", get(health))
        .fallback(async || {
            error(StatusCode::NOT_FOUND, "there is only POST /v1/rollouts, and GET /health")
        })
        .with_state(Arc::new(Server { service: service.clone(), token, cancel: cancel.clone() }));
    // The server keeps listening while it drains, so that `/health` can report that.
    let drained = CancellationToken::new();
    let server = axum::serve(listener.tap_io(configure_socket), routes.into_make_service())
        .with_graceful_shutdown(drained.clone().cancelled_owned());
    let draining = async {
        service.drain.cancelled().await;
        while !service.is_idle() && !cancel.is_cancelled() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        drained.cancel();
        tokio::time::sleep(DRAIN_TIMEOUT).await;
    };
    tokio::select! {
        served = server => served,
        () = draining => Ok(()),
    }
}

fn configure_socket(connection: &mut TcpStream) {
    let _ = connection.set_nodelay(true);
    let _ = sockopt::set_socket_keepalive(&*connection, true);
    let _ = sockopt::set_tcp_keepidle(&*connection, KEEPALIVE_IDLE);
}

async fn health(State(server): State<Arc<Server>>) -> Response {
    let status = if server.service.drain.is_cancelled() {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::OK
    };
    (status, Json(server.service.health())).into_response()
}

impl Server {
    fn authorize(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        match (&self.token, headers.get(AUTHORIZATION)) {
            (Some(token), Some(given)) if token.accepts(given.as_bytes()) => Ok(()),
            (Some(_), _) => Err(ApiError::Unauthorized),
            // Any web page can make a browser post to loopback.
            (None, _) if headers.contains_key(ORIGIN) => Err(ApiError::BadRequest(
                "with --no-auth, requests from a web page are rejected".into(),
            )),
            (None, _) => Ok(()),
        }
    }
}

async fn rollouts(
    State(server): State<Arc<Server>>,
    request: Request,
) -> Result<Response, ApiError> {
    server.authorize(request.headers())?;
    let too_large = || {
        ApiError::TooLarge(format!(
            "the request body is incomplete, or larger than {} MB",
            MAX_BODY_BYTES >> 20
        ))
    };
    if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    let body = axum::body::to_bytes(request.into_body(), MAX_BODY_BYTES).await;
    let (body, service) = (body.map_err(|_| too_large())?, server.service.clone());
    let accepted = tokio::task::spawn_blocking(move || admission::accept(&service, &body)).await;
    let rollouts =
        accepted.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;

    // The body owns the episodes, so they are cancelled when its connection closes.
    let mut running = JoinSet::new();
    for rollout in rollouts {
        running.spawn(server.cancel.clone().run_until_cancelled_owned(rollout.run()));
    }
    // A response with a missing result is aborted, so that it can't be mistaken for a complete one.
    let lines = stream::poll_fn(move |context| running.poll_join_next(context)).map(|finished| {
        finished?.map(|(line, _queue_slot)| line).ok_or(io::Error::other("interrupted"))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

fn error(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": {"message": message}}))).into_response()
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, header) = match self {
            Self::BadRequest(_) => (StatusCode::BAD_REQUEST, None),
            Self::Unauthorized => (StatusCode::UNAUTHORIZED, Some((WWW_AUTHENTICATE, "Bearer"))),
            Self::TooLarge(_) => (StatusCode::PAYLOAD_TOO_LARGE, None),
            Self::Storage(_) => (StatusCode::CONFLICT, None),
            Self::Full => (StatusCode::TOO_MANY_REQUESTS, Some((RETRY_AFTER, "1"))),
            Self::Draining => (StatusCode::SERVICE_UNAVAILABLE, None),
        };
        let message = self.to_string();
        tracing::debug!("rejected a request: {}", text::one_line(&message));
        (AppendHeaders(header), error(status, &message)).into_response()
    }
}
