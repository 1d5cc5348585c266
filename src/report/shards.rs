//! Merges the shards of a run, and rejects shards of different runs.

use super::page::write_page;
use super::recorder::Recorder;
use super::stored::{MISSING_SHARDS, StoredRun, incomplete_reason};
use super::summary::{RunInfo, Summary, Tally};
use crate::base::text;
use crate::image::Build;
use crate::results::reward_rules::TaskProfile;
use crate::results::{self, EpisodeResult, Event, Listener, Manifest, RunDir};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

const MAX_LISTED: usize = 20;

pub struct Shards {
    pub runs: Vec<StoredRun>,
    /// The manifest of the merged run.
    pub manifest: Manifest,
}

/// The I and N of `--shard I/N`.
fn shard_of(run: &StoredRun) -> Option<(usize, usize)> {
    let (index, count) = run.manifest.selection["shard"].as_str()?.split_once('/')?;
    index.parse().ok().zip(count.parse().ok())
}

fn check_same_run(first: &StoredRun, other: &StoredRun) -> Result<()> {
    let mut causes = first.manifest.changed_settings(&other.manifest.settings);
    if first.manifest.dataset_digest != other.manifest.dataset_digest {
        causes.push("their datasets differ".into());
    }
    let moved = first.manifest.image_digests.iter().filter(|(name, digest)| {
        // A built image is named after its inputs, and has a different digest on each machine.
        !name.starts_with(Build::PREFIX)
            && other.manifest.image_digests.get(*name).is_some_and(|other| other != *digest)
    });
    causes.extend(moved.map(|(name, _)| format!("their images named {name} differ")));
    if first.manifest.agent_files.values().ne(other.manifest.agent_files.values()) {
        causes.push("their agents' files differ".into());
    }
    let mounts = first.manifest.changed_mounts(&other.manifest);
    causes.extend(mounts.map(|mount| format!("the files behind their `{mount}` differ")));
    let [was, now] = [first, other].map(|run| &run.manifest.selection);
    match [first, other].map(|run| shard_of(run).map(|(_, count)| count)) {
        [None, None] => {}
        [a, b] if a != b => {
            causes.push(format!("`shard` is {} and {}", was["shard"], now["shard"]))
        }
        // All shards must split the same selection of tasks.
        _ => {
            let keys = ["task", "exclude", "shuffle", "limit", "samples"].into_iter();
            let differing = keys.filter(|key| was[key] != now[key]);
            causes.extend(differing.map(|key| format!("`{key}` is {} and {}", was[key], now[key])));
        }
    }
    let named =
        causes.iter().take(MAX_LISTED).map(|cause| format!("\n  {}", text::one_line(cause)));
    ensure!(
        causes.is_empty(),
        "{} and {} are not parts of one run (`unirun compare` takes two runs):{}",
        first.path.display(),
        other.path.display(),
        named.collect::<String>()
    );
    Ok(())
}

/// Lists the shards that are not among `runs`, if there are any.
fn missing_shards(runs: &[StoredRun]) -> Result<Option<String>> {
    let mut present = BTreeMap::new();
    for run in runs {
        let Some((index, count)) = shard_of(run) else { return Ok(None) };
        if let Some(other) = present.insert(index, run) {
            let [a, b] = [other, run].map(|run| run.path.display());
            bail!("{a} and {b} are both shard {index}/{count}; leave one out");
        }
    }
    let count = runs.first().and_then(shard_of).map_or(0, |(_, count)| count);
    let absent = (0..count).filter(|index| !present.contains_key(index));
    let named: Vec<_> = absent.take(MAX_LISTED).map(|index| format!("{index}/{count}")).collect();
    let more = if count.saturating_sub(present.len()) > MAX_LISTED { " and more" } else { "" };
    Ok((!named.is_empty()).then(|| named.join(", ") + more))
}

impl Shards {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let runs = paths.iter().map(|path| StoredRun::open(path)).collect::<Result<Vec<_>>>()?;
        let (first, others) = runs.split_first().context("no run directory is named")?;
        let mut manifest = first.manifest.clone();
        for run in others {
            check_same_run(first, run)?;
            manifest.complete &= run.manifest.complete;
            manifest.started_at = manifest.started_at.min(run.manifest.started_at.clone());
            manifest.providers.extend(run.manifest.providers.clone());
            manifest.image_digests.extend(run.manifest.image_digests.clone());
            manifest.mounts.extend(run.manifest.mounts.clone());
            manifest.reward_rules.merge(&run.manifest.reward_rules);
        }
        let changes = manifest.reward_rules.changes(&TaskProfile::all_in(&manifest.settings));
        if !others.is_empty() {
            changes.warn("these runs were scored under different reward rules");
        }
        Ok(Self { runs, manifest })
    }

    /// Treats the shards as the whole run. Missing shards are an error, unless `allows_gaps` is
    /// set.
    pub fn join(&mut self, allows_gaps: bool) -> Result<()> {
        let selection = &mut self.manifest.selection;
        if let Some(selection) = selection.as_object_mut() {
            selection.shift_remove("shard");
        }
        if let Some(shards) = missing_shards(&self.runs)? {
            ensure!(allows_gaps, "shards are missing: {shards}; use --partial to merge the others");
            selection[MISSING_SHARDS] = shards.into();
            self.manifest.complete = false;
        }
        Ok(())
    }

    pub fn run_info(&self) -> RunInfo {
        let planned = self.runs.iter().map(|run| run.run_info().planned).sum();
        RunInfo { planned, incomplete: incomplete_reason(&self.manifest), ..RunInfo::default() }
    }

    pub fn visit(
        &self,
        mut visit: impl FnMut(&StoredRun, EpisodeResult) -> Result<()>,
    ) -> Result<()> {
        let mut owners = HashMap::new();
        self.runs.iter().try_for_each(|run| {
            run.visit(|result| {
                let task = result.id.dir_id();
                let sample = result.id.sample_index;
                if let Some(other) = owners.insert((task.to_string(), sample), run) {
                    let [a, b] = [other, run].map(|run| run.path.display());
                    let task = text::one_line(task);
                    bail!(
                        "{a} and {b} both have sample {sample} of `{task}`, so they can't be merged"
                    );
                }
                visit(run, result)
            })
        })
    }

    /// Summarizes the shards without writing any file.
    pub fn summarize(&self, run_info: RunInfo) -> Result<Summary> {
        let mut tally = Tally::new(self.manifest.clone(), run_info);
        self.visit(|_, result| {
            tally.add(&result);
            Ok(())
        })?;
        Ok(tally.finish())
    }

    /// Copies every episode into a new run directory, which can then be read or resumed.
    pub fn merge(&self, out: &Path, run_info: RunInfo) -> Result<Summary> {
        // Check for duplicate episodes first, so that an error leaves no files behind.
        self.visit(|_, _| Ok(()))?;
        ensure!(!self.manifest.is_lost(), "a run without its run.json can't be copied or merged");
        let dir = RunDir::create(out)?;
        dir.write_manifest(&Manifest { complete: false, ..self.manifest.clone() })?;
        let mut recorder = Recorder::new(&dir)?;
        self.visit(|run, result| {
            let from = run.dir_of(&result);
            if from.exists() {
                results::copy_dir(&from, &result.id.dir(out), &|_| false)
                    .with_context(|| format!("can't copy {}", from.display()))?;
            }
            Ok(recorder.on_event(&Event::Kept(&result))?)
        })?;
        let summary = recorder.finish_with(run_info)?;
        dir.write_manifest(&self.manifest)?;
        write_page(out, &summary)?;
        Ok(summary)
    }
}
