//! The `sandbox` block of a config, and the [`Spec`] that it resolves to.

use super::group::{GroupConfig, Member};
use super::network::{AddressRange, Network, NetworkRules};
use super::provider::ProviderEntry;
use super::snapshot::Snapshot;
use crate::base::registry::Registry;
use crate::base::typed::{AtLeast, Count, Invalid, Mapping, OneOrMany, Seconds, Variables};
use crate::image::{Build, Dockerfile, ImageRule, is_valid_reference, map_image};
use serde::Deserialize;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

/// The `sandbox` block of a config.
#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    /// A provider, or a list of providers of which the first that works is used.
    pub provider: OneOrMany<String>,
    /// The container image.
    pub image: Option<String>,
    /// A Dockerfile to build. It overrides `image`, unless the row itself sets `image`.
    pub dockerfile: Option<Dockerfile>,
    /// Whether Dockerfile builds have network access.
    pub build_network: Option<bool>,
    /// The time limit of a Dockerfile build.
    pub build_timeout: Option<Seconds>,
    /// What the sandbox may connect to: `false`, `true` or `{allow: [HOST, ...]}`.
    pub network: Option<Network>,
    /// Private addresses or CIDR ranges that a sandbox with a network may reach.
    pub allow_private: Vec<AddressRange>,
    /// Only the workspace, /tmp and the home directory are writable.
    pub read_only: Option<bool>,
    /// Whether a sandbox that was reset may serve another episode.
    pub reuse: Option<bool>,
    /// The CPU limit, in cores.
    pub cpus: Option<f64>,
    /// The memory limit.
    pub memory_mb: Option<AtLeast<32>>,
    /// The limit on the number of processes.
    pub pids: Option<AtLeast<16>>,
    /// The limit on what the sandbox may write.
    pub storage_mb: Option<Count>,
    /// The number of NVIDIA GPUs, on `docker` and `kubernetes`.
    pub gpus: Option<AtLeast<0>>,
    /// An additional limit on the agent's time.
    pub runtime_timeout: Option<Seconds>,
    /// Environment variables for every command.
    pub env: Variables,
    /// Labels for containers and pods.
    pub labels: Variables,
    /// Host paths that the sandbox can read.
    pub mounts: Vec<Mount>,
    /// Rules that rewrite image references, for example to use a mirror.
    pub image_map: OneOrMany<ImageRule>,
    /// The provider's own options.
    pub sandbox_kwargs: Mapping,
    /// The task itself names the image, so only a provider that runs images can be used.
    #[serde(skip)]
    pub image_is_required: bool,
    /// Overrides the family's workspace.
    #[serde(skip)]
    pub workdir: Option<PathBuf>,
    /// Overrides the image's user.
    #[serde(skip)]
    pub user: Option<String>,
    /// The task will start the image's entrypoint.
    #[serde(skip)]
    pub runs_entrypoint: bool,
    /// Replaces the image's user for all that it applies to. `user` overrides it for the agent.
    #[serde(skip)]
    pub(crate) image_user: Option<String>,
    /// Present if the task describes its services.
    #[serde(skip)]
    pub(crate) group: Option<Arc<GroupConfig>>,
}

/// A host directory or file that is mounted read-only in sandboxes.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    /// The path on the host.
    pub source: PathBuf,
    target: Option<PathBuf>,
    /// The mount belongs to the agent, which is told its path. A provider that does not support
    /// mounts may therefore leave it at `source`.
    #[serde(skip)]
    pub is_for_agent: bool,
}

impl Mount {
    /// A mount for the agent's own files.
    pub fn for_agent(source: PathBuf, target: PathBuf) -> Self {
        Self { source, target: Some(target), is_for_agent: true }
    }

    /// Checks that both paths are absolute, and that the target covers no reserved directory.
    pub fn check(&self) -> Result<(), &'static str> {
        let is_plain = |path: &Path| {
            path.is_absolute() && path.components().all(|part| part != Component::ParentDir)
        };
        if !is_plain(&self.source) || !is_plain(self.target()) {
            return Err("`source` and `target` must be absolute paths with no `..`");
        }
        let overlaps =
            |dir: &Path| self.target().starts_with(dir) || dir.starts_with(self.target());
        if ["/workspace", "/tmp", "/dev", "/proc"].map(Path::new).into_iter().any(overlaps) {
            return Err("`target` must be outside /workspace, /tmp, /dev and /proc");
        }
        Ok(())
    }

    /// The path in the sandbox, which defaults to `source`.
    pub fn target(&self) -> &Path {
        self.target.as_ref().unwrap_or(&self.source)
    }
}

