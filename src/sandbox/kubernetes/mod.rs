//! The `kubernetes` provider: a pod for each sandbox.

mod anchor;
mod cluster;
mod link;
mod node_oom;
mod options;
mod pod;
mod policy;
mod probes;
mod resources;
mod settings;
mod status;

pub use options::KubernetesConfig;

use super::config::{Mount, Spec};
use super::program::{GUESTS, guest_for};
use super::provider::{Host, Instance, Provider, ProviderConfig, Started};
use super::read_only::{Surveys, Writable};
use super::runner::Runner;
use super::startup::Startup;
use crate::base::{text, typed};
use crate::guest::protocol::Origin;
use anchor::Anchor;
use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use cluster::Cluster;
use k8s_openapi::api::core::v1::Volume;
use options::Isolation;
use pod::Held;
use serde_json::{Value, json};
use settings::{ARCHITECTURE_LABEL, Settings};
use status::Placement;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::{OnceCell, watch};

/// How long a pod waits before the operator is told why, and how long until they are told again.
const QUIET_WAIT: Duration = Duration::from_secs(10);
const NOTICE_INTERVAL: Duration = Duration::from_secs(60);

#[async_trait]
impl ProviderConfig for KubernetesConfig {
    async fn open(&self, _: &Host) -> Result<Arc<dyn Provider>> {
        for (path, source) in &self.volumes {
            let place = || format!("`sandbox.sandbox_kwargs.volumes`: {}", path.display());
            Mount::of_agent(path.clone(), path.clone())
                .check()
                .map_err(|it| anyhow!(it))
                .with_context(place)?;
            // A source of no known kind would become an empty folder.
            let read: Volume = typed::parse(source.clone()).with_context(place)?;
            ensure!(
                read != Volume::default(),
                "{}: expected a volume's source, such as `persistentVolumeClaim`",
                place()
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
            runner: Runner::current()?,
            anchor: Default::default(),
            unfit: Mutex::default(),
            surveys: Surveys::default(),
            has_entrypoint: Mutex::default(),
            enforces_policy: Default::default(),
            has_vouched: Default::default(),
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
    runner: Runner,
    /// Made with the first pod.
    anchor: tokio::sync::Mutex<Option<Arc<Anchor>>>,
    /// By image and workspace; see `Settings::is_unfit`.
    unfit: Mutex<HashMap<(String, PathBuf), Origin>>,
    surveys: Surveys,
    has_entrypoint: Mutex<HashMap<String, Arc<OnceCell<bool>>>>,
    /// For sandboxes without a network, and with one.
    enforces_policy: [OnceCell<bool>; 2],
    has_vouched: [AtomicBool; 2],
    digests: Mutex<BTreeMap<String, String>>,
    last_notice: Mutex<Option<Instant>>,
}

impl Kubernetes {
    async fn anchor(&self, template: &Value) -> Result<Arc<Anchor>> {
        let mut current = self.anchor.lock().await;
        if let Some(anchor) = current.as_ref().filter(|anchor| anchor.holds()) {
            return Ok(anchor.clone());
        }
        let timeout = self.options.orphan_timeout();
        let anchor = Anchor::cast(&self.cluster, &self.runner, template, timeout).await?;
        Ok(current.insert(Arc::new(anchor)).clone())
    }

    fn settings<'a>(
        &'a self,
        spec: &'a Spec,
        writable: Option<&'a Writable>,
        unfit: Option<&'a Origin>,
    ) -> Settings<'a> {
        Settings { options: &self.options, architecture: &self.architecture, spec, writable, unfit }
    }

    /// Makes a pod, and waits until it runs.
    async fn run_pod(&self, settings: &Settings<'_>, spec: Value) -> Result<(Held, Placement)> {
        let anchor = self.anchor(&spec).await?;
        let metadata = settings.metadata(anchor.dependent(&pod::random_name()));
        let manifest: Box<_> = serde_json::from_value(json!({"metadata": metadata, "spec": spec}))?;
        let storage_bytes = self.options.storage_bytes(settings.spec.limits);
        let held = Held::new(self.cluster.pods.clone(), &manifest, storage_bytes);

        let waits_for = watch::Sender::new("the API server".to_string());
        let timeout = self.options.start_timeout();
        let ran = {
            let mut running =
                Box::pin(tokio::time::timeout(timeout, held.run(&manifest, &waits_for)));
            loop {
                tokio::select! {
                    ran = &mut running => break ran,
                    () = tokio::time::sleep(QUIET_WAIT) => self.give_notice(&waits_for.borrow()),
                }
            }
        };
        match ran {
            Ok(Ok(placement)) => Ok((held, placement)),
            Ok(Err(error)) => {
                anchor.check().await;
                Err(error)
            }
            Err(_) => bail!(
                "its pod still waited after {} s (`sandbox.sandbox_kwargs.start_timeout`): {}",
                timeout.as_secs(),
                *waits_for.borrow()
            ),
        }
    }

    fn relies_on_policy(&self, spec: &Spec) -> bool {
        match spec.network {
            true => !self.options.unconfined_network,
            false => self.options.isolation == Isolation::Policy,
        }
    }

    fn give_notice(&self, why: &str) {
        let mut last = self.last_notice.lock().unwrap();
        if last.is_none_or(|last| last.elapsed() >= NOTICE_INTERVAL) {
            *last = Some(Instant::now());
            tracing::info!("a pod is waiting: {}", text::one_line(why));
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
            let unfit = self.unfit.lock().unwrap().get(&key).cloned();
            let settings = self.settings(spec, writable, unfit.as_ref());
            let (mut held, placement) =
                Box::pin(self.run_pod(&settings, settings.pod_spec())).await?;
            let (stream, origin) =
                link::open(&self.cluster.pods, &held.name, self.guest, &spec.workspace).await?;
            if unfit.is_none() && settings.is_unfit(&origin) {
                self.unfit.lock().unwrap().insert(key.clone(), origin);
                drop(stream);
                held.stop().await;
                continue;
            }
            let origin = unfit.as_ref().unwrap_or(&origin);
            self.digests.lock().unwrap().insert(spec.image.clone(), placement.image_digest.clone());
            held.startup = Startup { entrypoint, ..settings.startup(origin) };
            held.attach_argv = self.cluster.attach_argv(&held.name);
            let (from_guest, to_guest) = tokio::io::split(stream);
            let started = Started {
                from_guest: Box::pin(from_guest),
                to_guest: Box::pin(to_guest),
                setup: settings.setup(origin),
                temp_dir: "/tmp".into(),
                instance: Box::new(held),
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
            "it can't build a task's Dockerfile; push the image to a registry that the cluster \
             reaches, and name it in the row's `sandbox.image` or the task's `docker_image`"
        );
        ensure!(
            spec.mounts.is_empty(),
            "its pods can't see this machine's files (`sandbox.mounts`, `agent.files`); put them in \
             the image or in `sandbox.sandbox_kwargs.volumes`, and give a preset its `agent.program`"
        );
        ensure!(
            spec.user.is_none() || self.options.run_as_user.is_none(),
            "the task names its own user, and `sandbox.sandbox_kwargs.run_as_user` allows no other"
        );
        Ok(())
    }

    fn start_may_queue(&self) -> bool {
        true
    }

    async fn verify_isolation(&self, spec: &Spec) -> Result<()> {
        // A trial that fails for its image says nothing of the cluster, and is left to the episodes.
        let is_due = self.relies_on_policy(spec)
            && !self.has_vouched[usize::from(spec.network)].swap(true, Ordering::Relaxed);
        match is_due && self.is_policy_enforced(spec).await.is_ok_and(|is_enforced| !is_enforced) {
            true => Err(policy::not_enforced(spec.network)),
            false => Ok(()),
        }
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        if self.relies_on_policy(spec) && !self.is_policy_enforced(spec).await? {
            return Err(policy::not_enforced(spec.network));
        }
        let writable = self.writable(spec).await?;
        let entrypoint = match spec.runs_entrypoint {
            true => self.entrypoint(spec).await?,
            false => Vec::new(),
        };
        Ok(self.launch(spec, writable.as_deref(), entrypoint).await?.0)
    }

    fn image_digests(&self) -> BTreeMap<String, String> {
        self.digests.lock().unwrap().clone()
    }

    async fn remove_orphans(&self) -> Result<usize> {
        anchor::remove_abandoned(&self.cluster, &self.runner).await
    }

    async fn close(&self) {
        if let Some(anchor) = self.anchor.lock().await.take()
            && let Err(error) = anchor::remove(&self.cluster, &anchor.name).await
        {
            tracing::warn!("pods may be left, which the cluster will remove: {error:#}");
        }
    }
}
