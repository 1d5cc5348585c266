//! What all episodes of a process share: the sandbox providers, the pool, the concurrency limits,
//! and the retry and outage policy.

mod circuit_breaker;
mod control_cache;
mod provider_warnings;
mod requirements;
mod retry;
mod snapshot_cache;

pub use circuit_breaker::{CircuitBreaker, WINDOW};
pub use control_cache::{ControlCache, ControlResult};
pub use requirements::Requirements;
pub use retry::RetryPolicy;
pub use snapshot_cache::SnapshotCache;

use crate::base::text;
use crate::config::Config;
use crate::sandbox::{BoundSpec, Host, Pool, Provider, Providers, SandboxConfig, Spec};
use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, SetOnce};
use tokio::task::JoinSet;

/// Each episode holds a few descriptors, and the usual soft limit is 1,024.
const OPEN_FILES: u64 = 65_536;
/// How long a provider that failed is assumed to be down before it is tried again.
const FAILURE_CACHE_TTL: Duration = Duration::from_secs(3);

/// The sandboxes of one episode, with the provider that starts them.
pub struct EpisodeSandboxes {
    pub for_agent: BoundSpec,
    pub for_grading: BoundSpec,
}

/// Keeps no per-episode state. Run at most `PoolOptions::size` episodes on it at once: those beyond
/// the concurrency prepare their sandboxes, and wait for a slot.
pub struct Runtime {
    pub pool: Pool,
    /// For episodes in which a caller takes the agent's place. A trainer keeps a whole batch open,
    /// so these are limited by the service's capacity, and not by the concurrency.
    pub caller_pool: Pool,
    /// For an episode's second sandbox, while it keeps the agent's. Episodes that waited for one of
    /// the other pools while holding a place in it could all wait forever.
    pub second_pool: Pool,
    pub retry_policy: RetryPolicy,
    pub controls: ControlCache,
    pub snapshots: SnapshotCache,
    episode_slots: Arc<Semaphore>,
    grading_slots: Semaphore,
    selector: tokio::sync::Mutex<ProviderSelector>,
    /// The name of the provider for each `Requirements::provider_key`. The first choice is final.
    bindings: Mutex<BTreeMap<String, String>>,
    provider_details: Mutex<BTreeMap<String, String>>,
    providers_in_use: Mutex<Vec<Arc<dyn Provider>>>,
    /// Set once a provider is in use whose sandboxes can outlive a killed runner.
    orphan_risk: SetOnce<()>,
    orphan_removals: Mutex<JoinSet<()>>,
}

struct ProviderSelector {
    providers: Providers,
    /// When a choice first failed, since the failures were last forgotten.
    failed_at: Option<Instant>,
}

impl Runtime {
    /// No sandbox can see the config, the dataset, or any of the `hidden` paths.
    pub fn new(config: &Config, hidden: &[&Path]) -> Arc<Self> {
        Self::for_service(config, hidden, 0)
    }

    /// A runtime in which callers may also keep up to `capacity` episodes open.
    pub fn for_service(config: &Config, hidden: &[&Path], capacity: usize) -> Arc<Self> {
        let pool = Pool::new(config.pool.size(), config.pool.start_concurrency());
        Self::with_pool(config, hidden, pool, capacity)
    }

    /// A runtime for one episode that keeps its sandbox, so that grading may need a second one.
    pub fn for_held_episode(config: &Config, hidden: &[&Path]) -> Arc<Self> {
        Self::with_pool(config, hidden, Pool::new(2, 1), 0)
    }

    fn with_pool(config: &Config, hidden: &[&Path], pool: Pool, callers: usize) -> Arc<Self> {
        let spare = config.pool.size();
        raise_open_file_limit();
        let providers = Providers::new(config.registries.providers.clone(), host(config, hidden));
        Arc::new(Self {
            pool,
            caller_pool: Pool::new(callers + spare, config.pool.start_concurrency())
                .with_max_idle(spare),
            second_pool: Pool::new(config.pool.size(), config.pool.start_concurrency())
                .with_max_idle(0),
            retry_policy: RetryPolicy::new(&config.run),
            controls: ControlCache::default(),
            snapshots: SnapshotCache::default(),
            episode_slots: Arc::new(Semaphore::new(config.pool.concurrency())),
            grading_slots: Semaphore::new(config.pool.grading_concurrency()),
            selector: tokio::sync::Mutex::new(ProviderSelector { providers, failed_at: None }),
            bindings: Mutex::default(),
            provider_details: Mutex::default(),
            providers_in_use: Mutex::default(),
            orphan_risk: SetOnce::new(),
            orphan_removals: Mutex::default(),
        })
    }

    pub async fn episode_slot(&self) -> OwnedSemaphorePermit {
        self.episode_slots.clone().acquire_owned().await.expect("the semaphore is never closed")
    }

