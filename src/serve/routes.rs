//! The service's routes. Each parses its request and hands it on.

use super::batch::QueuedJob;
use super::error::{ApiError, Code};
use super::service::Service;
use super::session::{self, CallRequest, Command};
use super::{grade, openapi, request, rollouts, tasks};
use crate::base::threads::ThreadLimit;
use crate::dataset::MAX_ROW_BYTES;
use axum::body::{Body, HttpBody};
use axum::extract::rejection::QueryRejection;
use axum::extract::{self, FromRequestParts, Query, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use serde::de::DeserializeOwned;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use tokio::task::JoinSet;

type Shared = State<Arc<Service>>;
type Result<T = Response> = std::result::Result<T, ApiError>;

static REQUESTS: ThreadLimit = ThreadLimit::new();

/// The routes that need the token.
pub fn protected() -> Router<Arc<Service>> {
    Router::new()
        .route("/v1/tasks", get(list_tasks))
        .route(
            "/v1/rollouts",
            post(async |State(it), body| batch(it, body, rollouts::accept).await),
        )
        .route("/v1/grade", post(async |State(it), body| batch(it, body, grade::accept).await))
        .route("/v1/sessions", post(open_session))
        .route("/v1/sessions/{id}", delete(delete_session))
        .route("/v1/sessions/{id}/call", post(call))
        .route("/v1/sessions/{id}/exec", post(exec))
        .route("/v1/sessions/{id}/files/{*path}", get(read_file).put(write_file))
        .route("/v1/sessions/{id}/fork", post(fork))
        .route("/v1/sessions/{id}/grade", post(grade_session))
}

pub fn public() -> Router<Arc<Service>> {
    Router::new()
        .route("/health", get(health))
        .route("/openapi.json", get(async || Json(openapi::document())))
}

/// The parameters in a path, with a rejection in the API's own format.
struct Path<T>(T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = extract::Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|error| Code::BadRequest.with(error.body_text()))?.0))
    }
}

async fn read_body(body: Body, limit: usize) -> Result<Bytes> {
    let too_large = || {
        let problem = format!("the request body is incomplete, or larger than {} MB", limit >> 20);
        Code::TooLarge.with(problem)
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    axum::body::to_bytes(body, limit).await.map_err(|_| too_large())
}

async fn session_body(body: Body) -> Result<Bytes> {
    read_body(body, session::MAX_BYTES).await
}

async fn health(State(service): Shared) -> Response {
    let is_draining = service.shutdown.drain.is_cancelled();
    let status = if is_draining { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
    (status, Json(service.health())).into_response()
}

async fn list_tasks(
    State(service): Shared,
    page: std::result::Result<Query<tasks::Page>, QueryRejection>,
) -> Result {
    let Query(page) = page.map_err(|error| Code::BadRequest.with(error.body_text()))?;
    REQUESTS.run(move || Ok(Json(tasks::list(&service, page)?).into_response())).await
}

type Accept = fn(&Arc<Service>, &[u8]) -> Result<Vec<QueuedJob>>;

async fn batch(service: Arc<Service>, body: Body, accept: Accept) -> Result {
    let (body, cancel) = (read_body(body, MAX_ROW_BYTES).await?, service.shutdown.cancel.clone());
    let jobs = REQUESTS.run(move || accept(&service, &body)).await?;
    // The body owns the episodes, so they are cancelled when its connection closes.
    let mut running = JoinSet::new();
    for job in jobs {
        running.spawn(cancel.clone().run_until_cancelled_owned(job.run()));
    }
    // A response with a missing result is aborted, so that it can't be mistaken for a complete one.
    let lines = stream::poll_fn(move |context| running.poll_join_next(context)).map(|finished| {
        finished?.map(|(line, _queue_slot)| line).ok_or(io::Error::other("interrupted"))
    });
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

async fn open_session(State(service): Shared, body: Body) -> Result {
    let body = read_body(body, MAX_ROW_BYTES).await?;
    let shared = service.clone();
    let opened = REQUESTS.run(move || session::open(&shared, &body)).await?;
    Ok(Json(opened.into_response(&service).await?).into_response())
}

async fn delete_session(State(service): Shared, Path(id): Path<String>) -> Result<StatusCode> {
    service.sessions.delete(&id).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn call(State(service): Shared, Path(id): Path<String>, body: Body) -> Result {
    let request = CallRequest::parse(&session_body(body).await?)?;
    let response = service.sessions.send(&id, |reply| Command::Call(request, reply)).await?;
    Ok(Json(response).into_response())
}

async fn exec(State(service): Shared, Path(id): Path<String>, body: Body) -> Result {
    let request = request::parse(&session_body(body).await?)?;
    let response = service.sessions.send(&id, |reply| Command::Exec(request, reply)).await?;
    Ok(Json(response).into_response())
}

async fn read_file(
    State(service): Shared,
    Path((id, path)): Path<(String, PathBuf)>,
) -> Result<Vec<u8>> {
    service.sessions.send(&id, |reply| Command::Read(path, reply)).await
}

async fn write_file(
    State(service): Shared,
    Path((id, path)): Path<(String, PathBuf)>,
    body: Body,
) -> Result<StatusCode> {
    let data = session_body(body).await?;
    service.sessions.send(&id, |reply| Command::Write(path, data, reply)).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn fork(State(service): Shared, Path(id): Path<String>, body: Body) -> Result {
    let request = request::parse_or_default(&session_body(body).await?)?;
    let response = service.sessions.send(&id, |reply| Command::Fork(request, reply)).await?;
    Ok(Json(response).into_response())
}

async fn grade_session(State(service): Shared, Path(id): Path<String>, body: Body) -> Result {
    let request = request::parse_or_default(&session_body(body).await?)?;
    let line = service.sessions.grade(&id, request).await?;
    Ok(([(CONTENT_TYPE, "application/json")], line).into_response())
}
