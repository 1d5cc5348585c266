//! Reads the results that a run directory already has, and checks that they are still valid.

use super::active_run::ActiveRun;
use super::cost::CostTracker;
use super::plan::Plan;
use crate::base::text;
use crate::results::{self, EpisodeId, EpisodeResult, Manifest, provider_keys};
use anyhow::{Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

const MAX_NAMED: usize = 10;

/// A task's id and a sample's index.
pub type Key = (String, usize);

/// The stored results that are still valid.
#[derive(Default)]
pub struct ResumeState {
    pub scored: HashSet<Key>,
    pub errors: HashMap<Key, EpisodeResult>,
}

/// What differs from the stored manifest, apart from the settings.
struct Changes {
    /// The new digest of each changed image.
    images: BTreeMap<String, String>,
    agent_files: BTreeSet<String>,
    mounts: BTreeSet<String>,
}

impl Changes {
    async fn find(run: &ActiveRun, stored: &Manifest, now: &Manifest) -> Self {
        let ActiveRun { config, plan, runtime, .. } = run;
        let mut images =
            if config.run.rerun_changed { stored.moved_images.clone() } else { BTreeMap::new() };
        let mut unchecked: HashSet<_> = stored.image_digests.keys().collect();
        for (requirements, sandbox) in &plan.requirements {
            let is_bound = |name: &&String| stored.providers.values().any(|bound| bound == *name);
            let names: Vec<_> = requirements.providers.iter().filter(is_bound).cloned().collect();
            for spec in requirements.all_specs().filter(|spec| spec.build.is_none()) {
                // A provider that is down is reported later, if any episode needs it.
                if unchecked.remove(&spec.image)
                    && let Some(digest) = runtime.find_image(&names, sandbox, spec).await
                {
                    images.insert(spec.image.clone(), digest);
                }
            }
        }
        images.retain(|name, digest| stored.image_digests.get(name) != Some(digest));
        let differs = |name: &&String| {
            stored.agent_files.get(*name).is_some_and(|was| *was != now.agent_files[*name])
        };
        Self {
            images,
            agent_files: now.agent_files.keys().filter(differs).cloned().collect(),
            mounts: stored.changed_mounts(now).cloned().collect(),
        }
    }

    /// Why the result is no longer valid, if it is not.
    fn invalidates(&self, id: &EpisodeId, plan: &Plan) -> Option<InvalidationCause> {
        let Some(known) = plan.known.get(&id.task_id) else {
            return Some(InvalidationCause::Other(format!(
                "the task `{}` is no longer in the dataset",
                id.task_id
            )));
        };
        if !plan.is_digest_of(known, &id.task_digest) {
            return Some(InvalidationCause::Digest(format!(
                "the task `{}` has changed ({})",
                id.task_id, known.place
            )));
        }
        let mut mounts = known.sources.mounts.iter();
        if let Some((_, source)) = mounts.find(|(place, _)| self.mounts.contains(*place)) {
            let source = source.display();
            return Some(InvalidationCause::Other(format!(
                "{source} (`sandbox.mounts`) has changed"
            )));
        }
        let mut agent_files = known.sources.agent_files.iter();
        if let Some((_, path)) = agent_files.find(|(place, _)| self.agent_files.contains(*place)) {
            return Some(InvalidationCause::Other(format!(
                "the agent's {} has changed",
                path.display()
            )));
        }
        let image = known.sources.images.iter().find(|name| self.images.contains_key(*name))?;
        Some(InvalidationCause::Other(format!("the image {image} has changed")))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum InvalidationCause {
    Other(String),
    /// A task's digest covers the settings too, so a changed setting explains it better.
    Digest(String),
}

impl ResumeState {
    /// Fails if a scored episode depends on anything that has changed, unless `--rerun-changed` is
    /// set. What only errors depend on may change, so that their cause can be fixed. `manifest`
    /// takes from `stored` what applies to the results that are kept.
    pub async fn read(
        run: &mut ActiveRun,
        stored: Manifest,
        manifest: &mut Manifest,
        costs: &mut CostTracker,
    ) -> Result<Self> {
        let changes = Changes::find(run, &stored, manifest).await;
        let ActiveRun { config, plan, dir, outdated, pinned_images, .. } = run;
        let mut state = Self::default();
        let mut causes = BTreeSet::new();
        let mut families = HashSet::new();
        let mut profiles = HashSet::new();
        let mut reruns = 0;
        results::result_files(dir.path(), |result| {
            anyhow::ensure!(
                result.id.stored_id.is_none(),
                "`serve` made this directory; give another --out"
            );
            let key = (result.id.task_id.clone(), result.id.sample_index);
            if let Some(cause) = changes.invalidates(&result.id, plan) {
                if result.error.is_none() {
                    reruns += 1;
                    causes.insert(cause);
                }
                outdated.push(key);
                return Ok(());
            }
            costs.add(&result);
            if result.error.is_some() {
                state.errors.insert(key, result);
            } else {
                pinned_images.extend(plan.known[&key.0].sources.images.iter().cloned());
                profiles.insert(&plan.known[&key.0].sources.profile);
                families.insert(result.id.family);
                state.scored.insert(key);
            }
            Ok(())
        })?;

        let run = dir.path().display();
        if reruns + state.scored.len() > 0 {
            check_shard(dir.path(), &stored, manifest)?;
        }
        if reruns > 0 {
            let named = list_causes(causes, stored.changed_settings(&manifest.settings));
            let count = text::pluralize(reruns, "scored episode");
            if !config.run.rerun_changed {
                bail!(
                    "can't resume {run}; undo the change, give another --out, or run {count} \
                     again with --rerun-changed:{named}"
                );
            }
            tracing::info!("moving {count} to `attempts`:{named}");
        }
        if !state.scored.is_empty() {
            let kept = text::pluralize(state.scored.len(), "scored episode");
            tracing::info!("resuming {run}, which has {kept}");
            let profiles: Vec<_> = profiles.into_iter().cloned().collect();
            let changed_rules = stored.reward_rules.with_current().changes(&profiles);
            changed_rules.warn(&format!("{run} has episodes scored under other reward rules"));
            let Manifest {
                reward_rules,
                started_at,
                mut providers,
                mut image_digests,
                base_urls,
                regraded_from,
                ..
            } = stored;
            providers.retain(|key, _| families.contains(provider_keys::family(key)));
            image_digests.retain(|name, _| !changes.images.contains_key(name));
            pinned_images.retain(|name| image_digests.contains_key(name));
            *manifest = Manifest {
                reward_rules,
                started_at,
                providers,
                image_digests,
                base_urls,
                regraded_from,
                ..std::mem::take(manifest)
            };
        }
        Ok(state)
    }
}

/// Another shard in the same directory would repeat episodes that other directories have.
fn check_shard(run: &Path, stored: &Manifest, now: &Manifest) -> Result<()> {
    let [was, now] = [stored, now].map(|manifest| manifest.selection["shard"].as_str());
    ensure!(
        was == now || stored.selection.is_null(),
        "can't resume {}: --shard was {}, and is now {}; give each shard an --out of its own",
        run.display(),
        was.unwrap_or("unset"),
        now.unwrap_or("unset")
    );
    Ok(())
}

/// Lists the causes, one on each line.
fn list_causes(causes: BTreeSet<InvalidationCause>, settings: Vec<String>) -> String {
    let are_settings_to_blame =
        !settings.is_empty() && matches!(causes.last(), Some(InvalidationCause::Digest(_)));
    let mut all = if are_settings_to_blame { settings } else { Vec::new() };
    all.extend(causes.into_iter().filter_map(|cause| match cause {
        InvalidationCause::Digest(_) if are_settings_to_blame => None,
        InvalidationCause::Digest(text) | InvalidationCause::Other(text) => Some(text),
    }));
    if all.len() > MAX_NAMED {
        let more = all.split_off(MAX_NAMED).len();
        all.push(format!("and {more} more"));
    }
    all.iter().map(|cause| format!("\n  {}", text::one_line(cause))).collect()
}
