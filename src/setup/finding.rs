//! The result of one `unirun doctor` check.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Skipped,
    /// A run can still work.
    Warning,
    Failed,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    pub check: String,
    pub status: Status,
    pub found: String,
    /// How to fix the problem.
    pub advice: Option<String>,
}

impl Finding {
    pub(super) fn new(check: &str, status: Status, found: impl Into<String>) -> Self {
        Self { check: check.into(), status, found: found.into(), advice: None }
    }

    pub(super) fn ok(check: &str, found: impl Into<String>) -> Self {
        Self::new(check, Status::Ok, found)
    }

    pub(super) fn failed(check: &str, found: impl Into<String>, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..Self::new(check, Status::Failed, found) }
    }

    pub(super) fn warning(
        check: &str,
        found: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        Self { status: Status::Warning, ..Self::failed(check, found, advice) }
    }
}
