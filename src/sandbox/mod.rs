//! Sandboxes: providers start the guest somewhere, and everything else goes over its stream.

mod attach;
#[cfg(target_os = "linux")]
mod cgroup;
mod channel;
mod choice;
mod config;
mod docker;
mod dockerfile;
mod entrypoint;
mod handle;
mod image_map;
mod kubernetes;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod native;
#[cfg(not(target_os = "linux"))]
mod needs_linux;
mod pool;
mod process;
mod program;
mod provider;
mod read_only;
mod runner;
mod startup;
mod transfer;
mod tunnel;

pub use choice::Providers;
pub use config::{Limits, Mount, ReadOnly, SandboxConfig, Spec};
pub use dockerfile::{Build, Dockerfile};
pub use handle::{Changes, Found, Sandbox, SandboxError, unless_refused};
pub use pool::{BoundSpec, Lease, Pool};
pub use process::{Process, ProcessInput, ProcessOutput};
#[cfg(target_os = "linux")]
pub use program::GUEST;
pub use program::{GUESTS, guest_for};
pub use provider::{
    Capacity, ExitInfo, Host, Instance, Provider, ProviderConfig, ProviderEntry, Started,
};
pub use startup::{HealthCheck, Startup};
pub use tunnel::Connection;

pub use crate::files::{Entry, Files};
pub use crate::guest::protocol::{
    ArchiveChunk, Cause, Exec, ExecLimits, Output, ProcessSpec, TamperReport,
};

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
