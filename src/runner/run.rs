//! Runs the episodes that have no scored result in the run directory.

use super::active_run::{ActiveRun, RunOutcome, build_manifest};
use super::cost::CostTracker;
use super::dispatch::{attempt, dispatch};
use super::fingerprint::{fingerprint, mount_fingerprint};
use super::plan::Plan;
use super::queue::Job;
use super::resume::ResumeState;
use crate::config::Config;
use crate::results::{Listener, Manifest, RunDir};
use anyhow::{Result, ensure};
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

fn open_dir(config: &Config, manifest: &Manifest) -> Result<RunDir> {
    if let Some(out) = &config.run.out {
        return RunDir::open(out);
    }
    ensure!(!config.run.rerun_changed, "--rerun-changed needs --out, to name the run");
    let stem = config.path().file_stem().unwrap_or_default().to_string_lossy();
    RunDir::find_or_create(config.log_dir(), &stem, |other| {
        (&other.settings, &other.dataset_digest, &other.selection, &other.regraded_from)
            == (&manifest.settings, &manifest.dataset_digest, &manifest.selection, &None)
    })
}

/// An error means that no episode was started, or that the results can't be written.
pub async fn run(
    config: Arc<Config>,
    plan: Plan,
    listeners: &mut [&mut dyn Listener],
    cancel: &CancellationToken,
) -> Result<RunOutcome> {
    let mut costs = CostTracker::new(&config, &plan)?;
    let mut manifest = build_manifest(&config, &plan);
    let dir = open_dir(&config, &manifest)?;
    let stored = Manifest::read_or_default(dir.path())?.unwrap_or_default();
    dir.restore_results()?;
    for (place, path) in plan.agent_files() {
        *manifest.agent_files.entry(place.clone()).or_default() += &fingerprint(path)?;
    }
    for (place, source) in plan.mounts() {
        if let Some(digest) = mount_fingerprint(source) {
            manifest.mounts.insert(place.clone(), digest);
        }
    }
    let holds_episode = config.run.hold;
    let mut run = ActiveRun::new(config, plan, dir, holds_episode);
    let resumed = ResumeState::read(&mut run, stored, &mut manifest, &mut costs).await?;

    let ActiveRun { config, plan, resources, .. } = &mut run;
    let samples = config.run.samples.map_or(1, |count| count.get());
    let all = (0..plan.tasks.len()).flat_map(|task| (0..samples).map(move |sample| (task, sample)));
    let mut jobs: Vec<Job> = all
        .filter(|&(task, sample)| !resumed.scored.contains(&(plan.tasks[task].id.clone(), sample)))
        .collect();
    plan.group_by_image(&mut jobs);
    if !jobs.is_empty() {
        manifest.reward_rules = manifest.reward_rules.with_current();
    }
    let tasks: Vec<_> = jobs.iter().map(|&(task, _)| task).collect();
    resources.open_endpoints(config, plan, tasks.iter().map(|&task| &plan.tasks[task]))?;
    run.execute(manifest, &tasks, listeners, cancel, async |run, emit| {
        let mut first_attempt = |job| attempt(run.clone(), job, None);
        dispatch(run, jobs, &mut first_attempt, resumed, costs, emit, cancel).await
    })
    .await
}
