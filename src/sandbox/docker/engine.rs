//! Which implementation of the Engine API the daemon is.

use bollard::Docker;
use bollard::models::SystemVersion;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Docker {
        /// Whether it can mount one file of a volume.
        has_subpaths: bool,
    },
    Podman,
}

impl Engine {
    /// `docker` must have negotiated its version.
    pub fn recognize(docker: &Docker, version: &SystemVersion) -> Self {
        if version.components.iter().flatten().any(|component| component.name == "Podman Engine") {
            return Self::Podman;
        }
        let api = docker.client_version();
        Self::Docker { has_subpaths: (api.major_version, api.minor_version) >= (1, 45) }
    }
}
