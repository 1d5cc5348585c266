//! `run.json`: the settings and inputs of a run.

use super::reward_rules::RuleVersions;
use super::stored::has_results;
use crate::base::merge::leaves;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub(super) const MANIFEST: &str = "run.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub format_version: u32,
    pub versions: BTreeMap<String, String>,
    /// The versions of the reward rules under which its episodes were scored.
    pub reward_rules: RuleVersions,
    pub started_at: String,
    /// Whether the latest invocation ran to its end.
    pub complete: bool,
    /// The settings that can change a reward, without secrets.
    pub settings: Value,
    pub config: PathBuf,
    /// The `--set` assignments, except those that may hold a secret.
    pub sets: Vec<String>,
    pub dataset: PathBuf,
    pub dataset_digest: String,
    /// `URL@COMMIT` of each repository that the dataset was fetched from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dataset_commits: Vec<String>,
    /// The options that chose the tasks, and the number of samples.
    pub selection: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regraded_from: Option<PathBuf>,
    /// The model endpoint of each family.
    pub base_urls: BTreeMap<String, String>,
    /// The provider for each sort of sandbox.
    #[serde(deserialize_with = "super::provider_keys::deserialize")]
    pub providers: BTreeMap<String, String>,
    /// How those providers ran on the latest machine, such as what enforced the limits.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub provider_details: BTreeMap<String, String>,
    pub image_digests: BTreeMap<String, String>,
    /// The new digest of each image that stopped a resumed run because it had changed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub moved_images: BTreeMap<String, String>,
    /// The digest of each host file or directory that the agent depends on.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agent_files: BTreeMap<String, String>,
    /// The digest of the files behind each entry of `sandbox.mounts`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub mounts: BTreeMap<String, String>,
}

impl Manifest {
    fn family_settings(&self) -> impl Iterator<Item = &Value> {
        self.settings["tasks"].as_object().into_iter().flat_map(|tasks| tasks.values())
    }

    pub fn models(&self) -> BTreeSet<&str> {
        self.family_settings().filter_map(|task| task["model"].as_str()).collect()
    }

    pub fn agents(&self) -> BTreeSet<&str> {
        let chosen = self.settings["agent"].as_str();
        self.family_settings()
            .filter_map(|task| chosen.or(task["agent"]["name"].as_str()))
            .collect()
    }

    /// Creates the manifest of a run that starts now, in the current format.
    pub fn new(settings: Value, config: PathBuf, sets: Vec<String>) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            versions: [("unirun".into(), env!("CARGO_PKG_VERSION").into())].into(),
            reward_rules: RuleVersions::current(),
            started_at: format!("{:.0}", jiff::Timestamp::now()),
            settings,
            config,
            sets,
            ..Self::default()
        }
    }

    /// Returns `None` if the directory holds no run.
    pub fn read(run: &Path) -> Result<Option<Self>> {
        let path = run.join(MANIFEST);
        let manifest: Self = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            // A power failure can leave a new file empty. A resume still checks each result's
            // digest.
            Ok(text) if text.is_empty() => return Ok(None),
            text => serde_json::from_slice(&text?).with_context(|| {
                format!("{} is damaged (restore or delete it; no result is lost)", path.display())
            })?,
        };
        ensure!(
            manifest.format_version == FORMAT_VERSION,
            "{} has format version {}, and this unirun reads {FORMAT_VERSION}",
            path.display(),
            manifest.format_version
        );
        Ok(Some(manifest))
    }

    /// Like `read`, but returns a placeholder if there are results and `run.json` is lost.
    pub fn read_or_default(run: &Path) -> Result<Option<Self>> {
        let manifest = Self::read(run)?;
        if manifest.is_some() || !has_results(run) {
            return Ok(manifest);
        }
        tracing::warn!("{} is missing or empty", run.join(MANIFEST).display());
        Ok(Some(Self::default()))
    }

    /// Whether this is a placeholder for a missing `run.json`.
    pub fn is_lost(&self) -> bool {
        self.format_version == 0
    }

    /// The mounts that both runs have a digest of, and whose digests differ.
    pub fn changed_mounts<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a String> {
        let differs = |(key, digest): &(&String, &String)| {
            other.mounts.get(*key).is_some_and(|theirs| theirs != *digest)
        };
        self.mounts.iter().filter(differs).map(|(key, _)| key)
    }

    /// The dataset, for a later command to read again. That never fetches it, because only the
    /// operator may name a repository.
    pub fn stored_dataset(&self) -> Option<PathBuf> {
        let is_name = self.selection["loader"].is_string() || self.dataset == Path::new("-");
        let dataset =
            if is_name { self.dataset.clone() } else { Path::new(".").join(&self.dataset) };
        (!self.dataset.as_os_str().is_empty()).then_some(dataset)
    }

    /// Whether `serve` created the run, in which case it has no dataset.
    pub fn is_served(&self) -> bool {
        self.dataset_digest.is_empty() && !self.is_lost()
    }

    /// Whether the run's options select only some of the dataset's tasks.
    pub fn selects_subset(&self) -> bool {
        let is_set = |value: &Value| !value.is_null() && *value != Value::Array(Vec::new());
        ["task", "exclude", "limit", "shard"].iter().any(|key| is_set(&self.selection[key]))
    }

    /// Describes each setting that differs from `now`, with its old and new values.
    pub fn changed_settings(&self, now: &Value) -> Vec<String> {
        let [was, now] = [&self.settings, now]
            .map(|settings| BTreeMap::from_iter(settings.as_object().into_iter().flat_map(leaves)));
        let show = |side: &BTreeMap<String, &Value>, key| {
            side.get(key)
                .map_or("unset".into(), |value| crate::base::text::excerpt(&value.to_string(), 60))
        };
        let keys: BTreeSet<_> = was.keys().chain(now.keys()).collect();
        let changed = keys.into_iter().filter(|key| was.get(*key) != now.get(*key));
        changed
            .map(|key| format!("`{key}` was {}, and is now {}", show(&was, key), show(&now, key)))
            .collect()
    }
}