    pub async fn grading_slot(&self) -> SemaphorePermit<'_> {
        self.grading_slots.acquire().await.expect("the semaphore is never closed")
    }

    pub fn provider_bindings(&self) -> BTreeMap<String, String> {
        self.bindings.lock().unwrap().clone()
    }

    pub fn provider_details(&self) -> BTreeMap<String, String> {
        self.provider_details.lock().unwrap().clone()
    }

    /// Makes a resumed run use the providers that it started on.
    pub fn restore_provider_bindings(&self, bindings: BTreeMap<String, String>) {
        *self.bindings.lock().unwrap() = bindings;
    }

    /// Chooses the provider for a task's sandboxes. Returns `None` if the task needs none.
    pub async fn bind(
        &self,
        requirements: &Requirements,
        sandbox: &SandboxConfig,
    ) -> Result<Option<Arc<EpisodeSandboxes>>> {
        let (Some([agent_spec, grading_spec]), Some(key)) =
            (&requirements.specs, requirements.provider_key())
        else {
            return Ok(None);
        };
        let grading_needs_more = grading_spec.network.is_allow_list()
            || (grading_spec.network.is_enabled() && !agent_spec.network.is_allow_list());
        let most_demanding = if grading_needs_more { grading_spec } else { agent_spec };
        let most_demanding =
            &most_demanding.with_gpus(agent_spec.limits.gpus.max(grading_spec.limits.gpus));
        // Held until the binding is stored, so that two tasks can't choose differently.
        let mut selector = self.selector.lock().await;
        let bound_name = self.bindings.lock().unwrap().get(&key).cloned();
        let chosen = match bound_name {
            Some(name) => self
                .choose(&mut selector, std::slice::from_ref(&name), sandbox, most_demanding)
                .await
                .with_context(|| format!("the run started on `{name}`, and must resume there"))?,
            None => {
                self.choose(&mut selector, &requirements.providers, sandbox, most_demanding).await?
            }
        };
        for spec in &requirements.later_specs {
            chosen.provider.accepts(spec).context("a step's verifier can't run")?;
        }
        self.bindings.lock().unwrap().insert(key, chosen.provider_name.clone());
        drop(selector);
        self.provider_details.lock().unwrap().extend(chosen.provider.describe(&chosen.spec));

        if self.start_using(&chosen.provider) {
            provider_warnings::log_provider(&chosen, sandbox);
        }
        provider_warnings::check_capacity(&*chosen.provider, sandbox).await;
        Ok(Some(Arc::new(EpisodeSandboxes {
            for_agent: BoundSpec { spec: agent_spec.clone(), ..chosen.clone() },
            for_grading: BoundSpec { spec: grading_spec.clone(), ..chosen },
        })))
    }

    async fn choose(
        &self,
        selector: &mut ProviderSelector,
        names: &[String],
        sandbox: &SandboxConfig,
        spec: &Spec,
    ) -> Result<BoundSpec> {
        if selector.failed_at.is_some_and(|at| at.elapsed() > FAILURE_CACHE_TTL) {
            selector.providers.forget_failures();
            selector.failed_at = None;
        }
        let options = &sandbox.sandbox_kwargs;
        let chosen = selector.providers.choose(names, options, spec, &self.pool).await;
        if chosen.is_err() && selector.failed_at.is_none() {
            selector.failed_at = Some(Instant::now());
        }
        chosen
    }

    /// Returns whether the provider is new. If so, it starts to remove what dead runners left.
    fn start_using(&self, provider: &Arc<dyn Provider>) -> bool {
        let mut in_use = self.providers_in_use.lock().unwrap();
        if in_use.iter().any(|known| Arc::ptr_eq(known, provider)) {
            return false;
        }
        in_use.push(provider.clone());
        if provider.needs_janitor() {
            let _ = self.orphan_risk.set(());
        }
        self.orphan_removals.lock().unwrap().spawn(remove_orphans(provider.clone()));
        true
    }

    /// The digest that an image's name has now, on the first of these providers that works.
    pub async fn find_image(
        &self,
        names: &[String],
        sandbox: &SandboxConfig,
        spec: &Spec,
    ) -> Option<String> {
        let chosen = self.choose(&mut *self.selector.lock().await, names, sandbox, spec).await;
        chosen.ok()?.provider.find_image(&spec.image).await
    }

    /// The digest of each image used so far.
    pub fn image_digests(&self) -> BTreeMap<String, String> {
        let in_use = self.providers_in_use.lock().unwrap();
        in_use.iter().flat_map(|provider| provider.image_digests()).collect()
    }

    pub fn needs_janitor(&self) -> bool {
        self.orphan_risk.initialized()
    }

    /// Returns once `needs_janitor` is true.
    pub async fn wait_for_orphan_risk(&self) {
        self.orphan_risk.wait().await;
    }

    /// Returns when the sandboxes of dead runners have been removed.
    pub async fn wait_for_orphan_removal(&self) {
        let removals = std::mem::take(&mut *self.orphan_removals.lock().unwrap());
        removals.join_all().await;
    }

    /// Returns when no sandbox is left. Drop every episode first.
    pub async fn close(&self) {
        tokio::join!(
            self.pool.shut_down(),
            self.caller_pool.shut_down(),
            self.second_pool.shut_down()
        );
        self.selector.lock().await.providers.close().await;
    }
}

async fn remove_orphans(provider: Arc<dyn Provider>) {
    if let Ok(count @ 1..) = provider.remove_orphans().await {
        tracing::info!("removed {} of dead runs", text::pluralize(count, "container"));
    }
}

fn host(config: &Config, hidden: &[&Path]) -> Host {
    let dataset = config.data.dataset.clone().unwrap_or_default();
    let mut paths = crate::dataset::paths(&dataset).unwrap_or_default();
    paths.extend([config.path(), config.log_dir()].iter().chain(hidden).map(PathBuf::from));
    Host {
        attempt_dir: config.pool.attempt_dir.clone(),
        hidden: paths.iter().filter_map(|path| path.canonicalize().ok()).collect(),
    }
}

fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(OPEN_FILES).min(OPEN_FILES);
    let current = limit.current.map(|current| current.max(wanted));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
}
