//! Moves folders into and out of a sandbox, in batches, so that memory stays flat.

use super::files::{Entry, Files};
use super::handle::{Sandbox, SandboxError};
use super::tar_file::{TarWriter, read_tar};
use crate::guest::protocol::{ArchiveChunk, BATCH_BYTES, Reply, Request};

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

type Result<T> = std::result::Result<T, SandboxError>;

pub(super) struct Upload<'a> {
    sandbox: &'a Sandbox,
    root: &'a Path,
    fresh: bool,
    /// The files are not to be the agent's.
    for_guest: bool,
    pieces: Vec<ArchiveChunk>,
    weight: usize,
}

impl<'a> Upload<'a> {
    pub(super) fn new(sandbox: &'a Sandbox, root: &'a Path, fresh: bool) -> Self {
        Self { sandbox, root, fresh, for_guest: false, pieces: Vec::new(), weight: 0 }
    }

    async fn push(&mut self, piece: ArchiveChunk) -> Result<()> {
        self.weight += piece.weight();
        self.pieces.push(piece);
        if self.weight >= BATCH_BYTES { self.flush().await } else { Ok(()) }
    }

    async fn flush(&mut self) -> Result<()> {
        if self.pieces.is_empty() && !self.fresh {
            return Ok(());
        }
        self.weight = 0;
        let (fresh, pieces) = (std::mem::take(&mut self.fresh), std::mem::take(&mut self.pieces));
        let request = match self.for_guest {
            true => Request::Install { root: self.root.into(), fresh, pieces },
            false => Request::Unpack { root: self.root.into(), fresh, pieces },
        };
        self.sandbox.order(request).await
    }
}

impl Sandbox {
    /// Writes files over what is in `root`.
    pub async fn upload(&self, root: &Path, files: &Files) -> Result<()> {
        upload_files(Upload::new(self, root, false), files).await
    }

    /// Makes `root` a real folder that holds these files and nothing else.
    pub async fn upload_fresh(&self, root: &Path, files: &Files) -> Result<()> {
        upload_files(Upload::new(self, root, true), files).await
    }

    /// Writes files that an agent who is not root can read, and can't change.
    pub async fn install(&self, root: &Path, files: &Files, fresh: bool) -> Result<()> {
        upload_files(Upload { for_guest: true, ..Upload::new(self, root, fresh) }, files).await
    }

    /// Hands each piece of a folder to `receive`. Refused if the folder is over `limit` bytes.
    pub async fn download(
        &self,
        root: &Path,
        limit: u64,
        receive: impl FnMut(ArchiveChunk) -> io::Result<()> + Send,
    ) -> Result<()> {
        self.fetch(Request::Pack { root: root.into(), limit }, limit, receive).await
    }

    pub(super) async fn fetch(
        &self,
        mut request: Request,
        limit: u64,
        mut receive: impl FnMut(ArchiveChunk) -> io::Result<()> + Send,
    ) -> Result<()> {
        let mut check = PieceCheck { allowance: limit, owed: 0 };
        loop {
            let Reply::Batch { pieces, last } = self.call(request).await? else {
                return Err(SandboxError::out_of_turn());
            };
            let stalled = pieces.is_empty() && !last;
            for piece in pieces {
                check.admit(&piece).ok_or_else(SandboxError::out_of_turn)?;
                receive(piece)?;
            }
            if stalled || (last && check.owed > 0) {
                return Err(SandboxError::out_of_turn());
            }
            if last {
                return Ok(());
            }
            request = Request::PackMore;
        }
    }

    /// Saves a folder as a tar file, and shows each piece to `observe` on the way.
    pub async fn save(
        &self,
        root: &Path,
        limit: u64,
        archive: &Path,
        mut observe: impl FnMut(&ArchiveChunk) + Send,
    ) -> Result<()> {
        let keep = |piece: &ArchiveChunk| {
            observe(piece);
            true
        };
        self.store(Request::Pack { root: root.into(), limit }, limit, archive, keep).await
    }

