//! Receivers for a download.

use super::tar_stream::TarWriter;
use super::{Entry, Files};
use crate::base::{Digester, digest};
use crate::guest::protocol::ArchiveChunk;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Receives a download. Paths stay inside the root, and each file's data matches its size.
pub trait Sink: Send {
    /// The result of a complete download.
    type Output;

    /// Takes the next chunk. An error ends the download.
    fn write(&mut self, chunk: ArchiveChunk) -> io::Result<()>;

    /// Called after the last chunk, and only if the download succeeded.
    fn finish(self) -> io::Result<Self::Output>;
}

/// Appends the chunks as they are.
impl Sink for &mut Vec<ArchiveChunk> {
    type Output = ();

    fn write(&mut self, chunk: ArchiveChunk) -> io::Result<()> {
        self.push(chunk);
        Ok(())
    }

    fn finish(self) -> io::Result<()> {
        Ok(())
    }
}

/// Collects a download in memory, as [`Files`].
#[derive(Default)]
pub struct MemorySink {
    files: Files,
    last_path: String,
}

impl Sink for MemorySink {
    type Output = Files;

    fn write(&mut self, chunk: ArchiveChunk) -> io::Result<()> {
        let (path, entry) = match chunk {
            ArchiveChunk::Dir { path, .. } => (path, Entry::Dir),
            ArchiveChunk::Link { path, target } => {
                (path, Entry::Link { target: target.to_string_lossy().into() })
            }
            ArchiveChunk::File { path, mode, .. } => {
                (path, Entry::File { content: Vec::new(), mode })
            }
            ArchiveChunk::Data { bytes } => {
                if let Some(Entry::File { content, .. }) = self.files.get_mut(&self.last_path) {
                    content.extend(bytes);
                }
                return Ok(());
            }
        };
        self.last_path = path.to_string_lossy().into();
        self.files.insert(self.last_path.clone(), entry);
        Ok(())
    }

    fn finish(self) -> io::Result<Files> {
        Ok(self.files)
    }
}

type ChunkFilter<'a> = Box<dyn FnMut(&ArchiveChunk) -> bool + Send + 'a>;

/// Writes a download to a tar file. If the download does not finish, the file is removed.
pub struct TarSink<'a> {
    path: PathBuf,
    /// Created on first use.
    writer: Option<TarWriter>,
    filter: ChunkFilter<'a>,
    keeps_current_entry: bool,
    is_finished: bool,
}

impl<'a> TarSink<'a> {
    /// Writes every entry.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self::filtered(path, |_| true)
    }

    /// Writes every entry, and passes each chunk to `inspect` first.
    pub fn inspected(
        path: impl Into<PathBuf>,
        mut inspect: impl FnMut(&ArchiveChunk) + Send + 'a,
    ) -> Self {
        Self::filtered(path, move |chunk| {
            inspect(chunk);
            true
        })
    }

    /// Writes the entries that `filter` accepts. Its result is ignored for `Data` chunks, which
    /// are kept if their file is.
    pub fn filtered(
        path: impl Into<PathBuf>,
        filter: impl FnMut(&ArchiveChunk) -> bool + Send + 'a,
    ) -> Self {
        Self {
            path: path.into(),
            writer: None,
            filter: Box::new(filter),
            keeps_current_entry: true,
            is_finished: false,
        }
    }

    fn take_writer(&mut self) -> io::Result<TarWriter> {
        match self.writer.take() {
            Some(writer) => Ok(writer),
            None => TarWriter::create(&self.path),
        }
    }
}

impl Sink for TarSink<'_> {
    type Output = ();

    fn write(&mut self, chunk: ArchiveChunk) -> io::Result<()> {
        let is_accepted = (self.filter)(&chunk);
        if !matches!(chunk, ArchiveChunk::Data { .. }) {
            self.keeps_current_entry = is_accepted;
        }
        if self.keeps_current_entry {
            let writer = self.take_writer()?;
            self.writer.insert(writer).append(chunk)?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.take_writer()?.finish()?;
        self.is_finished = true;
        Ok(())
    }
}

impl Drop for TarSink<'_> {
    fn drop(&mut self) {
        if !self.is_finished {
            let _ = fs::remove_file(&self.path);
        }
    }
}

/// A regular file that a [`ScanSink`] found.
pub struct ScannedFile {
    /// Relative to the root of the download.
    pub path: PathBuf,
    /// The start of the content, up to the requested length.
    pub start: Vec<u8>,
    /// The size of the whole file, in bytes.
    pub size: u64,
    /// The permission bits.
    pub mode: u32,
    /// The digest of the whole content.
    pub digest: String,
}

/// Passes selected regular files to a callback, and holds only one in memory at a time.
pub struct ScanSink<S, R> {
    select: S,
    receive: R,
    current: Option<PartialFile>,
}

struct PartialFile {
    file: ScannedFile,
    max_bytes: usize,
    /// Needed only if the content is truncated.
    digester: Option<Digester>,
}

impl<S: FnMut(&Path, u64) -> Option<u64>, R: FnMut(ScannedFile)> ScanSink<S, R> {
    /// `select` gets each file's path and size. It returns how many of the file's bytes `receive`
    /// should get, or `None` to skip the file.
    pub fn new(select: S, receive: R) -> Self {
        Self { select, receive, current: None }
    }

    fn finish_file(&mut self) {
        let Some(PartialFile { mut file, digester, .. }) = self.current.take() else { return };
        file.digest = match digester {
            Some(digester) => digester.finish(),
            None => digest(&file.start),
        };
        (self.receive)(file);
    }
}

impl<S, R> Sink for ScanSink<S, R>
where
    S: FnMut(&Path, u64) -> Option<u64> + Send,
    R: FnMut(ScannedFile) + Send,
{
    type Output = ();

    fn write(&mut self, chunk: ArchiveChunk) -> io::Result<()> {
        match chunk {
            ArchiveChunk::Data { bytes } => {
                let Some(current) = &mut self.current else { return Ok(()) };
                let wanted = current.max_bytes - current.file.start.len();
                current.file.start.extend(&bytes[..bytes.len().min(wanted)]);
                if let Some(digester) = &mut current.digester {
                    digester.write_all(&bytes)?;
                }
            }
            ArchiveChunk::File { path, mode, size, .. } => {
                self.finish_file();
                self.current = (self.select)(&path, size).map(|max_bytes| PartialFile {
                    file: ScannedFile {
                        path,
                        start: Vec::new(),
                        size,
                        mode,
                        digest: String::new(),
                    },
                    max_bytes: max_bytes as usize,
                    digester: (max_bytes < size).then(Digester::default),
                });
            }
            ArchiveChunk::Dir { .. } | ArchiveChunk::Link { .. } => self.finish_file(),
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.finish_file();
        Ok(())
    }
}
