//! The errors of requests to a sandbox.

use crate::base::outcome::{ErrorKind, Failure};
use crate::guest::protocol::Cause;

/// Why a request to a sandbox failed.
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// The request failed, and the sandbox is still usable.
    #[error("{message}")]
    Refused {
        /// The kind of failure.
        cause: Cause,
        /// The guest's description of the failure.
        message: String,
    },
    /// The sandbox has died, or has violated the protocol.
    #[error("the sandbox was lost: {0}")]
    Lost(String),
    /// A file operation on the runner's machine failed.
    #[error(transparent)]
    Storage(#[from] std::io::Error),
}

impl SandboxError {
    pub(super) fn unexpected_reply() -> Self {
        Self::Lost("the guest sent a reply that does not match the request".into())
    }
}

impl From<SandboxError> for Failure {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::Refused { .. } => Failure::of(ErrorKind::Sandbox, error),
            SandboxError::Lost(_) => Failure::SandboxLost(error.to_string()),
            SandboxError::Storage(error) => error.into(),
        }
    }
}

pub(super) type Result<T, E = SandboxError> = std::result::Result<T, E>;

/// Converts a refusal to `None`, for a request that is allowed to fail.
pub fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(SandboxError::Refused { .. }) => Ok(None),
        result => result.map(Some),
    }
}
