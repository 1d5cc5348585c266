//! Directory trees outside a sandbox: in memory, as tar files, and as the sources and sinks of
//! transfers.

mod compression;
mod dir_reader;
mod sink;
pub(crate) mod tar;
mod tar_stream;

pub(crate) use self::tar::{from_tar, to_tar, write_tar};
pub use crate::guest::protocol::{Destination, Selection};
pub(crate) use compression::decompress;
pub(crate) use dir_reader::DirReader;
pub use sink::{MemorySink, ScanSink, ScannedFile, Sink, TarSink};
pub(crate) use tar_stream::{read_tar, tar_starts_with_dir};

use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::path::Path;

/// A directory's contents in memory, by relative path.
pub type Files = BTreeMap<String, Entry>;

/// One entry of [`Files`].
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    /// A regular file.
    File {
        /// The file's bytes.
        content: Vec<u8>,
        /// The permission bits.
        mode: u32,
    },
    /// A symbolic link.
    Link {
        /// The path that the link points to.
        target: String,
    },
    /// A directory.
    Dir,
}

impl Entry {
    /// A regular file with mode 644.
    pub fn file(content: impl Into<Vec<u8>>) -> Self {
        Self::File { content: content.into(), mode: 0o644 }
    }
}

/// What to upload to a sandbox.
#[derive(Clone, Copy)]
pub enum UploadSource<'a> {
    /// Files in memory.
    Files(&'a Files),
    /// A tar file that a [`TarSink`] wrote.
    Tar(&'a Path),
}

impl<'a> From<&'a Files> for UploadSource<'a> {
    fn from(files: &'a Files) -> Self {
        Self::Files(files)
    }
}

/// The limit on files that are read into memory together.
const MAX_BYTES: u64 = 256 << 20;
/// What an entry counts for, in addition to its content.
const ENTRY_BYTES: u64 = 512;

/// Adds an entry of `size` bytes to `total`, and fails if that exceeds the limit.
fn add_to_total(total: &mut u64, size: u64) -> Result<()> {
    *total = total.saturating_add(size).saturating_add(ENTRY_BYTES);
    ensure!(*total <= MAX_BYTES, "the files are over {} MB; put them in an image", MAX_BYTES >> 20);
    Ok(())
}
