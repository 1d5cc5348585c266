//! What an audit found.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Passed,
    Failed,
    /// May be a problem.
    Warning,
    NotProbed,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub probe: String,
    pub expected: String,
    pub got: String,
    pub status: Status,
    /// How to fix the task, or why it was not probed.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub advice: String,
}

impl Finding {
    pub(super) fn passed(probe: &str, expected: impl Into<String>, got: impl Into<String>) -> Self {
        Self {
            probe: probe.into(),
            expected: expected.into(),
            got: got.into(),
            status: Status::Passed,
            advice: String::new(),
        }
    }

    pub(super) fn not_probed(probe: &str, expected: &str, why: &str) -> Self {
        Self::passed(probe, expected, "not probed").with_status(Status::NotProbed, why)
    }

    pub(super) fn with_status(self, status: Status, advice: impl Into<String>) -> Self {
        Self { status, advice: advice.into(), ..self }
    }
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub task_id: String,
    pub prompt_index: usize,
    /// A reference solution got full reward, and no probe failed.
    pub sound: bool,
    /// A probe failed on an error that is not the grader's, so the verdict may not last.
    pub has_errors: bool,
    pub probes: Vec<Finding>,
}
