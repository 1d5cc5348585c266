//! The Job that owns every object a runner creates. It runs no pods, and the runner keeps extending
//! its deadline, so the cluster removes everything once the runner dies.

use super::cluster::{Cluster, api_status, with_timeout};
use super::{pod, policy};
use crate::sandbox::Spec;
use crate::sandbox::owner_id::OwnerId;
use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch};
use serde_json::{Value, json};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use tokio_util::task::AbortOnDropHandle;

/// The label whose value is the name of the owner Job.
pub const RUN_LABEL: &str = "unirun.run";
const RENEWALS_PER_TIMEOUT: u32 = 6;
const MAX_CONCURRENT_REMOVALS: usize = 64;

pub struct OwnerJob {
    pub name: String,
    uid: String,
    deadline: Arc<Deadline>,
    renewer: AbortOnDropHandle<()>,
    /// The digests of the `allow_private` lists that have a policy.
    opened_ranges: tokio::sync::Mutex<Vec<String>>,
}

struct Deadline {
    cluster: Cluster,
    name: String,
    started_at: (Instant, SystemTime),
    timeout: Duration,
}

impl Deadline {
    /// Extends the deadline, and returns whether the Job may still exist.
    async fn extend(&self) -> bool {
        // The monotonic clock stops during suspend, and the system clock can be set back.
        let age = self.started_at.0.elapsed().max(self.started_at.1.elapsed().unwrap_or_default());
        let later = json!({"spec": {"activeDeadlineSeconds": (age + self.timeout).as_secs()}});
        match with_timeout(self.cluster.jobs.patch(
            &self.name,
            &Default::default(),
            &Patch::Merge(later),
        ))
        .await
        {
            Ok(job) => !has_expired(&job),
            Err(error) if api_status(&error).is_some_and(|status| status.is_not_found()) => false,
            Err(error) => {
                tracing::warn!(
                    "can't extend the run's deadline, so the cluster may remove its pods: {error:#}"
                );
                true
            }
        }
    }
}

fn has_expired(job: &Job) -> bool {
    let conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions
        .into_iter()
        .any(|condition| condition.type_ == "Failed" && condition.status == "True")
}

impl OwnerJob {
    /// Creates the Job and its NetworkPolicies. `template` never runs, but is a real pod spec so
    /// that admission controllers accept it.
    pub async fn create(
        cluster: &Cluster,
        owner_id: &OwnerId,
        template: &Value,
        timeout: Duration,
    ) -> Result<Self> {
        let name = format!("unirun-{}", pod::random_name());
        let job = serde_json::from_value(json!({
            "metadata": {"name": name, "labels": {RUN_LABEL: name}, "annotations": owner_id.labels()},
            "spec": {
                "parallelism": 0,
                "completions": 1,
                "activeDeadlineSeconds": timeout.as_secs(),
                "ttlSecondsAfterFinished": 0,
                "template": {"spec": template},
            },
        }))?;
        let started_at = (Instant::now(), SystemTime::now());
        let job = with_timeout(cluster.jobs.create(&Default::default(), &job)).await?;
        let deadline = Arc::new(Deadline {
            cluster: cluster.clone(),
            name: name.clone(),
            started_at,
            timeout,
        });
        let renewed = deadline.clone();
        let renewer = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::time::sleep(timeout / RENEWALS_PER_TIMEOUT).await;
            while renewed.extend().await {
                tokio::time::sleep(timeout / RENEWALS_PER_TIMEOUT).await;
            }
        }));
        let owner_job = Self {
            name,
            uid: job.uid().unwrap_or_default(),
            deadline,
            renewer,
            opened_ranges: Default::default(),
        };
        if let Err(error) = owner_job.create_policies(cluster).await {
            let _ = remove(cluster, &owner_job.name).await;
            return Err(error);
        }
        Ok(owner_job)
    }

    async fn create_policies(&self, cluster: &Cluster) -> Result<()> {
        for (suffix, spec) in policy::specs(&json!({RUN_LABEL: self.name})) {
            self.create_policy(cluster, suffix, spec).await?;
        }
        Ok(())
    }

    async fn create_policy(&self, cluster: &Cluster, suffix: &str, spec: Value) -> Result<()> {
        let policy = json!({"metadata": self.dependent_metadata(suffix), "spec": spec});
        let policy = serde_json::from_value(policy)?;
        match with_timeout(cluster.policies.create(&Default::default(), &policy)).await {
            // The client retries a request whose response was lost.
            Err(error) if api_status(&error).is_some_and(|it| it.is_already_exists()) => Ok(()),
            created => created.map(drop),
        }
    }

    /// Creates the policy for the spec's `allow_private`, unless it needs none or has one.
    pub async fn open_private_ranges(&self, cluster: &Cluster, spec: &Spec) -> Result<()> {
        let Some(digest) = policy::private_label(spec) else { return Ok(()) };
        let mut opened = self.opened_ranges.lock().await;
        if !opened.contains(&digest) {
            let labels = json!({RUN_LABEL: self.name, policy::PRIVATE_LABEL: digest});
            let policy = policy::private_spec(&labels, &spec.allow_private);
            self.create_policy(cluster, &format!("private-{digest}"), policy).await?;
            opened.push(digest);
        }
        Ok(())
    }

    /// The metadata for an object that is garbage-collected with the Job.
    pub fn dependent_metadata(&self, suffix: &str) -> Value {
        json!({
            "name": format!("{}-{suffix}", self.name),
            "labels": {RUN_LABEL: self.name},
            "ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": self.uid}],
        })
    }

    pub fn is_alive(&self) -> bool {
        !self.renewer.is_finished()
    }

    /// Checks now whether the Job still exists, and updates `is_alive`.
    pub async fn check(&self) {
        if !self.deadline.extend().await {
            self.renewer.abort();
        }
    }
}

/// Removes an owner Job and everything it owns, and returns the number of pods removed.
pub async fn remove(cluster: &Cluster, name: &str) -> Result<usize> {
    let own = ListParams::default().labels(&format!("{RUN_LABEL}={name}"));
    let pods = with_timeout(cluster.pods.list_metadata(&own)).await?.items;
    let names: Vec<_> = pods.iter().map(ResourceExt::name_any).collect();
    let remove_pod = |name| pod::remove(cluster.pods.clone(), name);
    stream::iter(names).for_each_concurrent(MAX_CONCURRENT_REMOVALS, remove_pod).await;
    match with_timeout(cluster.jobs.delete(name, &DeleteParams::background())).await {
        Err(error) if !api_status(&error).is_some_and(|status| status.is_not_found()) => Err(error),
        _ => Ok(pods.len()),
    }
}

/// Removes the Jobs of dead runners. A runner on another machine is alive until its deadline.
pub async fn remove_orphans(cluster: &Cluster, owner_id: &OwnerId) -> Result<usize> {
    let jobs = with_timeout(cluster.jobs.list(&ListParams::default().labels(RUN_LABEL))).await;
    let mut count = 0;
    for job in jobs.context("can't list the cluster's runs")? {
        if has_expired(&job)
            || owner_id.is_owner_dead(|key| job.annotations().get(key)) == Some(true)
        {
            count += remove(cluster, &job.name_any()).await?;
        }
    }
    Ok(count)
}