/// Whether a sandbox's root file system is read-only.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ReadOnly {
    /// Read-only. An image that can't run that way is an error.
    Yes,
    /// Writable.
    No,
    /// Read-only, unless that would hide the image's files or prevent a full reset.
    Auto,
}

/// The resource limits of one sandbox.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Limits {
    /// CPU time, in thousandths of a core.
    pub cpu_thousandths: u64,
    /// Memory.
    pub memory_bytes: u64,
    /// The number of processes.
    pub processes: u64,
    /// What the sandbox may write.
    pub storage_bytes: u64,
    /// The number of NVIDIA GPUs.
    pub gpus: u32,
}

/// Everything that determines how a sandbox is created. Equal specs can share sandboxes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Spec {
    /// The image reference, after `image_map`.
    pub image: String,
    /// How to build `image`, if it is built rather than pulled.
    pub build: Option<Arc<Build>>,
    /// A snapshot of the image to start from.
    pub snapshot: Option<Snapshot>,
    /// The config or the row names the image. If not, `native` runs the host's programs.
    pub image_is_named: bool,
    /// The task can't run on a provider without images.
    pub image_is_required: bool,
    /// Where commands start. A relative path is resolved against the image's working directory.
    pub workspace: PathBuf,
    /// Overrides the image's user.
    pub user: Option<String>,
    /// The task will start the image's entrypoint.
    pub runs_entrypoint: bool,
    /// What the sandbox may connect to.
    pub network: Network,
    /// The private addresses that `network` does not exclude.
    pub allow_private: Vec<AddressRange>,
    /// Whether the root file system is read-only.
    pub read_only: ReadOnly,
    /// Whether the sandbox may serve another episode after a reset.
    pub reuse: bool,
    /// The resource limits.
    pub limits: Limits,
    /// Environment variables for every command.
    pub env: Variables,
    /// Labels for the container or pod.
    pub labels: Variables,
    /// Host paths that the sandbox can read.
    pub mounts: Vec<Mount>,
    pub(crate) image_user: Option<String>,
    pub(crate) member: Option<Member>,
    /// The other members of the group, if this is main. The pool starts them.
    pub(crate) sidecars: Vec<Spec>,
}

/// The default providers for a config or a task that names an image.
pub(super) const IMAGE_PROVIDERS: [&str; 2] = ["docker", "native"];
const DEFAULT_IMAGE: &str = "python:3.12-slim";
const BUILD_TIMEOUT: Seconds = Seconds::new(1800);

impl SandboxConfig {
    /// The keys that a dataset row may set.
    pub const ROW_KEYS: &[&str] = &[
        "image",
        "dockerfile",
        "build_timeout",
        "network",
        "read_only",
        "cpus",
        "memory_mb",
        "pids",
        "storage_mb",
        "gpus",
        "runtime_timeout",
        "env",
    ];

