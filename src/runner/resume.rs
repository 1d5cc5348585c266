//! What a run directory already holds, and whether it is of the same run.

use super::plan::Plan;
use super::session::Session;
use super::spending::Spending;
use crate::base::text;
use crate::results::{self, EpisodeId, EpisodeResult, Manifest};
use anyhow::{Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

const MAX_NAMED: usize = 10;

/// A task's id and a sample's index.
pub type Key = (String, usize);

/// The results that still hold.
#[derive(Default)]
pub struct Earlier {
    pub scored: HashSet<Key>,
    pub errors: HashMap<Key, EpisodeResult>,
}

/// What is no longer as the stored manifest has it, settings aside.
struct Changes {
    /// The new digest of each.
    images: BTreeMap<String, String>,
    agent_files: BTreeSet<String>,
    mounts: BTreeSet<String>,
}

impl Changes {
    async fn find(session: &mut Session, stored: &Manifest, now: &Manifest) -> Self {
        let Session { config, plan, venue, .. } = session;
        let mut images = stored.moved_images.clone();
        images.retain(|_, _| config.run.rerun_changed);
        let mut unchecked: HashSet<_> = stored.image_digests.keys().collect();
        for (needs, sandbox) in &plan.needs {
            let is_bound = |name: &&String| stored.providers.values().any(|bound| bound == *name);
            let names: Vec<_> = needs.providers.iter().filter(is_bound).cloned().collect();
            for spec in needs.specs.iter().flatten().filter(|spec| spec.build.is_none()) {
                // A provider that is down is reported later, if any episode needs it.
                if unchecked.remove(&spec.image)
                    && let Ok(kind) = venue
                        .providers
                        .choose(&names, &sandbox.sandbox_kwargs, spec, &venue.stage.pool)
                        .await
                    && let Some(digest) = kind.provider.find_image(&spec.image).await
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

    /// Why the result no longer holds, if it does not.
    fn against(&self, id: &EpisodeId, plan: &Plan) -> Option<Cause> {
        let Some(known) = plan.known.get(&id.task_id) else {
            return Some(Cause::Other(format!(
                "the task `{}` is no longer in the dataset",
                id.task_id
            )));
        };
        if !plan.is_digest_of(known, &id.task_digest) {
            return Some(Cause::Digest(format!(
                "the task `{}` has changed ({})",
                id.task_id, known.place
            )));
        }
        let mut mounts = known.sources.mounts.iter();
        if let Some((_, source)) = mounts.find(|(place, _)| self.mounts.contains(*place)) {
            let source = source.display();
            return Some(Cause::Other(format!("{source} (`sandbox.mounts`) has changed")));
        }
        let file =
            known.sources.agent_files.iter().find(|(place, _)| self.agent_files.contains(*place));
        let image = known.sources.images.iter().find(|name| self.images.contains_key(*name));
        let of_file = file.map(|(_, path)| format!("the agent's {} has changed", path.display()));
        of_file.or(image.map(|name| format!("the image {name} has changed"))).map(Cause::Other)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Other(String),
    /// A task's digest covers the settings too, so a changed setting explains it better.
    Digest(String),
}

impl Earlier {
    /// Refuses if a scored episode was run on anything that has changed, unless such episodes are
    /// to be run again. Errors bind nothing, so that what caused them can be mended. `manifest`
    /// takes from `stored` what holds for the results that are kept.
    pub async fn read(
        session: &mut Session,
        stored: Manifest,
        manifest: &mut Manifest,
        spending: &mut Spending,
    ) -> Result<Self> {
        let changes = Changes::find(session, &stored, manifest).await;
        let Session { config, plan, dir, outdated, bound_images, .. } = session;
        let (mut earlier, mut causes, mut families) =
            (Self::default(), BTreeSet::new(), HashSet::new());
        let (mut reruns, mut profiles) = (0, HashSet::new());
        results::result_files(dir.path(), |result| {
            let key = (result.id.task_id.clone(), result.id.sample_index);
            if let Some(cause) = changes.against(&result.id, plan) {
                reruns += usize::from(result.error.is_none());
                causes.extend(result.error.is_none().then_some(cause));
                outdated.push(key);
                return Ok(());
            }
            spending.add(&result);
            if result.error.is_some() {
                earlier.errors.insert(key, result);
            } else {
                bound_images.extend(plan.known[&key.0].sources.images.iter().cloned());
                profiles.insert(&plan.known[&key.0].sources.profile);
                families.insert(result.id.family);
                earlier.scored.insert(key);
            }
            Ok(())
        })?;

        let run = dir.path().display();
        if reruns + earlier.scored.len() > 0 {
            check_shard(dir.path(), &stored, manifest)?;
        }
        if reruns > 0 {
            let named = name_causes(causes, stored.changed_settings(&manifest.settings));
            let count = text::pluralize(reruns, "scored episode");
            if !config.run.rerun_changed {
                bail!(
                    "can't resume {run}; undo the change, give another --out, or put {count} \
                     aside with --rerun-changed:{named}"
                );
            }
            tracing::info!("putting {count} aside, under `attempts`:{named}");
        }
        if !earlier.scored.is_empty() {
            let kept = text::pluralize(earlier.scored.len(), "scored episode");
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
            providers.retain(|sort, _| families.contains(sort.split(',').next().unwrap_or(sort)));
            image_digests.retain(|name, _| !changes.images.contains_key(name));
            bound_images.retain(|name| image_digests.contains_key(name));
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
        Ok(earlier)
    }
}

/// Another shard in the same folder would repeat episodes that other folders hold.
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

/// One on each line.
fn name_causes(causes: BTreeSet<Cause>, settings: Vec<String>) -> String {
    let are_settings_to_blame =
        !settings.is_empty() && matches!(causes.last(), Some(Cause::Digest(_)));
    let mut all = if are_settings_to_blame { settings } else { Vec::new() };
    all.extend(causes.into_iter().filter_map(|cause| match cause {
        Cause::Digest(_) if are_settings_to_blame => None,
        Cause::Digest(text) | Cause::Other(text) => Some(text),
    }));
    if all.len() > MAX_NAMED {
        let more = all.split_off(MAX_NAMED).len();
        all.push(format!("and {more} more"));
    }
    all.iter().map(|cause| format!("\n  {}", text::one_line(cause))).collect()
}
