//! Runs a task's preparation once, and shares the resulting snapshot among its sandboxes.

use crate::base::digest_of_json;
use crate::base::outcome::Failure;
use crate::sandbox::{BoundSpec, Pool, Snapshot, Spec};
use crate::task::Preparation;
use serde_json::json;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// With this many entries, those that are not in use are dropped.
const MAX_ENTRIES: usize = 10_000;

/// The outcome of the last attempt to make a snapshot. The snapshot itself is not kept here, so
/// that the provider can evict it once no episode uses it.
#[derive(Default)]
enum LastAttempt {
    #[default]
    None,
    /// Only the callers that waited for this attempt share its failure.
    Failed { failure: Failure, at: Instant },
    /// The preparation is quicker than saving it. It is saved once repeating it has cost as much.
    TooQuick { repeats_left: u32 },
    /// The provider could not save it.
    NotSaved,
}

type Entry = Arc<tokio::sync::Mutex<LastAttempt>>;

/// The entries are by provider, image name and snapshot key.
#[derive(Default)]
pub struct SnapshotCache(Mutex<HashMap<[String; 3], Entry>>);

impl SnapshotCache {
    /// A snapshot of `wanted`'s image after `preparation`, or `None` if the caller has to run the
    /// preparation in its own sandbox.
    ///
    /// Concurrent callers wait for one preparation, and if its caller is cancelled, the next one
    /// takes over. It needs a slot of the pool, so the caller must hold no lease.
    pub async fn get_or_prepare(
        &self,
        pool: &Pool,
        wanted: &BoundSpec,
        preparation: &Preparation,
    ) -> Result<Option<Snapshot>, Failure> {
        let bound = BoundSpec { spec: spec_for_preparation(&wanted.spec), ..wanted.clone() };
        let key = snapshot_key(&bound.spec, preparation);
        let requested_at = Instant::now();
        let entry = self.entry([&bound.provider_name, &bound.spec.image, &key].map(String::clone));
        let mut last = entry.lock().await;
        let is_worth_saving = match &mut *last {
            LastAttempt::Failed { failure, at } if *at > requested_at => {
                return Err(failure.clone());
            }
            LastAttempt::NotSaved => return Ok(None),
            LastAttempt::TooQuick { repeats_left: 0 } => true,
            LastAttempt::TooQuick { repeats_left } => {
                *repeats_left -= 1;
                return Ok(None);
            }
            LastAttempt::None | LastAttempt::Failed { .. } => false,
        };
        match bound.provider.find_snapshot(&bound.spec, &key).await {
            Ok(None) => {}
            Ok(found) => return Ok(found),
            // If the image itself is the problem, starting the caller's sandbox reports that.
            Err(error) => {
                tracing::debug!("{} is used without a snapshot: {error:#}", bound.spec.image);
                return Ok(None);
            }
        }
        let min_time =
            if is_worth_saving { Duration::ZERO } else { bound.provider.snapshot_cost() };
        match prepare(pool, &bound, preparation, &key, min_time).await {
            Ok(snapshot) => Ok(Some(snapshot)),
            Err(attempt) => {
                *last = attempt;
                match &*last {
                    LastAttempt::Failed { failure, .. } => Err(failure.clone()),
                    _ => Ok(None),
                }
            }
        }
    }

    fn entry(&self, id: [String; 3]) -> Entry {
        let mut entries = self.0.lock().unwrap();
        if entries.len() >= MAX_ENTRIES {
            entries.retain(|_, entry| Arc::strong_count(entry) > 1);
        }
        entries.entry(id).or_default().clone()
    }
}

/// Runs the preparation in a sandbox of its own, and saves it if it took at least `min_time`.
async fn prepare(
    pool: &Pool,
    bound: &BoundSpec,
    preparation: &Preparation,
    key: &str,
    min_time: Duration,
) -> Result<Snapshot, LastAttempt> {
    let failed = |failure| LastAttempt::Failed { failure, at: Instant::now() };
    let lease = pool.renew(None, bound).await.map_err(failed)?;
    let started = Instant::now();
    preparation.run(&lease).await.map_err(failed)?;
    let elapsed = started.elapsed();
    if elapsed < min_time {
        let repeats_left = min_time.div_duration_f64(elapsed).ceil() as u32;
        return Err(LastAttempt::TooQuick { repeats_left });
    }
    lease.into_snapshot(key).await.map_err(|error| {
        let image = &bound.spec.image;
        tracing::warn!("can't save a snapshot of {image}, so each sandbox is prepared: {error:#}");
        LastAttempt::NotSaved
    })
}

/// Leaves out what belongs to one run or one agent, so that none of it ends up in the snapshot.
fn spec_for_preparation(wanted: &Spec) -> Spec {
    let mut spec = wanted.clone();
    spec.network = false.into();
    spec.labels = Default::default();
    spec.mounts.retain(|mount| !mount.is_for_agent);
    spec
}

