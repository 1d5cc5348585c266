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
    Capacity, ExitInfo, Host, Instance, Provider, ProviderConfig, ProviderEntry, Started,
};
pub use startup::{HealthCheck, Startup};

pub use crate::guest::protocol::{ArchiveChunk, Cause, Exec, ExecLimits, Output, TamperReport};

use crate::base::registry::Registry;
#[cfg(not(target_os = "linux"))]
use needs_linux::{local, native};

pub fn built_in() -> Registry<ProviderEntry> {
    Registry::new("sandbox provider")
        .with("docker", ProviderEntry::described::<docker::DockerConfig>())
        .with("native", ProviderEntry::described::<native::NativeConfig>())
        .with("kubernetes", ProviderEntry::described::<kubernetes::KubernetesConfig>())
        .with("local", ProviderEntry::described::<local::LocalConfig>())
}
