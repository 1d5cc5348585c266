//! Sandboxes. A provider starts the guest, and every other operation is a request to that guest.

mod attach;
#[cfg(target_os = "linux")]
mod cgroup;
pub(crate) mod change_tracker;
mod channel;
mod config;
mod connection;
mod dialer;
mod dir_copy;
mod docker;
mod entrypoint;
mod error;
mod fork;
pub(crate) mod group;
pub(crate) mod guest_binary;
mod handle;
mod images;
mod kubernetes;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod native;
pub(crate) mod network;
mod outbox;
mod owner_id;
pub(crate) mod pool;
mod process;
mod provider;
pub(crate) mod provider_set;
mod read_only;
mod shell_text;
mod snapshot;
mod startup;
mod transfer;
mod tunnel;
#[cfg(not(target_os = "linux"))]
mod unsupported;

#[cfg(target_os = "linux")]
pub(crate) use cgroup::lowest_limit;
pub use config::{Limits, Mount, ReadOnly, SandboxConfig, Spec};
pub use connection::Connection;
pub use dialer::Dialer;
pub use error::SandboxError;
pub(crate) use error::unless_refused;
pub(crate) use fork::{ForkError, SavedSandbox};
pub use guest_binary::guest_for;
pub(crate) use handle::Changes;
pub use handle::{Found, Sandbox};
pub(crate) use network::NetworkLog;
pub use network::{AddressRange, HostPattern, Network};
pub(crate) use pool::{BoundSpec, Lease, Pool};
pub use process::{Process, ProcessInput, ProcessOutput};
pub use provider::{
    Capacity, ExitInfo, GuestOptions, Host, Instance, Provider, ProviderConfig, ProviderEntry,
    Started,
};
pub(crate) use provider_set::Providers;
pub(crate) use shell_text::ShellText;
pub use snapshot::Snapshot;
pub use startup::{HealthCheck, Startup};

pub use crate::files::{Entry, Files};
pub(crate) use crate::guest::protocol::{ArchiveChunk, TamperReport, TerminalSpec};
pub use crate::guest::protocol::{CapturedOutput, Cause, Exec, ExecLimits, Output, ProcessSpec};
pub use crate::image::Build;

use crate::base::registry::Registry;
#[cfg(not(target_os = "linux"))]
use unsupported::{local, native};

/// The built-in providers.
pub(crate) fn built_in() -> Registry<ProviderEntry> {
    let docker = ProviderEntry::described::<docker::DockerConfig>().with_hint(
        "Start Docker or set DOCKER_HOST. If `docker ps` needs sudo, join the `docker` group. \
         For Podman, run `systemctl --user enable --now podman.socket`, and set \
         DOCKER_HOST=unix://$XDG_RUNTIME_DIR/podman/podman.sock. \
         The image must be present locally, or available to `docker pull`.",
    );
    let native = ProviderEntry::described::<native::NativeConfig>().with_hint(
        "The native provider needs Linux 5.14 and user namespaces. Or use \
         `--set sandbox.provider=docker`.",
    );
    #[cfg(target_os = "linux")]
    let native = ProviderEntry { diagnose: native::user_namespaces::advice, ..native };
    let kubernetes = ProviderEntry::described::<kubernetes::KubernetesConfig>()
        .with_hint("Check that `kubectl auth can-i create pods` prints `yes` for this context.")
        .remote();
    Registry::new("sandbox provider")
        .with("docker", docker)
        .with("native", native)
        .with("kubernetes", kubernetes)
        .with("local", ProviderEntry::described::<local::LocalConfig>())
}
