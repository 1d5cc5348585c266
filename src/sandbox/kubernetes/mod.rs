//! The `kubernetes` provider: one pod per sandbox.

mod cluster;
mod node_oom;
mod options;
mod owner_job;
mod pod;
mod policy;
mod probes;
mod relay;
mod resources;
mod settings;
mod status;

pub use options::KubernetesConfig;

use super::config::{Mount, Spec};
use super::guest_binary::{GUESTS, guest_for};
use super::owner_id::OwnerId;
use super::provider::{Host, Instance, Provider, ProviderConfig, Started};
use super::read_only::{ImageProbeCache, Writable};
use super::startup::Startup;
use crate::base::{text, typed};
use crate::guest::protocol::ImageDefaults;
use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use cluster::Cluster;
use k8s_openapi::api::core::v1::Volume;
use options::Isolation;
use owner_job::OwnerJob;
use pod::PodGuard;
use serde_json::{Value, json};
use settings::{ARCHITECTURE_LABEL, PodSettings, has_pod_network};
use status::Placement;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{OnceCell, watch};

/// How long a pod waits before the reason is logged, and the minimum time between such log lines.
const NOTICE_DELAY: Duration = Duration::from_secs(10);
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

#[async_trait]
impl ProviderConfig for KubernetesConfig {
    async fn open(&self, _: &Host) -> Result<Arc<dyn Provider>> {
        for (path, source) in &self.volumes {
            let location = || format!("`sandbox.sandbox_kwargs.volumes`: {}", path.display());
            Mount::for_agent(path.clone(), path.clone())
                .check()
                .map_err(|problem| anyhow!(problem))
                .with_context(location)?;
            // Kubernetes would treat an unknown source as an empty directory.
            let volume: Volume = typed::parse(source.clone()).with_context(location)?;
            ensure!(
                volume != Volume::default(),
                "{}: expected a volume source, such as `persistentVolumeClaim`",
                location()
            );
        }
        let selected = self.node_selector.0.iter().find(|(key, _)| key == ARCHITECTURE_LABEL);
        let own = GUESTS.first().map_or("amd64", |(name, _)| name);
        let architecture = selected.map_or(own, |(_, name)| name);
        Ok(Arc::new(Kubernetes {
            guest: guest_for(architecture)?,
            architecture: architecture.into(),
            cluster: Cluster::connect(self).await?,
            options: self.clone(),
            owner_id: OwnerId::current()?,
            owner_job: Default::default(),
            overrides: Mutex::default(),
            image_probes: ImageProbeCache::default(),
            has_entrypoint: Mutex::default(),
            enforces_policy: Default::default(),
            has_verified_policy: Default::default(),
            gpus_found: Default::default(),
            digests: Mutex::default(),
            last_notice: Mutex::default(),
        }))
    }
}

struct Kubernetes {
    options: KubernetesConfig,
    cluster: Cluster,
    architecture: String,
    guest: &'static [u8],
    owner_id: OwnerId,
    /// Created with the first pod.
    owner_job: tokio::sync::Mutex<Option<Arc<OwnerJob>>>,
    /// The defaults of the images that need overrides, by image and workspace. See
    /// `PodSettings::needs_overrides`.
    overrides: Mutex<HashMap<(String, PathBuf), ImageDefaults>>,
    image_probes: ImageProbeCache,
    has_entrypoint: Mutex<HashMap<String, Arc<OnceCell<bool>>>>,
    /// Indexed by `has_pod_network`.
    enforces_policy: [OnceCell<bool>; 2],
    has_verified_policy: [AtomicBool; 2],
    /// The most GPUs on one node, when they were last listed.
    gpus_found: tokio::sync::Mutex<u32>,
    digests: Mutex<BTreeMap<String, String>>,
    last_notice: Mutex<Option<Instant>>,
}

