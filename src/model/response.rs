//! A server's response, which may be partial.

use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};

/// A conclusion about a response that needed other evidence. The trace stores it for replays.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attribution {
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
    pub verdict: Option<Attribution>,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}
