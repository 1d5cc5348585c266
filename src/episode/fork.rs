//! Copies of an episode's state between two commands.

use super::Episode;
use crate::base::outcome::Failure;
use crate::sandbox::{ForkError, SavedSandbox};
use crate::task::TaskState;
use std::sync::Arc;
use std::time::Instant;

/// What a fork starts from. It is empty if the task has no sandbox.
pub struct ForkPoint(Option<(SavedSandbox, TaskState)>);

impl Episode {
    /// Fails with the reason if this episode can't be forked.
    pub fn check_forkable(&self) -> Result<(), String> {
        let Some(lease) = self.context.lease() else { return Ok(()) };
        self.task_state()?;
        lease.check_forkable()
    }

    fn task_state(&self) -> Result<TaskState, String> {
        let config = self.config();
        let unsupported =
            || format!("the family `{}` does not implement `Task::state`", config.family);
        config.task.state().ok_or_else(unsupported)
    }

    /// Saves the state between two commands. The episode goes on, in a sandbox with the same state.
    pub async fn fork(&mut self) -> Result<Arc<ForkPoint>, ForkError> {
        if self.context.sandbox().is_none() {
            return Ok(Arc::new(ForkPoint(None)));
        }
        let task_state = self.task_state().map_err(ForkError::Refused)?;
        let saved = self.context.fork_sandbox().await?;
        Ok(Arc::new(ForkPoint(Some((saved, task_state)))))
    }

    /// Takes the place of `start`, in a new episode of the same task.
    pub async fn start_from(&mut self, point: Arc<ForkPoint>) -> Result<(), Failure> {
        if let Some((saved, task_state)) = &point.0 {
            let started = Instant::now();
            self.context.start_forked_sandbox(saved).await?;
            self.config().task.inherit(task_state);
            self.seconds.sandbox = super::seconds(started.elapsed());
            self.context.log.note("sandbox ready (a fork)")?;
        }
        self.take_slot().await;
        Ok(())
    }
}
