//! Reads directories on the host into memory.

use super::{Entry, Files, add_to_total};
use anyhow::{Context, Result, bail};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Reads directories on the host, with one size limit for all of them.
#[derive(Default)]
pub struct DirReader {
    bytes: u64,
}

impl DirReader {
    /// Reads everything that `walk` finds below `dir`. Links are not followed.
    pub fn read(&mut self, mut walk: ignore::WalkBuilder, dir: &Path) -> Result<Files> {
        let mut files = Files::new();
        for found in walk.standard_filters(false).build().skip(1) {
            let path = found?.into_path();
            let name = path.strip_prefix(dir)?.to_str();
            let name = name.with_context(|| format!("{path:?} is not UTF-8"))?;
            files.insert(name.into(), self.entry(&path).with_context(|| name.to_string())?);
        }
        Ok(files)
    }

    /// Reads one file, link or directory, without the directory's contents.
    pub fn entry(&mut self, path: &Path) -> Result<Entry> {
        let metadata = fs::symlink_metadata(path)?;
        add_to_total(&mut self.bytes, if metadata.is_file() { metadata.len() } else { 0 })?;
        Ok(match metadata.file_type() {
            kind if kind.is_dir() => Entry::Dir,
            kind if kind.is_symlink() => {
                Entry::Link { target: fs::read_link(path)?.to_string_lossy().into() }
            }
            kind if kind.is_file() => {
                // A checkout's umask must not change a task, so only the owner's bits count.
                let is_executable = metadata.permissions().mode() & 0o100 != 0;
                Entry::File {
                    content: fs::read(path)?,
                    mode: if is_executable { 0o755 } else { 0o644 },
                }
            }
            _ => bail!("the entry is not a file, directory or link"),
        })
    }
}
