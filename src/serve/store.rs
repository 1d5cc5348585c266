//! What the service keeps: a run directory for each tag.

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
    shelves: Mutex<HashMap<String, Arc<Shelf>>>,
    /// The root, if nothing is kept.
    _scratch: Option<TempDir>,
}

/// One tag's run directory.
pub(super) struct Shelf {
    keep: Keep,
    pub run: RunDir,
    manifest: Mutex<Manifest>,
    results: File,
}

/// The place of one row's samples. Readers group episodes by task id, and a task may come again in
/// any request, so each group is stored under an id of its own.
pub(super) struct GroupDir {
    pub shelf: Arc<Shelf>,
    pub stored_id: String,
    path: PathBuf,
}

/// It goes when this is dropped, unless it was kept.
pub(super) struct EpisodeDir {
    pub path: PathBuf,
    is_kept: bool,
    group: Arc<GroupDir>,
}

pub(super) fn short_id() -> String {
    uuid::Uuid::new_v4().to_string()[..8].into()
}

/// A last line that was cut off is ended, so that it does not damage the next.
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
        fs::create_dir_all(&root).with_context(|| format!("can't make {}", root.display()))?;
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
        Ok(Self { keep, root, manifest, shelves: Mutex::default(), _scratch: scratch })
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of the run directories, if anything is kept.
    pub fn out(&self) -> Option<&Path> {
        (self.keep != Keep::None).then_some(&self.root)
    }

    /// `tag` is a plain name.
    pub(super) fn shelf(&self, tag: Option<&str>) -> Result<Arc<Shelf>> {
        let tag = tag.filter(|_| self.keep != Keep::None).unwrap_or(UNTAGGED);
        let mut shelves = self.shelves.lock().unwrap();
        // Its owner may have moved it away to make room.
        if let Some(shelf) = shelves.get(tag).filter(|shelf| shelf.run.path().exists()) {
            return Ok(shelf.clone());
        }
        shelves.retain(|_, shelf| Arc::strong_count(shelf) > 1);
        let shelf = Arc::new(self.open_shelf(&self.root.join(tag))?);
        shelves.insert(tag.into(), shelf.clone());
        Ok(shelf)
    }

    fn open_shelf(&self, path: &Path) -> Result<Shelf> {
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
        Ok(Shelf { keep: self.keep, run, manifest: Mutex::new(manifest), results })
    }
}

impl Drop for Store {
    /// A service that was asked for nothing leaves no empty folder.
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.root);
    }
}

impl Shelf {
    pub fn note_providers(&self, choices: BTreeMap<String, String>) -> io::Result<()> {
        let mut manifest = self.manifest.lock().unwrap();
        if choices.keys().all(|sort| manifest.providers.contains_key(sort)) {
            return Ok(());
        }
        manifest.providers.extend(choices);
        self.run.write_manifest(&manifest)
    }

    /// A new group, called `wanted` if no other is.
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
                made => return made.map(|()| GroupDir { shelf: self.clone(), stored_id, path }),
            }
        }
    }
}

impl GroupDir {
    pub fn episode(self: &Arc<Self>, sample: usize) -> EpisodeDir {
        let path = results::episode_dir(self.shelf.run.path(), &self.stored_id, sample);
        EpisodeDir { path, is_kept: false, group: self.clone() }
    }
}

impl Drop for GroupDir {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.path);
    }
}

impl EpisodeDir {
    /// Records the result if it is one to keep, and then returns where.
    pub fn close(mut self, result: &EpisodeResult) -> io::Result<Option<PathBuf>> {
        let shelf = &self.group.shelf;
        if shelf.keep == Keep::None || (shelf.keep == Keep::Errors && result.error.is_none()) {
            return Ok(None);
        }
        if result.error.is_some() {
            // It may have come before the folder was made.
            fs::create_dir_all(&self.path)?;
        }
        shelf.run.write_result(result)?;
        self.is_kept = true;
        let mut line = serde_json::to_vec(result)?;
        line.push(b'\n');
        (&shelf.results).write_all(&line)?;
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