    /// Saves those of the workspace's files and links that a listing names.
    pub async fn save_only(&self, listing: Vec<u8>, limit: u64, archive: &Path) -> Result<()> {
        let request = Request::PackOnly { root: self.workspace().into(), limit, listing };
        self.store(request, limit, archive, |_| true).await
    }

    /// A file's data goes with the file: `keep` sees it, and has no say.
    pub(super) async fn store(
        &self,
        request: Request,
        limit: u64,
        archive: &Path,
        mut keep: impl FnMut(&ArchiveChunk) -> bool + Send,
    ) -> Result<()> {
        let mut tar = TarWriter::create(archive)?;
        let mut is_kept = true;
        let saved = self.fetch(request, limit, |piece| {
            let is_wanted = keep(&piece);
            if !matches!(piece, ArchiveChunk::Data { .. }) {
                is_kept = is_wanted;
            }
            if is_kept { tar.append(piece) } else { Ok(()) }
        });
        if let Err(error) = saved.await {
            std::fs::remove_file(archive)?;
            return Err(error);
        }
        Ok(tar.finish()?)
    }

    /// Makes `root` hold what `save` stored, and nothing else.
    pub async fn restore(&self, root: &Path, archive: &Path) -> Result<()> {
        Self::unpack(Upload::new(self, root, true), archive).await
    }

    /// Writes what `save_only` stored over the workspace.
    pub async fn restore_over(&self, archive: &Path) -> Result<()> {
        Self::unpack(Upload::new(self, self.workspace(), false), archive).await
    }

    pub(super) async fn unpack(mut upload: Upload<'_>, archive: &Path) -> Result<()> {
        let archive = File::open(archive)?;
        if archive.metadata()?.len() <= BATCH_BYTES as u64 {
            read_tar(archive, |piece| upload.pieces.push(piece))?;
            return upload.flush().await;
        }
        // The tar reader can't be held across an await, so a large one gets a thread.
        let (sender, mut pieces) = tokio::sync::mpsc::channel(4);
        let reading = tokio::task::spawn_blocking(move || {
            read_tar(archive, |piece| drop(sender.blocking_send(piece)))
        });
        while let Some(piece) = pieces.recv().await {
            upload.push(piece).await?;
        }
        reading.await.map_err(io::Error::other)??;
        upload.flush().await
    }
}

async fn upload_files(mut upload: Upload<'_>, files: &Files) -> Result<()> {
    for (path, entry) in files {
        let path = PathBuf::from(path);
        match entry {
            Entry::Dir => upload.push(ArchiveChunk::Dir { path, mode: 0o755 }).await?,
            Entry::Link { target } => {
                upload.push(ArchiveChunk::Link { path, target: target.into() }).await?
            }
            Entry::File { content, mode } => {
                let size = content.len() as u64;
                upload.push(ArchiveChunk::File { path, mode: *mode, size, modified: None }).await?;
                for chunk in content.chunks(BATCH_BYTES) {
                    upload.push(ArchiveChunk::Data { bytes: chunk.into() }).await?;
                }
            }
        }
    }
    upload.flush().await
}

/// Holds the guest to what it may send: paths inside the folder, true sizes, and the limit.
struct PieceCheck {
    allowance: u64,
    /// Bytes of the current file that are still to come.
    owed: u64,
}

impl PieceCheck {
    fn admit(&mut self, piece: &ArchiveChunk) -> Option<()> {
        let (path, size) = match piece {
            ArchiveChunk::Data { bytes } => {
                self.owed = self.owed.checked_sub(bytes.len() as u64)?;
                return (!bytes.is_empty()).then_some(());
            }
            ArchiveChunk::File { path, size, .. } => (path, *size),
            ArchiveChunk::Dir { path, .. } | ArchiveChunk::Link { path, .. } => (path, 0),
        };
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        (self.owed == 0 && is_inside && path.file_name().is_some()).then_some(())?;
        self.allowance = self.allowance.checked_sub(size.max(512))?;
        self.owed = size;
        Some(())
    }
}
