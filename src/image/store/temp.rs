//! Temporary directories in the store: the writable roots of sandboxes, and unfinished layers.

use super::Identity;
use super::batch_queue::BatchQueue;
use super::layout::{Id, Layout};
use super::locks::{Hold, Locks};
use crate::base::text;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

/// How many directories may wait for removal before the next one waits to be created.
const MAX_BACKLOG: usize = 256;
/// Directories that are dropped within this time share one `rm` process.
const REMOVAL_DELAY: Duration = Duration::from_millis(200);

/// This process's directory under `tmp`.
pub struct TempArea {
    layout: Layout,
    owner: Hold,
    /// The directory is created on first use, so that a store on a full disk can still be pruned.
    exists: AtomicBool,
    next: AtomicU64,
    removals: BatchQueue<PathBuf>,
}

/// A directory that is removed in the background when it is dropped.
pub struct TempDir {
    area: Arc<TempArea>,
    path: PathBuf,
}

impl TempArea {
    /// Also starts to remove what dead processes left behind.
    pub fn create(layout: &Layout, locks: &Arc<Locks>) -> Result<Arc<Self>> {
        let identity = layout.identity;
        let remove = move |paths: Vec<PathBuf>| {
            if let Err(error) = remove_trees(identity, &paths) {
                tracing::warn!("can't remove temporary files from the image store: {error:#}");
            }
        };
        let area = Arc::new(Self {
            layout: layout.clone(),
            owner: locks.hold(Id::random())?,
            exists: AtomicBool::new(false),
            next: AtomicU64::new(0),
            removals: BatchQueue::start("store-remove", REMOVAL_DELAY, remove)?,
        });
        for owner in Id::list(&layout.dir.join("tmp"))? {
            if !locks.is_held(owner)? {
                area.removals.push(area.dir_of(owner));
            }
        }
        Ok(area)
    }

    fn dir_of(&self, owner: Id) -> PathBuf {
        self.layout.dir.join(format!("tmp/{owner}"))
    }

    pub fn new_dir(self: &Arc<Self>) -> Result<TempDir> {
        self.removals.wait_for_backlog(MAX_BACKLOG);
        let number = self.next.fetch_add(1, Ordering::Relaxed);
        let parent = self.dir_of(self.owner.id());
        let path = parent.join(number.to_string());
        let create = || {
            if !self.exists.load(Ordering::Acquire) {
                self.layout.create_dir(&parent)?;
                self.exists.store(true, Ordering::Release);
            }
            self.layout.create_dir(&path)
        };
        create().with_context(|| format!("can't create {}", path.display()))?;
        Ok(TempDir { area: self.clone(), path })
    }

    pub fn flush(&self) {
        self.removals.wait_for_backlog(0);
    }
}

impl Drop for TempArea {
    fn drop(&mut self) {
        self.flush();
        let _ = fs::remove_dir(self.dir_of(self.owner.id()));
    }
}

impl TempDir {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The path relative to `Store::dir`.
    pub fn relative(&self) -> &Path {
        self.path.strip_prefix(&self.area.layout.dir).expect("the directory is in the store")
    }
}

impl Drop for TempDir {
    fn drop(&mut self) {
        if fs::remove_dir(&self.path).is_err() {
            self.area.removals.push(std::mem::take(&mut self.path));
        }
    }
}

/// Uses `rm`, which can run in the user namespace, and handles trees of any depth.
pub fn remove_trees(identity: Identity, paths: &[PathBuf]) -> Result<()> {
    let mut errors = Vec::new();
    for paths in paths.chunks(MAX_BACKLOG) {
        let output = identity.privileged_command("rm")?.arg("-rf").args(paths).output()?;
        errors.extend(output.stderr);
    }
    let errors = text::excerpt(&String::from_utf8_lossy(&errors), 300);
    ensure!(errors.is_empty(), "{}", text::one_line(&errors));
    Ok(())
}
