//! Saves a sandbox between two commands, and gives that state to others.
//!
//! A writable root becomes a snapshot, from which the parent starts again like its forks. Whatever
//! is writable outside the root is copied, and in a read-only sandbox that is all there is.

use super::dir_copy::DirCopy;
use super::error::{Result, SandboxError};
use super::handle::Sandbox;
use super::network::NetworkLog;
use super::pool::BoundSpec;
use crate::base::outcome::Failure;
use crate::guest::protocol::{Reply, Request, SavedBaseline, ShellState};
use std::sync::Arc;

/// Why there is no fork.
pub enum ForkError {
    /// The sandbox is still usable, with its files and its shell's state.
    Refused(String),
    Failed(Failure),
}

impl From<SandboxError> for ForkError {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::Lost(_) => Self::Failed(error.into()),
            SandboxError::Refused { .. } | SandboxError::Storage(_) => {
                Self::Refused(error.to_string())
            }
        }
    }
}

/// What the runner records about a sandbox for the sake of forks, until the sandbox is reset.
#[derive(Default)]
pub(super) struct History {
    /// What has started services, if anything has.
    pub services: Option<&'static str>,
    pub baseline: Baseline,
    /// What the sandboxes that this one continues had tried to reach.
    pub network_log: NetworkLog,
}

#[derive(Clone, Default)]
pub(super) enum Baseline {
    #[default]
    None,
    InGuest,
    /// All forks share these, and a guest gets them only when it has to list the changes.
    Stamps(Arc<SavedBaseline>),
}

/// All that a fork starts from. Its files are removed when this and its sandboxes are gone.
pub struct SavedSandbox {
    pub(super) bound: BoundSpec,
    dirs: DirCopy,
    shell: ShellState,
    baseline: Option<Arc<SavedBaseline>>,
    network_log: NetworkLog,
}

impl Sandbox {
    /// Fails with the reason if a sandbox that was started for `bound` can't be forked.
    pub(super) fn check_fork(&self, bound: &BoundSpec) -> Result<(), String> {
        if !bound.provider.is_isolated() {
            return Err(format!(
                "each sandbox of the `{}` provider has other paths, so a copy would still refer to \
                 its parent's files; use the `native` or `docker` provider",
                bound.provider_name
            ));
        }
        if !self.sidecars.is_empty() {
            return Err("a fork keeps no processes, and this task has sidecars".into());
        }
        if let Some(origin) = self.history().services {
            return Err(format!("a fork keeps no processes, and this task has services: {origin}"));
        }
        if self.is_read_only {
            return Ok(());
        }
        self.instance.check_forkable().map_err(|error| format!("{error:#}"))
    }

    /// Ends every process, and saves the rest. If the result has another snapshot than `bound`,
    /// this sandbox must run no command while that snapshot is in use.
    pub(super) async fn save(&self, bound: &BoundSpec) -> Result<SavedSandbox, ForkError> {
        self.check_fork(bound).map_err(ForkError::Refused)?;
        let Reply::Saved { shell, root } = self.call(Request::Save).await? else {
            return Err(SandboxError::unexpected_reply().into());
        };
        let baseline = self.save_baseline().await?;
        let mut bound = bound.clone();
        let mut left_out = Vec::new();
        if !self.is_read_only {
            let saved = self.instance.save_for_fork(&bound.spec).await;
            let mut snapshot = saved.map_err(|error| ForkError::Refused(format!("{error:#}")))?;
            snapshot.root_state = Some(Arc::new(root));
            left_out = snapshot.left_out.clone();
            bound.spec.snapshot = Some(snapshot);
        }
        let dirs = DirCopy::read(self, left_out, bound.spec.limits.storage_bytes).await?;
        let network_log = self.take_network_log();
        self.history().network_log = network_log.clone();
        Ok(SavedSandbox { bound, dirs, shell, baseline, network_log })
    }

    async fn save_baseline(&self) -> Result<Option<Arc<SavedBaseline>>> {
        let baseline = self.history().baseline.clone();
        match baseline {
            Baseline::None => Ok(None),
            Baseline::Stamps(stamps) => Ok(Some(stamps)),
            Baseline::InGuest => {
                let shares_files = !self.is_read_only && self.instance.shares_files_with_forks();
                match self.call(Request::SaveBaseline { shares_files }).await? {
                    Reply::Baseline { saved } => Ok(Some(Arc::new(saved))),
                    _ => Err(SandboxError::unexpected_reply()),
                }
            }
        }
    }

    /// Gives the saved state to a clean sandbox that was started for `saved.bound`.
    pub(super) async fn restore(&self, saved: &SavedSandbox) -> Result<()> {
        let shell = self.call_unit(Request::RestoreShell { shell: saved.shell.clone() });
        tokio::try_join!(shell, saved.dirs.write(self))?;
        let baseline = match &saved.baseline {
            None => Baseline::None,
            Some(stamps) if matches!(**stamps, SavedBaseline::Stamps { .. }) => {
                Baseline::Stamps(stamps.clone())
            }
            Some(changes) => {
                self.send_baseline(changes).await?;
                Baseline::InGuest
            }
        };
        let network_log = saved.network_log.clone();
        *self.history() = History { services: None, baseline, network_log };
        Ok(())
    }

    /// Makes sure that the guest has the baseline.
    pub(super) async fn load_baseline(&self) -> Result<()> {
        let baseline = self.history().baseline.clone();
        match baseline {
            Baseline::Stamps(stamps) => self.send_baseline(&stamps).await,
            Baseline::None | Baseline::InGuest => Ok(()),
        }
    }

    async fn send_baseline(&self, saved: &SavedBaseline) -> Result<()> {
        self.call_unit(Request::RestoreBaseline { saved: saved.clone() }).await
    }
}
