//! Why a request was rejected.

use crate::base::text;
use crate::base::typed::Invalid;
use axum::Json;
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::response::{AppendHeaders, IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;
use std::fmt::Display;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    Unauthorized,
    NoRoute,
    WrongMethod,
    UnknownSession,
    NoFile,
    Conflict,
    Done,
    CannotFork,
    NoSandbox,
    Refused,
    Graded,
    Expired,
    Deleted,
    TooLarge,
    EpisodeError,
    Full,
    Busy,
    Draining,
}

impl Code {
    pub fn status(self) -> StatusCode {
        match self {
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::NoRoute | Self::UnknownSession | Self::NoFile => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict | Self::Done | Self::CannotFork | Self::NoSandbox | Self::Refused => {
                StatusCode::CONFLICT
            }
            Self::Graded | Self::Expired | Self::Deleted => StatusCode::GONE,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::EpisodeError => StatusCode::FAILED_DEPENDENCY,
            Self::Full | Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Draining => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The message is formatted with `{:#}`, to include its causes.
    pub fn with(self, message: impl Display) -> ApiError {
        ApiError { code: self, message: format!("{message:#}"), result: None }
    }
}

#[derive(Debug, Clone, Serialize, schemars::JsonSchema)]
pub struct ApiError {
    pub code: Code,
    pub message: String,
    /// The result line of a session that has ended.
    #[serde(skip)]
    pub result: Option<Bytes>,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct ErrorBody {
    error: ApiError,
    /// The result of a session that has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    result: Option<Value>,
}

impl From<Invalid> for ApiError {
    fn from(invalid: Invalid) -> Self {
        Code::BadRequest.with(invalid)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let header = match self.code {
            Code::Unauthorized => Some((WWW_AUTHENTICATE, "Bearer")),
            Code::Full | Code::Busy => Some((RETRY_AFTER, "1")),
            _ => None,
        };
        tracing::debug!("rejected a request: {}", text::one_line(&self.message));
        let result = self.result.as_ref().and_then(|line| serde_json::from_slice(line).ok());
        let status = self.code.status();
        (status, AppendHeaders(header), Json(ErrorBody { error: self, result })).into_response()
    }
}
