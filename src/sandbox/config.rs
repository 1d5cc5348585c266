//! The `sandbox` block of a task, and what it resolves to.

use crate::base::typed::{AtLeast, Count, Invalid, Mapping, OneOrMany, Seconds, Variables};
use crate::image::{Build, Dockerfile, ImageRule, is_valid_reference, map_image};
use serde::Deserialize;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxConfig {
    /// A provider, or a list of which the first that works is used.
    pub provider: OneOrMany<String>,
    pub image: Option<String>,
    /// It wins over an `image`, except over a row's own.
    pub dockerfile: Option<Dockerfile>,
    pub build_network: Option<bool>,
    pub build_timeout: Option<Seconds>,
    pub network: Option<bool>,
    /// Only the workspace, /tmp and the home folder are writable.
    pub read_only: Option<bool>,
    /// Whether a sandbox that was reset may serve another episode.
    pub reuse: Option<bool>,
    pub cpus: Option<f64>,
    pub memory_mb: Option<AtLeast<32>>,
    pub pids: Option<AtLeast<16>>,
    pub storage_mb: Option<Count>,
    /// A second cap on the agent's seconds.
    pub runtime_timeout: Option<Seconds>,
    /// Variables for every command.
    pub env: Variables,
    pub labels: Variables,
    pub mounts: Vec<Mount>,
    pub image_map: OneOrMany<ImageRule>,
    /// The provider's own options.
    pub sandbox_kwargs: Mapping,
    /// The task itself named the image, so a provider without images can't run it.
    #[serde(skip)]
    pub image_is_required: bool,
    /// What a task has in place of its family's workspace, and of the image's user.
    #[serde(skip)]
    pub workdir: Option<PathBuf>,
    #[serde(skip)]
    pub user: Option<String>,
    /// The task will start the image's entrypoint.
    #[serde(skip)]
    pub runs_entrypoint: bool,
}

/// A host folder or file that sandboxes may read.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub source: PathBuf,
    target: Option<PathBuf>,
    /// The agent is told where it is, so a provider that can't mount it may leave it where it is.
    #[serde(skip)]
    pub is_agents: bool,
}

impl Mount {
    pub fn of_agent(source: PathBuf, target: PathBuf) -> Self {
        Self { source, target: Some(target), is_agents: true }
    }

    pub fn check(&self) -> Result<(), &'static str> {
        let is_plain = |path: &Path| {
            path.is_absolute() && path.components().all(|part| part != Component::ParentDir)
        };
        if !is_plain(&self.source) || !is_plain(self.target()) {
            return Err("`source` and `target` must be absolute paths with no `..`");
        }
        let taken = ["/workspace", "/tmp", "/dev", "/proc"].map(Path::new);
        match taken.iter().any(|it| self.target().starts_with(it) || it.starts_with(self.target()))
        {
            true => Err("give a `target` outside /workspace, /tmp, /dev and /proc"),
            false => Ok(()),
        }
    }
    pub fn target(&self) -> &Path {
        self.target.as_ref().unwrap_or(&self.source)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ReadOnly {
    Yes,
    No,
    /// Where it hides nothing and breaks nothing.
    Auto,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Limits {
    pub cpu_thousandths: u64,
    pub memory_bytes: u64,
    pub processes: u64,
    pub storage_bytes: u64,
}

/// Everything that decides how a sandbox is made. Equal specs can share sandboxes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Spec {
    pub image: String,
    /// Present if `image` is built.
    pub build: Option<Arc<Build>>,
    pub image_is_required: bool,
    /// A relative one starts from the image's working folder.
    pub workspace: PathBuf,
    pub user: Option<String>,
    pub runs_entrypoint: bool,
    pub network: bool,
    pub read_only: ReadOnly,
    pub reuse: bool,
    pub limits: Limits,
    pub env: Variables,
    pub labels: Variables,
    pub mounts: Vec<Mount>,
}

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
        "runtime_timeout",
        "env",
    ];

    pub fn check(&self) -> Result<(), Invalid> {
        if self.cpus.is_some_and(|cpus| !(0.01..=4096.0).contains(&cpus)) {
            return Err(Invalid::new("cpus", "expected a number from 0.01 to 4096"));
        }
        if let Some(image) = self.image.as_ref().filter(|image| !is_valid_reference(image)) {
            return Err(Invalid::new("image", format!("{image:?} is not an image's name")));
        }
        for (index, mount) in self.mounts.iter().enumerate() {
            mount.check().map_err(|problem| Invalid::new(format!("mounts[{index}]"), problem))?;
        }
        Ok(())
    }

    pub fn names_an_image(&self) -> bool {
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
        match (self.provider.0.as_slice(), self.names_an_image()) {
            ([], true) => vec!["docker".into()],
            ([], false) => vec!["native".into(), "docker".into()],
            (named, _) => named.to_vec(),
        }
    }

    /// Fills in the defaults. `read_only` is the task family's.
    pub fn spec(&self, workspace: &Path, read_only: ReadOnly, network: bool) -> Spec {
        let build = self.build();
        let named = || map_image(&self.image_map.0, self.image.as_deref().unwrap_or(DEFAULT_IMAGE));
        Spec {
            image: build.as_ref().map_or_else(named, |build| build.name()),
            image_is_required: self.image_is_required || build.is_some(),
            build,
            workspace: self.workdir.as_deref().unwrap_or(workspace).into(),
            user: self.user.clone(),
            runs_entrypoint: self.runs_entrypoint,
            network,
            read_only: match self.read_only {
                Some(true) => ReadOnly::Yes,
                Some(false) => ReadOnly::No,
                None if network => ReadOnly::No,
                None => read_only,
            },
            reuse: self.reuse.unwrap_or(true),
            limits: Limits {
                cpu_thousandths: (self.cpus.unwrap_or(2.0) * 1000.0) as u64,
                memory_bytes: u64::from(self.memory_mb.map_or(4096, |size| size.0)) << 20,
                processes: self.pids.map_or(1024, |count| count.0).into(),
                storage_bytes: u64::from(self.storage_mb.map_or(10_240, |size| size.0)) << 20,
            },
            env: self.env.clone(),
            labels: self.labels.clone(),
            mounts: self.mounts.clone(),
        }
    }
}

impl Spec {
    pub fn may_be_reused(&self) -> bool {
        self.reuse && self.read_only != ReadOnly::No
    }

    /// The writable folders of a read-only sandbox, with their sizes. They are held in memory, so
    /// together with `/dev/shm` they get half of it and no more.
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

/// Mount options for a folder in memory. Empty files take memory too, so their number is capped.
pub(super) fn tmpfs_options(bytes: u64) -> String {
    format!("size={bytes},nr_inodes={},mode=1777", bytes / 4096 + 16)
}
