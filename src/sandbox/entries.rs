//! Single files and folders anywhere in a sandbox, for formats that have no one workspace.

use super::archive::Upload;
use super::files::{Entry, Files};
use super::handle::{Sandbox, SandboxError};
use crate::guest::protocol::{Piece, Request};
use std::fs::File;
use std::io;
use std::path::Path;

type Result<T> = std::result::Result<T, SandboxError>;

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn pack_entry(path: &Path, limit: u64) -> Request {
    let name = path.file_name().unwrap_or_default().into();
    Request::PackEntry { root: folder_of(path).into(), name, limit }
}

fn holds_a_folder(archive: &Path) -> io::Result<bool> {
    let mut archive = tar::Archive::new(File::open(archive)?);
    let first = archive.entries()?.next().transpose()?;
    Ok(first.is_some_and(|entry| entry.header().entry_type().is_dir()))
}

impl Sandbox {
    /// Makes a folder for the sandbox's user, in place of whatever else has that path.
    pub async fn ensure_folder(&self, path: &Path) -> Result<()> {
        self.order(Request::EnsureFolder { path: path.into() }).await
    }

    /// Makes each absolute path a real folder that all users can write to.
    pub async fn open_folders(&self, paths: &[&str]) -> Result<()> {
        let folder =
            |path: &&str| Piece::Folder { path: path.trim_start_matches('/').into(), mode: 0o777 };
        let pieces = paths.iter().map(folder).collect();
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
        let mut entries = Vec::new();
        let receive = |piece| {
            match piece {
                Piece::Folder { path, .. } => entries.push((path, Entry::Folder)),
                Piece::Link { path, target } => {
                    entries.push((path, Entry::Link { target: target.to_string_lossy().into() }));
                }
                Piece::File { path, mode, .. } => {
                    entries.push((path, Entry::File { content: Vec::new(), mode }));
                }
                Piece::Data { bytes } => {
                    if let Some((_, Entry::File { content, .. })) = entries.last_mut() {
                        content.extend(bytes);
                    }
                }
            }
            Ok(())
        };
        self.fetch(request, limit, receive).await?;
        Ok(entries.into_iter().map(|(path, it)| (path.to_string_lossy().into(), it)).collect())
    }

    /// Saves a file or folder under its own name, with those entries that `keep` accepts.
    pub async fn save_entry(
        &self,
        path: &Path,
        limit: u64,
        archive: &Path,
        keep: impl FnMut(&Piece) -> bool + Send,
    ) -> Result<()> {
        self.store(pack_entry(path, limit), limit, archive, keep).await
    }

    /// Puts what `save_entry` stored in place of what is at that path.
    pub async fn restore_entry(&self, path: &Path, archive: &Path) -> Result<()> {
        self.ensure_folder(folder_of(path)).await?;
        if holds_a_folder(archive)? {
            self.upload_fresh(path, &Files::new()).await?;
        }
        Self::unpack(Upload::new(self, folder_of(path), false), archive).await
    }
}
