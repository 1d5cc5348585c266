//! Uploads and downloads files in batches, which bounds memory use.

use super::channel::Call;
use super::error::SandboxError;
use crate::files::{Entry, Files, Sink, UploadSource, read_tar};
use crate::guest::protocol::{ArchiveChunk, BATCH_BYTES, Destination, Reply, Request, Selection};
use std::fs::File;
use std::io;
use std::mem;
use std::path::{Component, Path, PathBuf};

type Result<T> = std::result::Result<T, SandboxError>;

/// The least that one entry counts for against a download's limit.
const MIN_ENTRY_BYTES: u64 = 512;

pub(super) async fn download<S: Sink>(
    mut call: Call<'_>,
    selection: Selection,
    mut sink: S,
) -> Result<S::Output> {
    let mut validator = ChunkValidator { remaining_limit: selection.limit, remaining_file: 0 };
    let mut request = Request::Download { selection };
    loop {
        let Reply::Batch { chunks, last } = call.send(request).await? else {
            return Err(SandboxError::unexpected_reply());
        };
        if chunks.is_empty() && !last {
            return Err(SandboxError::unexpected_reply());
        }
        for chunk in chunks {
            validator.validate(&chunk).ok_or_else(SandboxError::unexpected_reply)?;
            sink.write(chunk)?;
        }
        if last {
            break;
        }
        request = Request::NextBatch;
    }
    if validator.remaining_file > 0 {
        return Err(SandboxError::unexpected_reply());
    }
    call.finish();
    Ok(sink.finish()?)
}

/// Checks what the guest sends: paths stay inside the root, and sizes are true and within the
/// limit.
struct ChunkValidator {
    remaining_limit: u64,
    /// Bytes of the current file that are still to come.
    remaining_file: u64,
}

impl ChunkValidator {
    /// Returns `None` if the chunk is invalid.
    fn validate(&mut self, chunk: &ArchiveChunk) -> Option<()> {
        let (path, size) = match chunk {
            ArchiveChunk::Data { bytes } if bytes.is_empty() => return None,
            ArchiveChunk::Data { bytes } => {
                self.remaining_file = self.remaining_file.checked_sub(bytes.len() as u64)?;
                return Some(());
            }
            ArchiveChunk::File { path, size, .. } => (path, *size),
            ArchiveChunk::Dir { path, .. } | ArchiveChunk::Link { path, .. } => (path, 0),
        };
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        if self.remaining_file > 0 || !is_inside || path.file_name().is_none() {
            return None;
        }
        self.remaining_limit = self.remaining_limit.checked_sub(size.max(MIN_ENTRY_BYTES))?;
        self.remaining_file = size;
        Some(())
    }
}

pub(super) async fn upload(
    call: Call<'_>,
    source: UploadSource<'_>,
    destination: Destination,
) -> Result<()> {
    let mut upload = Upload { call, destination, batch: Vec::new(), batch_bytes: 0 };
    match source {
        UploadSource::Files(files) => upload.push_files(files).await?,
        UploadSource::Tar(archive) => upload.push_tar(archive).await?,
    }
    upload.flush().await?;
    upload.call.finish();
    Ok(())
}

struct Upload<'a> {
    call: Call<'a>,
    destination: Destination,
    batch: Vec<ArchiveChunk>,
    batch_bytes: usize,
}

impl Upload<'_> {
    async fn push_files(&mut self, files: &Files) -> Result<()> {
        for (path, entry) in files {
            let path = PathBuf::from(path);
            match entry {
                Entry::Dir => self.push(ArchiveChunk::Dir { path, mode: 0o755 }).await?,
                Entry::Link { target } => {
                    self.push(ArchiveChunk::Link { path, target: target.into() }).await?;
                }
                Entry::File { content, mode } => {
                    let size = content.len() as u64;
                    self.push(ArchiveChunk::File { path, mode: *mode, size, modified: None })
                        .await?;
                    for bytes in content.chunks(BATCH_BYTES) {
                        self.push(ArchiveChunk::Data { bytes: bytes.into() }).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn push_tar(&mut self, archive: &Path) -> Result<()> {
        let archive = File::open(archive)?;
        if archive.metadata()?.len() <= BATCH_BYTES as u64 {
            return Ok(read_tar(archive, |chunk| self.batch.push(chunk))?);
        }
        // The tar reader can't be held across an await, so a large archive is read on a thread.
        let (sender, mut chunks) = tokio::sync::mpsc::channel(4);
        let reader = tokio::task::spawn_blocking(move || {
            read_tar(archive, |chunk| {
                let _ = sender.blocking_send(chunk);
            })
        });
        while let Some(chunk) = chunks.recv().await {
            self.push(chunk).await?;
        }
        Ok(reader.await.map_err(io::Error::other)??)
    }

    async fn push(&mut self, chunk: ArchiveChunk) -> Result<()> {
        self.batch_bytes += chunk.estimated_bytes();
        self.batch.push(chunk);
        if self.batch_bytes >= BATCH_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if self.batch.is_empty() && !self.destination.clear {
            return Ok(());
        }
        let destination = self.destination.clone();
        let chunks = mem::take(&mut self.batch);
        self.batch_bytes = 0;
        // Only the first batch clears the root.
        self.destination.clear = false;
        match self.call.send(Request::Upload { destination, chunks }).await? {
            Reply::Done => Ok(()),
            _ => Err(SandboxError::unexpected_reply()),
        }
    }
}
