//! Streams archive chunks to and from a tar file on the runner's disk.

use super::tar::header;
use crate::guest::protocol::{ArchiveChunk, BATCH_BYTES};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use tar::EntryType;

pub struct TarWriter {
    builder: tar::Builder<BufWriter<File>>,
    /// The size of the current file, and how much of it has been written.
    size: u64,
    written: u64,
}

impl TarWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        let builder = tar::Builder::new(BufWriter::new(File::create(path)?));
        Ok(Self { builder, size: 0, written: 0 })
    }

    pub fn finish(self) -> io::Result<()> {
        self.builder.into_inner()?.flush()
    }

    pub fn append(&mut self, chunk: ArchiveChunk) -> io::Result<()> {
        match chunk {
            ArchiveChunk::Dir { path, mode } => self.builder.append_data(
                &mut header(EntryType::Directory, mode, 0),
                path,
                io::empty(),
            ),
            ArchiveChunk::Link { path, target } => {
                self.builder.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)
            }
            ArchiveChunk::File { path, mode, size, modified } => {
                let mut header = header(EntryType::Regular, mode, size);
                header.set_mtime(modified.unwrap_or(0).max(0) as u64);
                self.size = size;
                self.written = 0;
                self.builder.append_data(&mut header, path, io::empty())
            }
            // The builder can only pull data from a reader, so this bypasses it.
            ArchiveChunk::Data { bytes } => {
                self.written += bytes.len() as u64;
                let padding = if self.written == self.size {
                    self.size.next_multiple_of(512) - self.size
                } else {
                    0
                };
                self.builder.get_mut().write_all(&bytes)?;
                self.builder.get_mut().write_all(&[0; 512][..padding as usize])
            }
        }
    }
}

/// Whether the archive's first entry is a directory.
pub fn tar_starts_with_dir(archive: &Path) -> io::Result<bool> {
    let mut archive = tar::Archive::new(File::open(archive)?);
    let first = archive.entries()?.next().transpose()?;
    Ok(first.is_some_and(|entry| entry.header().entry_type().is_dir()))
}

pub fn read_tar(archive: File, mut send: impl FnMut(ArchiveChunk)) -> io::Result<()> {
    for entry in tar::Archive::new(BufReader::new(archive)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let mode = entry.header().mode()?;
        match entry.header().entry_type() {
            EntryType::Directory => send(ArchiveChunk::Dir { path, mode }),
            EntryType::Symlink => {
                let target = entry.link_name()?.unwrap_or_default().into_owned();
                send(ArchiveChunk::Link { path, target });
            }
            _ => {
                let size = entry.size();
                let modified = Some(entry.header().mtime()? as i64);
                send(ArchiveChunk::File { path, mode, size, modified });
                for start in (0..size).step_by(BATCH_BYTES) {
                    let mut bytes = vec![0; (size - start).min(BATCH_BYTES as u64) as usize];
                    entry.read_exact(&mut bytes)?;
                    send(ArchiveChunk::Data { bytes });
                }
            }
        }
    }
    Ok(())
}
