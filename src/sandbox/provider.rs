//! What a sandbox provider supplies.

use super::config::Spec;
use super::startup::Startup;
use crate::base::typed::{self, Invalid, Mapping};
use crate::guest::protocol::Setup;
use anyhow::Result;
use async_trait::async_trait;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;
use tokio::io::{AsyncRead, AsyncWrite};

pub(super) const DEFAULT_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What providers need to know of the runner's machine.
#[derive(Debug, Clone, Default)]
pub struct Host {
    /// Where `local` makes its folders; the system's temporary folder if absent.
    pub attempt_dir: Option<PathBuf>,
    /// The dataset, the results and the like, which no sandbox may see.
    pub hidden: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy)]
pub struct Capacity {
    pub cpus: usize,
    pub memory_bytes: u64,
}

#[cfg(target_os = "linux")]
impl Capacity {
    pub(super) fn of_this_machine() -> Self {
        let system = rustix::system::sysinfo();
        let memory_bytes = system.totalram * u64::from(system.mem_unit);
        Self { cpus: crate::base::cores(), memory_bytes }
    }
}

/// A provider's options, read from `sandbox.sandbox_kwargs`.
#[async_trait]
pub trait ProviderConfig: Send + Sync {
    /// Fails, saying why, if the provider can't work on this machine.
    async fn open(&self, host: &Host) -> Result<Arc<dyn Provider>>;
}

#[derive(Clone)]
pub struct ProviderEntry {
    pub(super) parse: fn(Mapping) -> Result<Box<dyn ProviderConfig>, Invalid>,
    pub schema: Option<crate::base::schema::Describe>,
}

impl ProviderEntry {
    pub fn of<C: ProviderConfig + DeserializeOwned + 'static>() -> Self {
        Self { schema: None, parse: |options| Ok(Box::new(typed::parse::<C>(options)?)) }
    }

    /// The same, and `unirun schema` then knows the types of its keys.
    pub fn described<C: ProviderConfig + DeserializeOwned + 'static + schemars::JsonSchema>() -> Self
    {
        Self { schema: Some(C::json_schema), ..Self::of::<C>() }
    }

    pub fn check(&self, options: &Mapping) -> Result<(), Invalid> {
        (self.parse)(options.clone()).map(drop)
    }
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// If not, it runs the host's programs.
    fn runs_images(&self) -> bool;

    /// If not, the host's files are seen only where they are.
    fn supports_mounts(&self) -> bool {
        true
    }

    /// The size of the machine that runs its sandboxes, if there is just one.
    async fn capacity(&self) -> Option<Capacity> {
        None
    }

    /// Fails, saying why, if this provider can never make such a sandbox.
    fn accepts(&self, _spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// Fails, saying why, if a trial shows that such sandboxes would not be confined here.
    async fn verify_isolation(&self, _spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// Learns of a run's images, one spec for each, in the order of need. An error stops the run
    /// before it begins.
    async fn prefetch_images(&self, _specs: Vec<Spec>) -> Result<()> {
        Ok(())
    }

    /// Does what is slow and needed only once for such sandboxes, such as pulling their image.
    async fn prepare(&self, _spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// Whether a start may wait long for room that other sandboxes hold. Such a start is dropped
    /// once it is not needed, and must then leave nothing behind.
    fn start_may_queue(&self) -> bool {
        false
    }

    /// Starts the guest. A failed start leaves nothing behind, and is tried again.
    async fn start(&self, spec: &Spec) -> Result<Started>;

    /// The digest that this name stands for now, if that is known without pulling anything.
    async fn find_image(&self, _name: &str) -> Option<String> {
        None
    }

    /// The digest of each image used so far.
    fn image_digests(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    /// Whether a runner that is killed can leave something for `sweep`.
    fn can_leave_orphans(&self) -> bool {
        false
    }

    /// Removes what dead runners left, and returns how many sandboxes that was.
    async fn remove_orphans(&self) -> Result<usize> {
        Ok(0)
    }

    /// Removes whatever is left of this runner's own sandboxes.
    async fn close(&self) {}
}

/// A guest that waits for its first request.
pub struct Started {
    pub from_guest: Pin<Box<dyn AsyncRead + Send>>,
    pub to_guest: Pin<Box<dyn AsyncWrite + Send>>,
    pub setup: Setup,
    /// The sandbox's own `/tmp`.
    pub temp_dir: PathBuf,
    pub instance: Box<dyn Instance>,
}

/// The container, pod or process that holds a guest.
#[async_trait]
pub trait Instance: Send + Sync {
    /// What is known of why the stream broke. The guest last answered at `last_seen`.
    async fn exit_info(&self, last_seen: Instant) -> ExitInfo;

    /// What its image would have started, if it has one.
    fn startup(&self) -> Startup {
        Startup::default()
    }

    /// For `--hold`: the start of a command line that runs the rest inside, at a person's terminal
    /// and as the agent's user.
    fn attach_argv(&self) -> Option<Vec<String>> {
        None
    }

    /// Called once the stream is closed. Returns when nothing is left, or after a deadline.
    async fn stop(&mut self);
}

#[derive(Debug, Default)]
pub struct ExitInfo {
    pub out_of_memory: bool,
    /// It was ended for writing more than its limit.
    pub out_of_storage: bool,
    /// What the guest wrote to standard error.
    pub stderr: String,
}

/// The autopsy of a guest that is a child of the runner.
#[cfg(target_os = "linux")]
pub(super) async fn read_exit_info(stderr: &mut (impl AsyncRead + Unpin)) -> ExitInfo {
    use tokio::io::AsyncReadExt;
    let mut words = Vec::new();
    let mut start = stderr.take(4096);
    let _ = tokio::time::timeout(std::time::Duration::from_secs(1), start.read_to_end(&mut words))
        .await;
    ExitInfo { stderr: String::from_utf8_lossy(&words).trim().into(), ..ExitInfo::default() }
}
