//! Single files and folders anywhere in a sandbox, for formats that have no one workspace.

use super::archive::Upload;
use super::files::{Entry, Files};
use super::handle::{Sandbox, SandboxError};
use crate::base::{Digester, digest};
use crate::guest::protocol::{ArchiveChunk, Request};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

type Result<T> = std::result::Result<T, SandboxError>;

struct Arrived {
    path: PathBuf,
    entry: Entry,
    size: u64,
    /// Only for a file that is cut short.
    digester: Option<Digester>,
}

pub struct SeenFile {
    pub path: PathBuf,
    /// As much of its content as was asked for.
    pub start: Vec<u8>,
    pub size: u64,
    pub mode: u32,
    /// Of all its content.
    pub digest: String,
}

fn dir_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn pack_entry(path: &Path, limit: u64) -> Request {
    let name = path.file_name().unwrap_or_default().into();
    Request::PackEntry { root: dir_of(path).into(), name, limit }
}

fn holds_a_dir(archive: &Path) -> io::Result<bool> {
    let mut archive = tar::Archive::new(File::open(archive)?);
    let first = archive.entries()?.next().transpose()?;
    Ok(first.is_some_and(|entry| entry.header().entry_type().is_dir()))
}

impl Sandbox {
    /// Makes a folder for the sandbox's user, in place of whatever else has that path.
    pub async fn ensure_dir(&self, path: &Path) -> Result<()> {
        self.order(Request::EnsureDir { path: path.into() }).await
    }

    /// Makes each absolute path a real folder that all users can write to.
    pub async fn create_world_writable_dirs(&self, paths: &[&str]) -> Result<()> {
        let dir = |path: &&str| ArchiveChunk::Dir {
            path: path.trim_start_matches('/').into(),
            mode: 0o777,
        };
        let pieces = paths.iter().map(dir).collect();
        self.order(Request::Install { root: "/".into(), fresh: false, pieces }).await
    }

    /// A folder's contents, or those of `only` one of its entries, whoever owns them.
    pub async fn download_files(
        &self,
        root: &Path,
        only: Option<&str>,
        limit: u64,
    ) -> Result<Files> {
        let request = match only {
            Some(name) => pack_entry(&root.join(name), limit),
            None => Request::Pack { root: root.into(), limit },
        };
        let mut files = Files::new();
        let receive = |arrived: Arrived| {
            drop(files.insert(arrived.path.to_string_lossy().into(), arrived.entry))
        };
        self.gather(request, limit, |_, size| Some(size), receive).await?;
        Ok(files)
    }

    /// Hands each file of the workspace that `wanted` gives a number for to `receive`, with at most
    /// that many of its bytes. `wanted` is given the path and the size.
    pub async fn scan_files(
        &self,
        limit: u64,
        wanted: impl FnMut(&Path, u64) -> Option<u64> + Send,
        mut receive: impl FnMut(SeenFile) + Send,
    ) -> Result<()> {
        let request = Request::Pack { root: self.workspace().into(), limit };
        let files_only = |Arrived { path, entry, size, digester }| {
            if let Entry::File { content, mode } = entry {
                let digest = digester.map_or_else(|| digest(&content), Digester::finish);
                receive(SeenFile { path, start: content, size, mode, digest });
            }
        };
        self.gather(request, limit, wanted, files_only).await
    }

    async fn gather(
        &self,
        request: Request,
        limit: u64,
        mut wanted: impl FnMut(&Path, u64) -> Option<u64> + Send,
        mut receive: impl FnMut(Arrived) + Send,
    ) -> Result<()> {
        let (mut arriving, mut room) = (None, 0);
        let take = |piece| {
            let whole = |path, entry| Some(Arrived { path, entry, size: 0, digester: None });
            let next = match piece {
                ArchiveChunk::Data { bytes } => {
                    if let Some(Arrived { entry: Entry::File { content, .. }, digester, .. }) =
                        &mut arriving
                    {
                        content.extend(&bytes[..bytes.len().min(room - content.len())]);
                        digester.iter_mut().try_for_each(|it| it.write_all(&bytes))?;
                    }
                    return Ok(());
                }
                ArchiveChunk::Dir { path, .. } => whole(path, Entry::Dir),
                ArchiveChunk::Link { path, target } => {
                    whole(path, Entry::Link { target: target.to_string_lossy().into() })
                }
                ArchiveChunk::File { path, mode, size, .. } => wanted(&path, size).map(|bytes| {
                    room = bytes as usize;
                    Arrived {
                        path,
                        entry: Entry::File { content: Vec::new(), mode },
                        size,
                        digester: (bytes < size).then(Digester::default),
                    }
                }),
            };
            std::mem::replace(&mut arriving, next).into_iter().for_each(&mut receive);
            Ok(())
        };
        self.fetch(request, limit, take).await?;
        arriving.into_iter().for_each(receive);
        Ok(())
    }

    /// Saves a file or folder under its own name, with those entries that `keep` accepts.
    pub async fn save_entry(
        &self,
        path: &Path,
        limit: u64,
        archive: &Path,
        keep: impl FnMut(&ArchiveChunk) -> bool + Send,
    ) -> Result<()> {
        self.store(pack_entry(path, limit), limit, archive, keep).await
    }

    /// Puts what `save_entry` stored in place of what is at that path.
    pub async fn restore_entry(&self, path: &Path, archive: &Path) -> Result<()> {
        self.ensure_dir(dir_of(path)).await?;
        if holds_a_dir(archive)? {
            self.upload_fresh(path, &Files::new()).await?;
        }
        Self::unpack(Upload::new(self, dir_of(path), false), archive).await
    }
}