impl Kubernetes {
    async fn owner_job(&self, template: &Value) -> Result<Arc<OwnerJob>> {
        let mut current = self.owner_job.lock().await;
        if let Some(owner_job) = current.as_ref().filter(|job| job.is_alive()) {
            return Ok(owner_job.clone());
        }
        let timeout = self.options.orphan_timeout();
        let owner_job = OwnerJob::create(&self.cluster, &self.owner_id, template, timeout).await?;
        Ok(current.insert(Arc::new(owner_job)).clone())
    }

    fn settings<'a>(
        &'a self,
        spec: &'a Spec,
        writable: Option<&'a Writable>,
        overrides: Option<&'a ImageDefaults>,
    ) -> PodSettings<'a> {
        PodSettings {
            options: &self.options,
            architecture: &self.architecture,
            spec,
            writable,
            overrides,
        }
    }

    /// Creates a pod, and waits until it is running.
    async fn run_pod(
        &self,
        settings: &PodSettings<'_>,
        spec: Value,
    ) -> Result<(PodGuard, Placement)> {
        let owner_job = self.owner_job(&spec).await?;
        owner_job.open_private_ranges(&self.cluster, settings.spec).await?;
        let metadata = settings.metadata(owner_job.dependent_metadata(&pod::random_name()));
        let manifest: Box<_> = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
        let storage_bytes = resources::storage_bytes(&self.options, settings.spec.limits);
        let guard = PodGuard::new(self.cluster.pods.clone(), &manifest, storage_bytes);

        let waits_for = watch::Sender::new("the API server".to_string());
        let timeout = self.options.start_timeout();
        let result = {
            let mut running =
                Box::pin(tokio::time::timeout(timeout, guard.run(&manifest, &waits_for)));
            loop {
                tokio::select! {
                    result = &mut running => break result,
                    () = tokio::time::sleep(NOTICE_DELAY) => self.log_waiting(&waits_for.borrow()),
                }
            }
        };
        match result {
            Ok(Ok(placement)) => Ok((guard, placement)),
            Ok(Err(error)) => {
                owner_job.check().await;
                Err(error)
            }
            Err(_) => bail!(
                "the pod did not start within {} s (`sandbox.sandbox_kwargs.start_timeout`): {}",
                timeout.as_secs(),
                *waits_for.borrow()
            ),
        }
    }

    fn relies_on_policy(&self, spec: &Spec) -> bool {
        if has_pod_network(spec) {
            !self.options.unconfined_network
        } else {
            self.options.isolation == Isolation::Policy
        }
    }

    fn log_waiting(&self, reason: &str) {
        let mut last = self.last_notice.lock().unwrap();
        if last.is_none_or(|last| last.elapsed() >= NOTICE_INTERVAL) {
            *last = Some(Instant::now());
            tracing::info!("a pod is waiting: {}", text::one_line(reason));
        }
    }

    async fn launch(
        &self,
        spec: &Spec,
        writable: Option<&Writable>,
        entrypoint: Vec<String>,
    ) -> Result<(Started, Placement)> {
        let key = (spec.image.clone(), spec.workspace.clone());
        loop {
            let overrides = self.overrides.lock().unwrap().get(&key).cloned();
            let settings = self.settings(spec, writable, overrides.as_ref());
            let (mut guard, placement) =
                Box::pin(self.run_pod(&settings, settings.pod_spec())).await?;
            let (stream, origin) =
                relay::open(&self.cluster.pods, &guard.name, self.guest, &spec.workspace).await?;
            if overrides.is_none() && settings.needs_overrides(&origin) {
                self.overrides.lock().unwrap().insert(key.clone(), origin);
                drop(stream);
                guard.stop().await;
                continue;
            }
            let origin = overrides.as_ref().unwrap_or(&origin);
            self.digests.lock().unwrap().insert(spec.image.clone(), placement.image_digest.clone());
            let command = self.options.commands.get(&spec.image).cloned().unwrap_or_default();
            guard.startup = Startup { entrypoint, command, ..settings.startup(origin) };
            guard.attach_argv = self.cluster.attach_argv(&guard.name);
            let (from_guest, to_guest) = tokio::io::split(stream);
            let started = Started {
                from_guest: Box::pin(from_guest),
                to_guest: Box::pin(to_guest),
                setup: settings.setup(origin),
                network: spec.network_rules().filter(|_| !has_pod_network(spec)),
                temp_dir: "/tmp".into(),
                instance: Box::new(guard),
            };
            return Ok((started, placement));
        }
    }
}

