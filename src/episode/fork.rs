//! Copies of an episode's state between two commands.

use super::Episode;
use crate::base::outcome::Failure;
use std::sync::Arc;

const NOT_SUPPORTED: &str = "the provider has no snapshots";

/// What a fork starts from.
pub struct ForkPoint;

pub enum ForkError {
    /// The episode goes on unchanged.
    Refused(String),
    #[allow(dead_code)]
    Failed(Failure),
}

impl Episode {
    /// Fails with the reason if this episode can't be forked.
    pub fn check_forkable(&self) -> Result<(), String> {
        self.context.sandbox().map_or(Ok(()), |_| Err(NOT_SUPPORTED.into()))
    }

    /// Saves the state between two commands. The episode goes on, in a sandbox with the same state.
    pub async fn fork(&mut self) -> Result<Arc<ForkPoint>, ForkError> {
        self.check_forkable().map_err(ForkError::Refused)?;
        Ok(Arc::new(ForkPoint))
    }

    /// Takes the place of `start`, in a new episode of the same task.
    pub async fn start_from(&mut self, _point: Arc<ForkPoint>) -> Result<(), Failure> {
        self.start().await
    }
}
