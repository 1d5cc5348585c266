//! The entries of a layer, without the content of its files.

use crate::image::store::objects::Object;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the root, with no `.` or `..`.
    pub path: OsString,
    pub kind: Kind,
    pub attributes: Attributes,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Directory,
    /// An empty file has no object.
    File(Option<Object>),
    Symlink(OsString),
    HardLink(OsString),
    Fifo,
    /// It can't be created in a user namespace, so it is left out.
    Device,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Seconds and nanoseconds.
    pub modified: (i64, u32),
    pub xattrs: Vec<(Vec<u8>, Vec<u8>)>,
}

/// Makes a path of an archive relative to its root, and removes `.` and `..`.
pub fn normalize(path: &Path) -> Result<PathBuf> {
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => ensure!(normal.pop(), "the path {path:?} leaves the root"),
            _ => {}
        }
    }
    Ok(normal)
}

/// Keeps the entries with the layer in `dir`, for layers that are later unpacked on top of it.
/// Returns their size.
pub fn save_entries(dir: &Path, entries: &[Entry]) -> Result<u64> {
    let bytes = zstd::bulk::compress(&postcard::to_stdvec(entries)?, 1)?;
    fs::write(dir.join("entries"), &bytes)?;
    Ok(bytes.len() as u64)
}

pub fn load_entries(dir: &Path) -> Result<Vec<Entry>> {
    let path = dir.join("entries");
    let load = || anyhow::Ok(postcard::from_bytes(&zstd::decode_all(&fs::read(&path)?[..])?)?);
    load().with_context(|| format!("can't read {}", path.display()))
}
