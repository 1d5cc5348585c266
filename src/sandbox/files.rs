//! A folder in memory, read from the host or from a tar file, and written as one.

use anyhow::{Context, Result, bail, ensure};
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};
use tar::{EntryType, Header};

/// A folder's contents in memory, by relative path.
pub type Files = BTreeMap<String, Entry>;

#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    File { content: Vec<u8>, mode: u32 },
    Link { target: String },
    Dir,
}

impl Entry {
    pub fn file(content: impl Into<Vec<u8>>) -> Self {
        Self::File { content: content.into(), mode: 0o644 }
    }
}

const MAX_BYTES: u64 = 256 << 20;
/// What an entry counts for beside its content.
const ENTRY_BYTES: u64 = 512;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Reads the host's folders, up to a limit for all of them together.
#[derive(Default)]
pub struct DirReader {
    bytes: u64,
}

fn count(total: &mut u64, size: u64) -> Result<()> {
    *total = total.saturating_add(size).saturating_add(ENTRY_BYTES);
    ensure!(*total <= MAX_BYTES, "the files are over {} MB; put them in an image", MAX_BYTES >> 20);
    Ok(())
}

impl DirReader {
    /// All that `walk` finds below `dir`. A link stays a link.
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

    pub fn entry(&mut self, path: &Path) -> Result<Entry> {
        let metadata = fs::symlink_metadata(path)?;
        count(&mut self.bytes, if metadata.is_file() { metadata.len() } else { 0 })?;
        Ok(match metadata.file_type() {
            kind if kind.is_dir() => Entry::Dir,
            kind if kind.is_symlink() => {
                Entry::Link { target: fs::read_link(path)?.to_string_lossy().into() }
            }
            kind if kind.is_file() => {
                // A checkout's umask must not change a task, so only the owner's bits count.
                let is_program = metadata.permissions().mode() & 0o100 != 0;
                Entry::File {
                    content: fs::read(path)?,
                    mode: if is_program { 0o755 } else { 0o644 },
                }
            }
            _ => bail!("it is not a file, folder or link"),
        })
    }
}

/// `modified` is in Unix seconds.
pub fn to_tar(files: &Files, modified: u64) -> io::Result<Vec<u8>> {
    write_tar(files, modified, Vec::new())
}

pub fn write_tar<'a, W: Write>(
    files: impl IntoIterator<Item = (&'a String, &'a Entry)>,
    modified: u64,
    out: W,
) -> io::Result<W> {
    let mut tar = tar::Builder::new(out);
    for (path, entry) in files {
        let (kind, mode, content) = match entry {
            Entry::File { content, mode } => (EntryType::Regular, *mode, content.as_slice()),
            Entry::Link { .. } => (EntryType::Symlink, 0o777, &[][..]),
            Entry::Dir => (EntryType::Directory, 0o755, &[][..]),
        };
        let mut header = header(kind, mode, content.len() as u64);
        header.set_mtime(modified);
        match entry {
            Entry::Link { target } => tar.append_link(&mut header, path, target)?,
            _ => tar.append_data(&mut header, path, content)?,
        }
    }
    tar.into_inner()
}

pub(super) fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

/// Reads a tar file, which may be compressed with gzip.
pub fn from_tar(archive: &[u8]) -> Result<Files> {
    let plain: Box<dyn Read> = match archive.starts_with(&GZIP_MAGIC) {
        true => Box::new(flate2::read::GzDecoder::new(archive).take(2 * MAX_BYTES)),
        false => Box::new(archive),
    };
    let (mut files, mut total) = (Files::new(), 0);
    for entry in tar::Archive::new(plain).entries()? {
        let mut entry = entry.context("it is not a tar file")?;
        let path = relative(&entry.path()?)?;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        count(&mut total, entry.size())?;
        let found = match entry.header().entry_type() {
            _ if path.is_empty() => continue,
            EntryType::XGlobalHeader => continue,
            EntryType::Directory => Entry::Dir,
            EntryType::Symlink => Entry::Link { target: target.to_string_lossy().into() },
            EntryType::Link => match files.get(&relative(&target)?) {
                Some(original @ Entry::File { content, .. }) => {
                    count(&mut total, content.len() as u64)?;
                    original.clone()
                }
                _ => bail!("{path} is a hard link to no file of the archive"),
            },
            EntryType::Regular => {
                let mut content = Vec::with_capacity(entry.size() as usize);
                entry.read_to_end(&mut content)?;
                ensure!(content.len() as u64 == entry.size(), "{path} is cut short");
                Entry::File { content, mode: entry.header().mode()? & 0o777 }
            }
            _ => bail!("{path} is not a file, folder or link"),
        };
        files.insert(path, found);
    }
    Ok(files)
}

fn relative(path: &Path) -> Result<String> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    let name = |part: Component| match part {
        Component::Normal(name) => name.to_str().map(String::from),
        _ => None,
    };
    let names: Option<Vec<_>> = parts.map(name).collect();
    Ok(names.with_context(|| format!("{path:?} leaves its folder, or is not UTF-8"))?.join("/"))
}
