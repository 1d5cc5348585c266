//! Moves folders into and out of a sandbox, in batches, so that memory stays flat.

use super::files::{Entry, Files, header};
use super::handle::{Sandbox, SandboxError};
use crate::guest::protocol::{BATCH_BYTES, Piece, Reply, Request};

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};
use tar::EntryType;

type Result<T> = std::result::Result<T, SandboxError>;

pub(super) struct Upload<'a> {
    sandbox: &'a Sandbox,
    root: &'a Path,
    fresh: bool,
    /// The files are not to be the agent's.
    for_guest: bool,
    pieces: Vec<Piece>,
    weight: usize,
}

impl<'a> Upload<'a> {
    pub(super) fn new(sandbox: &'a Sandbox, root: &'a Path, fresh: bool) -> Self {
        Self { sandbox, root, fresh, for_guest: false, pieces: Vec::new(), weight: 0 }
    }

    async fn push(&mut self, piece: Piece) -> Result<()> {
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
        receive: impl FnMut(Piece) -> io::Result<()> + Send,
    ) -> Result<()> {
        self.fetch(Request::Pack { root: root.into(), limit }, limit, receive).await
    }

    pub(super) async fn fetch(
        &self,
        mut request: Request,
        limit: u64,
        mut receive: impl FnMut(Piece) -> io::Result<()> + Send,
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
        mut observe: impl FnMut(&Piece) + Send,
    ) -> Result<()> {
        let keep = |piece: &Piece| {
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
        mut keep: impl FnMut(&Piece) -> bool + Send,
    ) -> Result<()> {
        let mut tar = TarWriter {
            builder: tar::Builder::new(BufWriter::new(File::create(archive)?)),
            size: 0,
            written: 0,
        };
        let mut is_kept = true;
        let saved = self.fetch(request, limit, |piece| {
            let is_wanted = keep(&piece);
            if !matches!(piece, Piece::Data { .. }) {
                is_kept = is_wanted;
            }
            if is_kept { tar.append(piece) } else { Ok(()) }
        });
        if let Err(error) = saved.await {
            std::fs::remove_file(archive)?;
            return Err(error);
        }
        Ok(tar.builder.into_inner()?.flush()?)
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
            Entry::Folder => upload.push(Piece::Folder { path, mode: 0o755 }).await?,
            Entry::Link { target } => {
                upload.push(Piece::Link { path, target: target.into() }).await?
            }
            Entry::File { content, mode } => {
                let size = content.len() as u64;
                upload.push(Piece::File { path, mode: *mode, size, modified: None }).await?;
                for chunk in content.chunks(BATCH_BYTES) {
                    upload.push(Piece::Data { bytes: chunk.into() }).await?;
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
    fn admit(&mut self, piece: &Piece) -> Option<()> {
        let (path, size) = match piece {
            Piece::Data { bytes } => {
                self.owed = self.owed.checked_sub(bytes.len() as u64)?;
                return (!bytes.is_empty()).then_some(());
            }
            Piece::File { path, size, .. } => (path, *size),
            Piece::Folder { path, .. } | Piece::Link { path, .. } => (path, 0),
        };
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        (self.owed == 0 && is_inside && path.file_name().is_some()).then_some(())?;
        self.allowance = self.allowance.checked_sub(size.max(512))?;
        self.owed = size;
        Some(())
    }
}

struct TarWriter {
    builder: tar::Builder<BufWriter<File>>,
    /// Of the current file.
    size: u64,
    written: u64,
}

impl TarWriter {
    fn append(&mut self, piece: Piece) -> io::Result<()> {
        match piece {
            Piece::Folder { path, mode } => self.builder.append_data(
                &mut header(EntryType::Directory, mode, 0),
                path,
                io::empty(),
            ),
            Piece::Link { path, target } => {
                self.builder.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)
            }
            Piece::File { path, mode, size, modified } => {
                let mut header = header(EntryType::Regular, mode, size);
                header.set_mtime(modified.unwrap_or(0).max(0) as u64);
                (self.size, self.written) = (size, 0);
                self.builder.append_data(&mut header, path, io::empty())
            }
            // The builder can only pull data from a reader, so it is written past the builder.
            Piece::Data { bytes } => {
                self.written += bytes.len() as u64;
                let padding = match self.written == self.size {
                    true => self.size.next_multiple_of(512) - self.size,
                    false => 0,
                };
                self.builder.get_mut().write_all(&bytes)?;
                self.builder.get_mut().write_all(&[0; 512][..padding as usize])
            }
        }
    }
}

fn read_tar(archive: File, mut send: impl FnMut(Piece)) -> io::Result<()> {
    for entry in tar::Archive::new(BufReader::new(archive)).entries()? {
        let mut entry = entry?;
        let (path, mode) = (entry.path()?.into_owned(), entry.header().mode()?);
        match entry.header().entry_type() {
            EntryType::Directory => send(Piece::Folder { path, mode }),
            EntryType::Symlink => {
                let target = entry.link_name()?.unwrap_or_default().into_owned();
                send(Piece::Link { path, target });
            }
            _ => {
                let (size, modified) = (entry.size(), Some(entry.header().mtime()? as i64));
                send(Piece::File { path, mode, size, modified });
                for start in (0..size).step_by(BATCH_BYTES) {
                    let mut bytes = vec![0; (size - start).min(BATCH_BYTES as u64) as usize];
                    entry.read_exact(&mut bytes)?;
                    send(Piece::Data { bytes });
                }
            }
        }
    }
    Ok(())
}
