//! The records that give names to stacks of layers.

use super::ImageConfig;
use super::layers::read_json;
use super::layout::{Id, Layout};
use super::locks::Hold;
use crate::base::digest;
use crate::base::files::write_atomic;
use serde::{Deserialize, Serialize};
use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

/// How an image entered the store.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A run pulled or built it, and can do so again.
    Run,
    /// The user pulled or imported it. The disk budget does not apply to it.
    User,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ImageRecord {
    /// In the form of `canonical_name`.
    pub name: String,
    pub id: String,
    pub architecture: String,
    pub config: ImageConfig,
    /// Lowest first.
    pub layers: Vec<Id>,
    pub origin: Origin,
}

/// An image in the store. No process removes its layers while this value lives.
pub struct StoredImage {
    /// `sha256:...`. For a pulled or imported image, it is the digest of its config.
    pub id: String,
    pub architecture: String,
    pub config: ImageConfig,
    pub(super) layers: Vec<Id>,
    /// The layers that have a tree, lowest first.
    pub(super) mounted: Vec<Id>,
    pub(super) has_stubs: bool,
    pub(super) _top_layer: Option<Hold>,
}

pub struct Names(PathBuf);

impl Names {
    pub fn new(layout: &Layout) -> Self {
        Self(layout.dir.join("names"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(digest(name))
    }

    pub fn read(&self, name: &str) -> io::Result<Option<ImageRecord>> {
        read_json(&self.path(name))
    }

    /// The caller must have the catalog's write lock.
    pub fn write(&self, record: &ImageRecord) -> io::Result<()> {
        write_atomic(&self.path(&record.name), &serde_json::to_vec(record)?)
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name))
    }

    pub fn mark_used(&self, name: &str) -> io::Result<()> {
        fs::File::open(self.path(name))?.set_modified(SystemTime::now())
    }

    /// Every record with the time of its last use, least recent first.
    pub fn list(&self) -> io::Result<Vec<(SystemTime, ImageRecord)>> {
        let mut records = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let path = entry?.path();
            if path.extension().is_none()
                && let Some(record) = read_json(&path)?
                && let Ok(metadata) = fs::metadata(&path)
            {
                records.push((metadata.modified()?, record));
            }
        }
        records.sort_by_key(|(last_used, _)| *last_used);
        Ok(records)
    }
}