/// A digest of all that decides a snapshot's content, except the image, which the provider adds.
fn snapshot_key(spec: &Spec, preparation: &Preparation) -> String {
    let mounts = spec.mounts.iter().map(|mount| [&mount.source, mount.target()]);
    let mounts: Vec<_> = mounts.map(|paths| paths.map(|path| path.to_string_lossy())).collect();
    digest_of_json(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "argv": preparation.argv,
        "user": spec.user,
        "env": spec.env.0,
        "workspace": spec.workspace.to_string_lossy(),
        "mounts": mounts,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::{Host, Mount, Provider, Providers, ReadOnly, SandboxConfig, Started};
    use std::path::Path;

    /// A pool with one slot, and a provider that runs preparations but can't save them.
    async fn local_pool() -> (Pool, BoundSpec) {
        let pool = Pool::new(1, 1);
        let spec = SandboxConfig::default().spec("/workspace".as_ref(), ReadOnly::Auto, false);
        let mut providers = Providers::new(crate::sandbox::built_in(), Host::default());
        let bound = providers.try_one("local", &Default::default(), &spec, &pool, false).await;
        (pool, bound.unwrap())
    }

    fn script_in(dir: &Path, script: &str) -> Preparation {
        let script = format!("cd {}; {script}", dir.display());
        Preparation { action: "test", argv: vec!["sh".into(), "-c".into(), script] }
    }

    #[tokio::test]
    async fn a_waiter_takes_over_from_a_cancelled_caller() {
        let (dir, cache) = (tempfile::tempdir().unwrap(), SnapshotCache::default());
        let (pool, bound) = local_pool().await;
        let preparation = script_in(dir.path(), "mkdir first && sleep 600; mkdir second");
        let get = || cache.get_or_prepare(&pool, &bound, &preparation);
        let has_started = async {
            while !dir.path().join("first").exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let cancelled = async {
            tokio::select! {
                _ = get() => panic!("the first preparation ended"),
                () = has_started => {}
            }
        };
        let ((), waiter) = tokio::join!(biased; cancelled, get());
        assert!(waiter.is_ok() && dir.path().join("second").exists());
        pool.shut_down().await;
    }

    /// Makes every preparation look quicker than saving it.
    struct SlowToSave(Arc<dyn Provider>);

    #[async_trait::async_trait]
    impl Provider for SlowToSave {
        fn runs_images(&self) -> bool {
            false
        }

        async fn start(&self, spec: &Spec) -> anyhow::Result<Started> {
            self.0.start(spec).await
        }

        fn snapshot_cost(&self) -> Duration {
            Duration::from_secs(3600)
        }
    }

    #[tokio::test]
    async fn a_quick_preparation_is_left_to_each_sandbox() {
        let (dir, cache) = (tempfile::tempdir().unwrap(), SnapshotCache::default());
        let (pool, mut bound) = local_pool().await;
        bound.provider = Arc::new(SlowToSave(bound.provider));
        // A second run of it would fail.
        let preparation = script_in(dir.path(), "mkdir first");
        for _ in 0..3 {
            assert_eq!(cache.get_or_prepare(&pool, &bound, &preparation).await.unwrap(), None);
        }
        let entry = cache.0.lock().unwrap().values().next().unwrap().clone();
        assert!(matches!(*entry.lock().await, LastAttempt::TooQuick { .. }));
        pool.shut_down().await;
    }

    #[tokio::test]
    async fn only_concurrent_callers_share_a_failure() {
        let (dir, cache) = (tempfile::tempdir().unwrap(), SnapshotCache::default());
        let (pool, bound) = local_pool().await;
        let preparation = script_in(dir.path(), "! mkdir first");
        let get = || cache.get_or_prepare(&pool, &bound, &preparation);
        let (first, waiter) = tokio::join!(get(), get());
        assert!(first.is_err() && waiter.is_err());
        assert!(get().await.is_ok());
        pool.shut_down().await;
    }

    fn key_after(change: impl FnOnce(&mut Spec, &mut Preparation)) -> String {
        let mut spec = SandboxConfig::default().spec("/w".as_ref(), ReadOnly::No, false);
        let mut preparation = Preparation { action: "test", argv: vec!["true".into()] };
        change(&mut spec, &mut preparation);
        snapshot_key(&spec_for_preparation(&spec), &preparation)
    }

    #[test]
    fn whatever_can_change_the_content_changes_the_key() {
        let mount = serde_json::from_value(json!({"source": "/data"})).unwrap();
        let keys = [
            key_after(|_, _| {}),
            key_after(|_, preparation| preparation.argv.push("again".into())),
            key_after(|spec, _| spec.user = Some("worker".into())),
            key_after(|spec, _| spec.env.0.push(("A".into(), "1".into()))),
            key_after(|spec, _| spec.workspace = "/other".into()),
            key_after(|spec, _| spec.mounts.push(mount)),
        ];
        assert_eq!(keys.iter().collect::<std::collections::HashSet<_>>().len(), keys.len());
    }

    #[test]
    fn labels_and_the_agents_mounts_do_not_change_the_key() {
        let key = key_after(|spec, _| {
            spec.labels.0.push(("run".into(), "7".into()));
            spec.mounts.push(Mount::for_agent("/opt/agent".into(), "/agent".into()));
        });
        assert_eq!(key, key_after(|_, _| {}));
    }
}