#[async_trait]
impl Provider for Kubernetes {
    fn runs_images(&self) -> bool {
        true
    }

    fn accepts(&self, spec: &Spec) -> Result<()> {
        ensure!(
            spec.build.is_none(),
            "the kubernetes provider can't build a task's Dockerfile; push the image to a \
             registry that the cluster can reach, and name it in the row's `sandbox.image` or \
             the task's `docker_image`"
        );
        ensure!(
            spec.mounts.is_empty(),
            "pods can't see this machine's files (`sandbox.mounts`, `agent.files`); put them in \
             the image or in `sandbox.sandbox_kwargs.volumes`, and give a preset its `agent.program`"
        );
        ensure!(
            spec.user.is_none() || self.options.run_as_user.is_none(),
            "the task sets its own user, which conflicts with `sandbox.sandbox_kwargs.run_as_user`"
        );
        ensure!(
            !spec.network.is_allow_list() || self.options.isolation == Isolation::Namespace,
            "an allow-list needs a network namespace in the pod, so it conflicts with \
             `sandbox.sandbox_kwargs.isolation: policy`"
        );
        ensure!(
            !spec.has_peers() || self.options.isolation == Isolation::Namespace,
            "sidecars need a network namespace in each pod, so they conflict with \
             `sandbox.sandbox_kwargs.isolation: policy`"
        );
        Ok(())
    }

    async fn check_gpus(&self, count: u32) -> Result<()> {
        // The selected nodes may not exist until an autoscaler sees the pod.
        if !self.options.node_selector.0.is_empty() {
            return Ok(());
        }
        let mut enough_for = self.gpus_found.lock().await;
        if *enough_for < count {
            *enough_for = self.cluster.most_gpus().await?.unwrap_or(u32::MAX);
        }
        ensure!(
            *enough_for >= count,
            "no node has more than {enough_for} of `{}`; to wait for an autoscaler, select its \
             nodes with `sandbox.sandbox_kwargs.node_selector`",
            resources::GPU
        );
        Ok(())
    }

    fn start_may_queue(&self) -> bool {
        true
    }

    async fn verify_isolation(&self, spec: &Spec) -> Result<()> {
        if !self.relies_on_policy(spec) {
            return Ok(());
        }
        let was_verified = self.has_verified_policy[usize::from(has_pod_network(spec))]
            .swap(true, Ordering::Relaxed);
        if was_verified {
            return Ok(());
        }
        match probes::is_policy_enforced(self, spec).await {
            Ok(false) => Err(policy::not_enforced(has_pod_network(spec))),
            // A probe may fail because of its image. The episodes report that error.
            Ok(true) | Err(_) => Ok(()),
        }
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        if self.relies_on_policy(spec) && !probes::is_policy_enforced(self, spec).await? {
            return Err(policy::not_enforced(has_pod_network(spec)));
        }
        let writable = probes::writable(self, spec).await?;
        let entrypoint =
            if spec.runs_entrypoint { probes::entrypoint(self, spec).await? } else { Vec::new() };
        Ok(self.launch(spec, writable.as_deref(), entrypoint).await?.0)
    }

    fn image_digests(&self) -> BTreeMap<String, String> {
        self.digests.lock().unwrap().clone()
    }

    async fn remove_orphans(&self) -> Result<usize> {
        owner_job::remove_orphans(&self.cluster, &self.owner_id).await
    }

    async fn close(&self) {
        if let Some(owner_job) = self.owner_job.lock().await.take()
            && let Err(error) = owner_job::remove(&self.cluster, &owner_job.name).await
        {
            tracing::warn!("some pods may remain until the cluster removes them: {error:#}");
        }
    }
}
