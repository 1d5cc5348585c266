//! What the service stores: a run directory for each tag.

use crate::base::text;
use crate::config::Config;
use crate::results::reward_rules::TaskProfile;
use crate::results::{self, EpisodeResult, Manifest, RunDir};
use anyhow::{Context, Result, ensure};
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use tempfile::TempDir;

const UNTAGGED: &str = "default";

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Keep {
    All,
    Errors,
    None,
}

pub struct Store {
    keep: Keep,
    root: PathBuf,
    /// What a new run directory starts with.
    manifest: Manifest,
    /// By tag. One that nothing uses is closed when another is opened.
    tag_dirs: Mutex<HashMap<String, Arc<TagDir>>>,
    /// The root, if nothing is kept.
    _scratch: Option<TempDir>,
}

/// One tag's run directory.
pub(super) struct TagDir {
    keep: Keep,
    pub run: RunDir,
    manifest: Mutex<Manifest>,
    results: File,
}

/// The directory of one row's samples. A task may come again in any request, so each group is stored
/// under an id of its own.
pub(super) struct GroupDir {
    pub tag_dir: Arc<TagDir>,
    pub stored_id: String,
    path: PathBuf,
}

/// An episode's directory, which is removed on drop unless the episode is kept.
pub(super) struct EpisodeDir {
    pub path: PathBuf,
    is_kept: bool,
    group: Arc<GroupDir>,
}

pub(super) fn short_id() -> String {
    uuid::Uuid::new_v4().to_string()[..8].into()
}

/// Terminates a truncated last line, so that it does not corrupt the next one.
fn open_to_append(path: &Path) -> io::Result<File> {
    let mut file = File::options().create(true).read(true).append(true).open(path)?;
    let mut last = [b'\n'];
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    if last != [b'\n'] {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

impl Store {
    pub fn open(config: &Config, out: Option<PathBuf>, keep: Keep) -> Result<Self> {
        let now = jiff::Timestamp::now();
        let scratch = (keep == Keep::None).then(|| TempDir::with_prefix("unirun-")).transpose()?;
        let root = scratch.as_ref().map(|it| it.path().into()).or(out).unwrap_or_else(|| {
            config.log_dir().join(format!("serve-{}-{}", now.strftime("%Y%m%d-%H%M%S"), short_id()))
        });
        let root = std::path::absolute(root)?;
        fs::create_dir_all(&root).with_context(|| format!("can't create {}", root.display()))?;
        ensure!(
            Manifest::read(&root)?.is_none(),
            "{} is a run directory; give an --out that can hold one for each tag",
            root.display()
        );
        let manifest = Manifest::new(
            config.settings(),
            std::path::absolute(config.path())?,
            config.public_sets(),
        );
        Ok(Self { keep, root, manifest, tag_dirs: Mutex::default(), _scratch: scratch })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// The directory of the run directories, if anything is kept.
    pub fn out(&self) -> Option<&Path> {
        (self.keep != Keep::None).then_some(&self.root)
    }

    /// `tag` is a plain name.
    pub(super) fn tag_dir(&self, tag: Option<&str>) -> Result<Arc<TagDir>> {
        let tag = tag.filter(|_| self.keep != Keep::None).unwrap_or(UNTAGGED);
        let mut tag_dirs = self.tag_dirs.lock().unwrap();
        // The operator may have moved the directory away to free space.
        if let Some(tag_dir) = tag_dirs.get(tag).filter(|tag_dir| tag_dir.run.path().exists()) {
            return Ok(tag_dir.clone());
        }
        tag_dirs.retain(|_, tag_dir| Arc::strong_count(tag_dir) > 1);
        let tag_dir = Arc::new(self.open_tag_dir(&self.root.join(tag))?);
        tag_dirs.insert(tag.into(), tag_dir.clone());
        Ok(tag_dir)
    }

    fn open_tag_dir(&self, path: &Path) -> Result<TagDir> {
        let run = RunDir::open(path)?;
        let mut manifest = Manifest::read_or_default(path)?.unwrap_or_else(|| {
            let Manifest { settings, config, sets, .. } = self.manifest.clone();
            Manifest { complete: true, ..Manifest::new(settings, config, sets) }
        });
        ensure!(!manifest.is_lost(), "{} has lost its run.json; give another tag", path.display());
        ensure!(
            manifest.is_served(),
            "{} was made by `unirun run`; give another tag",
            path.display()
        );
        let changes = manifest.changed_settings(&self.manifest.settings);
        ensure!(
            changes.is_empty(),
            "{} was made under other settings; give another tag: {}",
            path.display(),
            text::excerpt(&changes.join("; "), 1000)
        );
        manifest.reward_rules = manifest.reward_rules.with_current();
        let changed_rules = manifest.reward_rules.changes(&TaskProfile::all_in(&manifest.settings));
        changed_rules
            .warn(&format!("{} has episodes scored under other reward rules", path.display()));
        run.write_manifest(&manifest)?;
        let results = open_to_append(&path.join(results::RESULTS))?;
        Ok(TagDir { keep: self.keep, run, manifest: Mutex::new(manifest), results })
    }
}

impl Drop for Store {
    /// A service that got no request leaves no empty directory.
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.root);
    }
}

impl TagDir {
    pub fn store_providers(&self, bindings: BTreeMap<String, String>) -> io::Result<()> {
        let mut manifest = self.manifest.lock().unwrap();
        if bindings.keys().all(|key| manifest.providers.contains_key(key)) {
            return Ok(());
        }
        manifest.providers.extend(bindings);
        self.run.write_manifest(&manifest)
    }

    /// Creates a group directory named `wanted`, with a random suffix if that name is taken.
    pub fn claim(self: &Arc<Self>, wanted: &str) -> io::Result<GroupDir> {
        let mut stored_id = wanted.to_string();
        loop {
            let mut path = results::episode_dir(self.run.path(), &stored_id, 0);
            path.pop();
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    path.parent().map_or(Ok(()), fs::create_dir_all)?
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    stored_id = format!("{wanted}.{}", short_id());
                }
                made => return made.map(|()| GroupDir { tag_dir: self.clone(), stored_id, path }),
            }
        }
    }
}

impl GroupDir {
    pub fn episode(self: &Arc<Self>, sample: usize) -> EpisodeDir {
        let path = results::episode_dir(self.tag_dir.run.path(), &self.stored_id, sample);
        EpisodeDir { path, is_kept: false, group: self.clone() }
    }
}

impl Drop for GroupDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

impl EpisodeDir {
    /// Stores the result if `--keep` says so, and then returns the directory.
    pub fn close(mut self, result: &EpisodeResult) -> io::Result<Option<PathBuf>> {
        let tag_dir = &self.group.tag_dir;
        if tag_dir.keep == Keep::None || (tag_dir.keep == Keep::Errors && result.error.is_none()) {
            return Ok(None);
        }
        if result.error.is_some() {
            // The error may have occurred before the directory was created.
            fs::create_dir_all(&self.path)?;
        }
        tag_dir.run.write_result(result)?;
        self.is_kept = true;
        let mut line = serde_json::to_vec(result)?;
        line.push(b'\n');
        (&tag_dir.results).write_all(&line)?;
        Ok(Some(self.path.clone()))
    }
}

impl Drop for EpisodeDir {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
