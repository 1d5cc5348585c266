//! A server's response, as far as it came.

use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};

/// What was concluded about a response from evidence outside it. The trace keeps it for a replay.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    ContextFull,
    /// The agent's request caused the failure.
    BadRequest,
    /// The reply exceeded its cap or looked aborted, so the agent never got it.
    Discarded,
}

#[derive(Clone, Default)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub verdict: Option<Verdict>,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}
