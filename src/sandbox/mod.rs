//! Sandboxes: providers start the guest somewhere, and everything else goes over its stream.

mod archive;
#[cfg(target_os = "linux")]
mod cgroup;
mod changes;
mod channel;
mod choice;
mod config;
mod docker;
mod entries;
mod entrypoint;
pub mod files;
mod handle;
mod kubernetes;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod native;
#[cfg(not(target_os = "linux"))]
mod needs_linux;
mod pool;
mod program;
mod provider;
mod read_only;
mod runner;
mod startup;
mod tar_file;
mod tunnel;
mod visit;

pub use changes::Changes;
pub use choice::Providers;
pub use config::{Limits, Mount, ReadOnly, SandboxConfig, Spec};
pub use entries::SeenFile;
pub use files::{Entry, Files};
pub use handle::{Found, Sandbox, SandboxError, unless_refused};
pub use pool::{BoundSpec, Lease, Pool};
#[cfg(target_os = "linux")]
pub use program::GUEST;
pub use program::{GUESTS, guest_for};
pub use provider::{
    Capacity, ExitInfo, GuestOptions, Host, Instance, Provider, ProviderConfig, ProviderEntry,
    Started,
};
pub use startup::{HealthCheck, Startup};
pub use tunnel::Connection;

pub use crate::guest::protocol::{ArchiveChunk, Cause, Exec, ExecLimits, Output, TamperReport};

use crate::base::registry::Registry;
#[cfg(not(target_os = "linux"))]
use needs_linux::{local, native};

/// The built-in providers.
pub fn built_in() -> Registry<ProviderEntry> {
    let docker = ProviderEntry::described::<docker::DockerConfig>().with_hint(
        "Start Docker or set DOCKER_HOST. If `docker ps` needs sudo, join the `docker` group. \
         The image must be present locally, or available to `docker pull`.",
    );
    let native = ProviderEntry::described::<native::NativeConfig>().with_hint(
        "The native provider needs Linux 5.14 and user namespaces. On Ubuntu: `sudo sysctl \
         kernel.apparmor_restrict_unprivileged_userns=0`. Or use `--set sandbox.provider=docker`.",
    );
    let kubernetes = ProviderEntry::described::<kubernetes::KubernetesConfig>()
        .with_hint("Check that `kubectl auth can-i create pods` prints `yes` for this context.")
        .remote();
    Registry::new("sandbox provider")
        .with("docker", docker)
        .with("native", native)
        .with("kubernetes", kubernetes)
        .with("local", ProviderEntry::described::<local::LocalConfig>())
}
