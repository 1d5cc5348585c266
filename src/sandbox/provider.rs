//! The traits that a sandbox provider implements.

use super::change_tracker::LayerLister;
use super::config::Spec;
use super::network::NetworkRules;
use super::snapshot::Snapshot;
use super::startup::Startup;
use crate::base::typed::{self, Invalid, Mapping};
use crate::guest::protocol::{PolledLimits, Setup, WritableDir};
use anyhow::Result;
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

pub(super) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What providers need to know about the runner's machine.
#[derive(Debug, Clone, Default)]
pub struct Host {
    /// Where to create sandbox directories on the host. `None` means the system's temporary
    /// directory.
    pub attempt_dir: Option<PathBuf>,
    /// Paths that no sandbox may see, such as the dataset and the results.
    pub hidden: Vec<PathBuf>,
}

/// The size of a machine that runs sandboxes.
#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    /// The number of CPU cores.
    pub cpus: usize,
    /// The total memory.
    pub memory_bytes: u64,
}

#[cfg(target_os = "linux")]
impl Capacity {
    pub(super) fn of_this_machine() -> Self {
        let system = rustix::system::sysinfo();
        let memory_bytes = system.totalram * u64::from(system.mem_unit);
        let limit = super::lowest_limit("memory").map_or(u64::MAX, |(limit, _)| limit);
        Self { cpus: crate::base::cores(), memory_bytes: memory_bytes.min(limit) }
    }
}

/// A provider's options, read from `sandbox.sandbox_kwargs`.
#[async_trait]
pub trait ProviderConfig: Send + Sync {
    /// Opens the provider. Fails if it can't work on this machine.
    async fn open(&self, host: &Host) -> Result<Arc<dyn Provider>>;
}

/// A provider as it is registered, with `Registries::with_provider`.
#[derive(Clone)]
pub struct ProviderEntry {
    pub(super) parse: fn(Mapping) -> Result<Box<dyn ProviderConfig>, Invalid>,
    /// Generates the JSON schema of the provider's options, if it has one.
    pub(crate) schema: Option<crate::base::schema::Describe>,
    pub(super) hint: Option<&'static str>,
    /// Finds advice for this machine, which replaces the hint.
    pub(super) diagnose: fn() -> Option<String>,
    pub(crate) is_remote: bool,
}

impl ProviderEntry {
    /// An entry for the provider whose options are `C`.
    pub fn of<C: ProviderConfig + DeserializeOwned + 'static>() -> Self {
        Self {
            parse: |options| Ok(Box::new(typed::parse::<C>(options)?)),
            schema: None,
            hint: None,
            diagnose: || None,
            is_remote: false,
        }
    }

    /// Like [`Self::of`], and also adds the types of the options to `unirun schema`.
    pub fn described<C>() -> Self
    where
        C: ProviderConfig + DeserializeOwned + schemars::JsonSchema + 'static,
    {
        Self { schema: Some(C::json_schema), ..Self::of::<C>() }
    }

    /// Sets the advice that `unirun doctor` prints when the provider does not work.
    pub fn with_hint(self, hint: &'static str) -> Self {
        Self { hint: Some(hint), ..self }
    }

    /// Marks the provider as a remote service that removes its own orphaned sandboxes.
    ///
    /// `unirun doctor` then contacts it only if the config names it, and the automatic cleanup
    /// after a killed runner skips it.
    pub fn remote(self) -> Self {
        Self { is_remote: true, ..self }
    }

    /// What to do if the provider does not work.
    pub(crate) fn advice(&self) -> Option<String> {
        (self.diagnose)().or(self.hint.map(String::from))
    }

    pub(super) fn validate_options(&self, options: &Mapping) -> Result<(), Invalid> {
        (self.parse)(options.clone()).map(drop)
    }
}

/// Creates sandboxes. A provider only starts the guest program and returns its stream: the guest
/// implements commands, file transfer and resets.
#[async_trait]
pub trait Provider: Send + Sync {
    /// Whether sandboxes run container images. If not, they run the host's programs.
    fn runs_images(&self) -> bool;

    /// Whether the sandbox for `spec` runs its image, for a provider that can do without one.
    fn uses_image(&self, _spec: &Spec) -> bool {
        self.runs_images()
    }

    /// Facts about how sandboxes for `spec` run on this machine. They are printed, and stored with
    /// the run.
    fn describe(&self, _spec: &Spec) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Whether sandboxes are isolated from the host. If not, unirun says so when it selects the
    /// provider, and `verify-grader` skips the probes that could damage the host.
    fn is_isolated(&self) -> bool {
        true
    }