    /// Validates the values that the types alone don't constrain.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.cpus.is_some_and(|cpus| !(0.01..=4096.0).contains(&cpus)) {
            return Err(Invalid::new("cpus", "expected a number from 0.01 to 4096"));
        }
        if let Some(image) = self.image.as_ref().filter(|image| !is_valid_reference(image)) {
            return Err(Invalid::new("image", format!("{image:?} is not a valid image reference")));
        }
        for (index, mount) in self.mounts.iter().enumerate() {
            mount.check().map_err(|problem| Invalid::new(format!("mounts[{index}]"), problem))?;
        }
        Ok(())
    }

    /// Checks that the providers exist, and that at least one of them accepts `sandbox_kwargs`.
    pub fn validate_providers(&self, registry: &Registry<ProviderEntry>) -> Result<(), Invalid> {
        let mut results = Vec::new();
        for name in self.providers() {
            let entry = registry.get(&name).map_err(|invalid| invalid.under("provider"))?;
            results.push(entry.validate_options(&self.sandbox_kwargs));
        }
        if results.iter().any(Result::is_ok) {
            return Ok(());
        }
        // Report the longest error: that of a provider with no options is the least helpful.
        let errors = results.into_iter().filter_map(Result::err);
        match errors.max_by_key(|invalid| invalid.problem.len()) {
            Some(invalid) => Err(invalid.under("sandbox_kwargs")),
            None => Ok(()),
        }
    }

    /// Whether `image` or `dockerfile` is set.
    pub fn has_image(&self) -> bool {
        self.image.is_some() || self.dockerfile.is_some()
    }

    fn build(&self) -> Option<Arc<Build>> {
        let has_own_image = self.image_is_required && self.image.is_some();
        let dockerfile = self.dockerfile.as_ref().filter(|_| !has_own_image)?;
        let timeout = self.build_timeout.unwrap_or(BUILD_TIMEOUT).0;
        Some(Arc::new(dockerfile.build(
            &self.image_map.0,
            self.build_network != Some(false),
            timeout,
        )))
    }

    /// The providers to try, in order.
    pub fn providers(&self) -> Vec<String> {
        match (self.provider.0.as_slice(), self.has_image()) {
            ([], true) => IMAGE_PROVIDERS.map(String::from).into(),
            ([], false) => vec!["native".into(), "docker".into()],
            (named, _) => named.to_vec(),
        }
    }

    /// Resolves the config to a spec, with defaults. `read_only` is the task family's default.
    pub fn spec(&self, workspace: &Path, read_only: ReadOnly, network: impl Into<Network>) -> Spec {
        let network = network.into();
        // Over the host's programs the root can only be read-only.
        let can_be_writable = self.has_image() || self.provider.0 != ["native"];
        let build = self.build();
        let named = || map_image(&self.image_map.0, self.image.as_deref().unwrap_or(DEFAULT_IMAGE));
        let spec = Spec {
            image: build.as_ref().map_or_else(named, |build| build.name()),
            image_is_named: self.has_image() || self.image_is_required,
            image_is_required: self.image_is_required || build.is_some(),
            build,
            snapshot: None,
            workspace: self.workdir.as_deref().unwrap_or(workspace).into(),
            user: self.user.clone().or_else(|| self.image_user.clone()),
            runs_entrypoint: self.runs_entrypoint,
            read_only: match self.read_only {
                Some(true) => ReadOnly::Yes,
                Some(false) => ReadOnly::No,
                None if network.is_enabled() && can_be_writable => ReadOnly::No,
                None => read_only,
            },
            network,
            allow_private: self.allow_private.clone(),
            reuse: self.reuse.unwrap_or(true),
            limits: Limits {
                cpu_thousandths: (self.cpus.unwrap_or(2.0) * 1000.0) as u64,
                memory_bytes: u64::from(self.memory_mb.map_or(4096, |size| size.0)) << 20,
                processes: self.pids.map_or(1024, |count| count.0).into(),
                storage_bytes: u64::from(self.storage_mb.map_or(10_240, |size| size.0)) << 20,
                gpus: self.gpus.map_or(0, |count| count.0),
            },
            env: self.env.clone(),
            labels: self.labels.clone(),
            mounts: self.mounts.clone(),
            image_user: self.image_user.clone(),
            member: None,
            sidecars: Vec::new(),
        };
        match &self.group {
            Some(group) => group.apply(spec),
            None => spec,
        }
    }
}

impl Spec {
    /// Whether a sandbox could be reset and used for another episode.
    pub fn may_be_reused(&self) -> bool {
        self.reuse && self.read_only != ReadOnly::No && !self.network.is_enabled()
    }

    /// The same sandbox with another number of GPUs.
    pub(crate) fn with_gpus(&self, gpus: u32) -> Self {
        Self { limits: Limits { gpus, ..self.limits }, ..self.clone() }
    }

    /// Whether the sandbox connects to anything: other hosts, or a task's other services.
    pub fn makes_connections(&self) -> bool {
        self.network.is_enabled() || self.has_peers()
    }

    /// The rules by which the runner relays the sandbox's connections; `None` if it makes none.
    pub(crate) fn network_rules(&self) -> Option<NetworkRules> {
        self.makes_connections().then(|| NetworkRules {
            network: self.network.clone(),
            allow_private: self.allow_private.clone(),
        })
    }

    /// The writable directories of a read-only sandbox, with their sizes. They are tmpfs mounts, so
    /// together with `/dev/shm` they get at most half of the memory limit.
    pub(super) fn writable_dirs(&self, home: &Path) -> Vec<(PathBuf, u64)> {
        let mut dirs = vec![
            (self.workspace.clone(), self.limits.share(4)),
            ("/tmp".into(), self.limits.share(8)),
        ];
        if !dirs.iter().any(|(path, _)| path == home) {
            dirs.push((home.into(), self.limits.share(16)));
        }
        dirs
    }
}

impl Limits {
    fn share(&self, divisor: u64) -> u64 {
        self.storage_bytes.min(self.memory_bytes / divisor)
    }

    pub(super) fn shared_memory_bytes(&self) -> u64 {
        self.share(16)
    }
}

/// Mount options for a tmpfs. The number of inodes is capped, because empty files use memory too.
pub(super) fn tmpfs_options(bytes: u64) -> String {
    format!("size={bytes},nr_inodes={},mode=1777", bytes / 4096 + 16)
}
