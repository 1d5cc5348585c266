//! `/logs/agent`: the agent's own logs, and the trajectory that verifiers read.

use super::environment::LOG_DIRS;
use crate::files::{Destination, Selection, TarSink};
use crate::sandbox::{Entry, Files, Sandbox, SandboxError, unless_refused};
use std::path::Path;
use std::sync::Mutex;

pub const TRAJECTORY_FILE: &str = "trajectory.json";
const DIR: &str = "/logs/agent";
const ARCHIVE: &str = "agent-logs.tar";
const MAX_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct AgentLogs {
    trajectory: Mutex<Vec<u8>>,
}

impl AgentLogs {
    pub fn set_trajectory(&self, trajectory: Vec<u8>) {
        *self.trajectory.lock().unwrap() = trajectory;
    }

    /// Writes the trajectory over whatever the agent put at that path. If the agent has made that
    /// impossible, the verifier runs without it.
    pub async fn install_trajectory(&self, sandbox: &Sandbox) -> Result<(), SandboxError> {
        let trajectory = Entry::file(self.trajectory.lock().unwrap().clone());
        let files = Files::from([(TRAJECTORY_FILE.into(), trajectory)]);
        unless_refused(sandbox.create_world_writable_dirs(&LOG_DIRS).await)?;
        unless_refused(sandbox.upload(&files, Destination::dir(DIR).protected()).await)?;
        Ok(())
    }

    /// Stores the directory among the episode's artifacts, unless it is empty or too large.
    pub async fn save(&self, sandbox: &Sandbox, artifacts: &Path) -> Result<(), SandboxError> {
        let archive = artifacts.join(ARCHIVE);
        let mut is_empty = true;
        let sink = TarSink::inspected(&archive, |_| is_empty = false);
        let saved = sandbox.download(Selection::dir(DIR, MAX_BYTES), sink).await;
        if unless_refused(saved)?.is_some() && is_empty {
            std::fs::remove_file(archive)?;
        }
        Ok(())
    }
}