    /// Whether a host path can be mounted at a different path in the sandbox.
    fn supports_mounts(&self) -> bool {
        true
    }

    /// The size of the machine that runs the sandboxes, if they all run on one.
    async fn capacity(&self) -> Option<Capacity> {
        None
    }

    /// Fails if this provider can never create a sandbox for `spec`.
    fn accepts(&self, _spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// Fails unless a sandbox can get this many GPUs. Called only for one or more.
    async fn check_gpus(&self, _count: u32) -> Result<()> {
        anyhow::bail!("this provider has no GPUs; use `docker` or `kubernetes`")
    }

    /// Fails if a probe shows that a sandbox for `spec` would not be isolated as configured.
    async fn verify_isolation(&self, _spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// Receives one spec for each image of a run, in order of first use. An error stops the run
    /// before it starts.
    async fn prefetch_images(&self, _specs: Vec<Spec>) -> Result<()> {
        Ok(())
    }

    /// Does slow one-time work for `spec`, such as pulling its image. Called before every start,
    /// and not limited by `start_concurrency`.
    async fn prepare(&self, _spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// Whether `start` may wait for capacity that other sandboxes hold. Such a start is cancelled
    /// once it is no longer needed, and must then leave nothing behind.
    fn start_may_queue(&self) -> bool {
        false
    }

    /// Starts the guest. A failed start must leave nothing behind, and is retried.
    async fn start(&self, spec: &Spec) -> Result<Started>;

    /// Whether sandboxes for `spec` can be saved with [`Instance::save_snapshot`], and started from
    /// [`Spec::snapshot`].
    fn supports_snapshots(&self, _spec: &Spec) -> bool {
        false
    }

    /// Roughly how long saving a snapshot takes. A quicker preparation is repeated instead.
    fn snapshot_cost(&self) -> Duration {
        Duration::ZERO
    }

    /// The snapshot that was saved under `key` from a sandbox of the same image as `spec`'s, by
    /// this run or an earlier one. Images are compared by digest. After an error, each sandbox is
    /// prepared separately.
    async fn find_snapshot(&self, _spec: &Spec, _key: &str) -> Result<Option<Snapshot>> {
        Ok(None)
    }

    /// The current digest of an image, if it can be found without pulling.
    async fn find_image(&self, _name: &str) -> Option<String> {
        None
    }

    /// The digest of each image used so far.
    fn image_digests(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Whether a killed runner's sandboxes would otherwise stay forever. If so, a second process
    /// calls `remove_orphans` when the runner dies. Every run also calls it at startup.
    fn needs_janitor(&self) -> bool {
        false
    }

    /// Removes the sandboxes of dead runners, and returns their number.
    async fn remove_orphans(&self) -> Result<usize> {
        Ok(0)
    }

    /// Removes this runner's remaining sandboxes.
    async fn close(&self) {}
}

/// How the guest sets up its sandbox. All paths are absolute, and inside the sandbox.
#[derive(Debug, Clone, Default)]
pub struct GuestOptions {
    /// The user that runs commands: `name` or `uid`, with an optional `:group`. Empty means the
    /// guest's own user.
    pub user: String,
    /// The environment variables of every command. A later entry overrides an earlier one.
    pub env: Vec<(String, String)>,
    /// The directory in which commands start. The guest creates it if it is missing.
    pub workspace: PathBuf,
    /// The sandbox's own temporary directory.
    pub temp_dir: PathBuf,
    /// Every directory that commands can write to. The guest **empties** them when it starts, and
    /// on each reset. With none, the sandbox is replaced instead of reset.
    pub reset_dirs: Vec<PathBuf>,
    /// A memory limit that the guest enforces by polling, for a provider that has none.
    pub memory_limit_bytes: Option<u64>,
    /// A limit on the number of processes that the guest enforces by polling.
    pub process_limit: Option<u64>,
    /// A directory, and the bytes that may be written under it. The guest enforces it by polling.
    pub storage_limit: Option<(PathBuf, u64)>,
}

/// A running guest that is waiting for its first request.
pub struct Started {
    pub(super) from_guest: Pin<Box<dyn AsyncRead + Send>>,
    pub(super) to_guest: Pin<Box<dyn AsyncWrite + Send>>,
    pub(super) setup: Setup,
    /// Present if the runner relays the sandbox's connections. See [`Started::with_network`].
    pub(super) network: Option<NetworkRules>,
    /// The sandbox's own `/tmp`.
    pub(super) temp_dir: PathBuf,
    pub(super) instance: Box<dyn Instance>,
}

impl Started {
    /// Wraps a guest, given its standard output and its standard input.
    pub fn new(
        from_guest: impl AsyncRead + Send + 'static,
        to_guest: impl AsyncWrite + Send + 'static,
        options: GuestOptions,
        instance: impl Instance + 'static,
    ) -> Self {
        let reset_dirs = options.reset_dirs.into_iter().map(|path| WritableDir {
            shared: path == options.temp_dir,
            path,
            seed: Vec::new(),
        });
        let setup = Setup {
            user: options.user,
            env: options.env,
            workspace: options.workspace,
            places: reset_dirs.collect(),
            polled: PolledLimits {
                memory_bytes: options.memory_limit_bytes,
                processes: options.process_limit,
                storage: options.storage_limit,
                oom_counter: None,
            },
            inherited: None,
            needs_filter: false,
        };
        Self {
            from_guest: Box::pin(from_guest),
            to_guest: Box::pin(to_guest),
            setup,
            network: None,
            temp_dir: options.temp_dir,
            instance: Box::new(instance),
        }
    }

    /// Makes the runner provide the network that `spec` asks for. The guest must be in a network
    /// namespace of its own with only loopback, and have `CAP_NET_ADMIN` there, which it drops.
    /// The sandbox's `/etc/resolv.conf` must be empty and writable, or name a server that is not on
    /// loopback. A provider that does not call this can't run sandboxes with an allow-list.
    pub fn with_network(self, spec: &Spec) -> Self {
        Self { network: spec.network_rules(), ..self }
    }
}

/// The container, pod or process in which a guest runs.
#[async_trait]
pub trait Instance: Send + Sync {
    /// Reports why the stream broke. The guest last responded at `last_seen`.
    async fn exit_info(&self, last_seen: Instant) -> ExitInfo;

    /// The entrypoint and health check of the image, if there is one.
    fn startup(&self) -> Startup {
        Startup::default()
    }

    /// For `--hold`: a command prefix that runs the remaining arguments in the sandbox,
    /// interactively and as the agent's user.
    fn attach_argv(&self) -> Option<Vec<String>> {
        None
    }

    /// Saves the file system under `key`. Only the guest is still running, and the sandbox is not
    /// used afterwards, so this may end it. [`stop`](Self::stop) is still called.
    async fn save_snapshot(&mut self, _key: &str) -> Result<Snapshot> {
        anyhow::bail!("this provider does not support snapshots")
    }

    /// Fails with the reason, and what to change, if a writable root can't be saved for a fork.
    /// Only the built-in providers can save one.
    #[doc(hidden)]
    fn check_forkable(&self) -> Result<()> {
        anyhow::bail!(
            "this provider can't save a writable root; set `sandbox.read_only: true`, or use the \
             `native` or `docker` provider"
        )
    }

    /// Saves the root of a sandbox that was started for `spec`. Only the guest is still running. It
    /// must go on working, since it is used again if no sandbox starts from the snapshot.
    #[doc(hidden)]
    async fn save_for_fork(&self, _spec: &Spec) -> Result<Snapshot> {
        anyhow::bail!("this provider does not support forks")
    }

    /// Whether a fork has the very files of its parent, with their inodes and change times.
    #[doc(hidden)]
    fn shares_files_with_forks(&self) -> bool {
        false
    }

    /// Lists what the sandbox has written over its image, if that takes little time.
    #[doc(hidden)]
    fn layer_lister(&self) -> Option<LayerLister> {
        None
    }

    /// Called after the stream is closed, which makes the guest exit. Returns when the instance
    /// is gone, or after a timeout.
    async fn stop(&mut self);
}

/// Why a guest exited unexpectedly.
#[derive(Debug, Default)]
pub struct ExitInfo {
    /// The sandbox was killed for exceeding its memory limit.
    pub out_of_memory: bool,
    /// The sandbox was killed for exceeding its storage limit.
    pub out_of_storage: bool,
    /// What the guest wrote to standard error.
    pub stderr: String,
}

impl ExitInfo {
    /// The limit that the sandbox was killed for exceeding, which is the fault of what ran in it.
    pub(crate) fn exhausted_resource(&self) -> Option<&'static str> {
        self.out_of_memory.then_some("memory").or(self.out_of_storage.then_some("storage"))
    }

    /// Reads the first 4 KiB of a guest process's standard error, waiting for at most a second.
    pub async fn from_stderr(stderr: &mut (impl AsyncRead + Unpin)) -> Self {
        let mut bytes = Vec::new();
        let mut head = stderr.take(4096);
        let _ = tokio::time::timeout(Duration::from_secs(1), head.read_to_end(&mut bytes)).await;
        Self { stderr: String::from_utf8_lossy(&bytes).trim().into(), ..Self::default() }
    }
}
