//! Asks the guest what has changed in the workspace.

use super::handle::{Sandbox, SandboxError};
use crate::guest::protocol::{Reply, Request};

/// Two listings of files and links. One that was modified is in both.
pub struct Changes {
    /// What was there at the survey, and is now different or gone.
    pub replaced: Vec<u8>,
    /// What is there now, and is different or new.
    pub written: Vec<u8>,
}

impl Sandbox {
    /// Has the guest remember the state of the workspace, `.git` aside.
    pub async fn survey(&self) -> Result<(), SandboxError> {
        self.order(Request::Survey { root: self.workspace().into() }).await
    }

    /// Refused if the workspace is gone, or can't be listed for its size.
    pub async fn changes(&self) -> Result<Changes, SandboxError> {
        match self.call(Request::Changes).await? {
            Reply::Changed { replaced, written } => Ok(Changes { replaced, written }),
            _ => Err(SandboxError::out_of_turn()),
        }
    }
}
