//! A sidecar, and who is to blame if it has stopped.

use super::service::Phase;
use crate::base::outcome::{ErrorKind, Failure};
use crate::base::typed::Mapping;
use crate::sandbox::error::SandboxError;
use crate::sandbox::handle::Sandbox;
use crate::sandbox::provider::ExitInfo;
use std::path::Path;
use tokio::sync::OnceCell;

/// A member of a group other than main.
pub struct Sidecar {
    pub name: String,
    /// If it is lost, main is not. [`Sandbox::check_sidecars`] decides what that means.
    pub sandbox: Sandbox,
    /// A provider reports this only once.
    exit_info: OnceCell<ExitInfo>,
}

impl Sidecar {
    pub(super) fn new(name: &str, sandbox: Sandbox) -> Self {
        Self { name: name.into(), sandbox, exit_info: OnceCell::new() }
    }

    pub fn is_running(&self) -> bool {
        self.sandbox.service.phase() == Phase::Ready
    }

    /// The end of what the service has printed.
    pub fn log(&self) -> Vec<u8> {
        self.sandbox.service.log()
    }

    /// Returns why the service has stopped, if it has. Fails unless it stopped from within.
    async fn check(&self) -> Result<Option<String>, Failure> {
        // Only a request shows a loss that has just happened.
        let Err(loss @ SandboxError::Lost(_)) = self.sandbox.ensure_dir(Path::new("/")).await
        else {
            return Ok(match self.sandbox.service.phase() {
                Phase::Exited(0) => None,
                Phase::Exited(code) => Some(format!("it exited with {code}")),
                _ => None,
            });
        };
        let exit = self.exit_info.get_or_init(|| self.sandbox.exit_info()).await;
        if let Some(resource) = exit.exhausted_resource() {
            return Ok(Some(format!("it ran out of {resource}")));
        }
        let detail =
            if exit.stderr.is_empty() { String::new() } else { format!(" ({})", exit.stderr) };
        Err(Failure::of(
            ErrorKind::Sandbox,
            format_args!("service `{}`: {loss}{detail}", self.name),
        ))
    }
}

impl Sandbox {
    pub(crate) fn sidecars(&self) -> &[Sidecar] {
        &self.sidecars
    }

    pub(crate) fn sidecar(&self, name: &str) -> Option<&Sidecar> {
        self.sidecars.iter().find(|sidecar| sidecar.name == name)
    }

    /// Returns the sidecars that have failed from within, which the agent can cause, each with the
    /// reason. Fails if the infrastructure has lost one.
    pub(crate) async fn check_sidecars(&self) -> Result<Mapping, Failure> {
        let mut stopped = Mapping::new();
        for sidecar in &self.sidecars {
            if let Some(reason) = Box::pin(sidecar.check()).await? {
                stopped.insert(sidecar.name.clone(), reason.into());
            }
        }
        Ok(stopped)
    }
}
