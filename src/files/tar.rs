//! Converts between files in memory and tar archives.

use super::{Entry, Files, MAX_BYTES, add_to_total};
use anyhow::{Context, Result, bail, ensure};
use std::io::{self, Read, Write};
use std::path::{Component, Path};
use tar::{EntryType, Header};

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Builds a tar archive. `modified` is every entry's modification time, in Unix seconds.
pub fn to_tar(files: &Files, modified: u64) -> io::Result<Vec<u8>> {
    write_tar(files, modified, Vec::new())
}

/// Like [`to_tar`], but writes to `out` and returns it.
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
    let plain: Box<dyn Read> = if archive.starts_with(&GZIP_MAGIC) {
        Box::new(flate2::read::GzDecoder::new(archive).take(2 * MAX_BYTES))
    } else {
        Box::new(archive)
    };
    let mut files = Files::new();
    let mut total = 0;
    for entry in tar::Archive::new(plain).entries()? {
        let mut entry = entry.context("the archive is not a tar file")?;
        let path = relative(&entry.path()?)?;
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        add_to_total(&mut total, entry.size())?;
        let found = match entry.header().entry_type() {
            _ if path.is_empty() => continue,
            EntryType::XGlobalHeader => continue,
            EntryType::Directory => Entry::Dir,
            EntryType::Symlink => Entry::Link { target: target.to_string_lossy().into() },
            EntryType::Link => match files.get(&relative(&target)?) {
                Some(original @ Entry::File { content, .. }) => {
                    add_to_total(&mut total, content.len() as u64)?;
                    original.clone()
                }
                _ => bail!("{path} is a hard link to a file that is not in the archive"),
            },
            EntryType::Regular => {
                let mut content = Vec::with_capacity(entry.size() as usize);
                entry.read_to_end(&mut content)?;
                ensure!(content.len() as u64 == entry.size(), "{path} is truncated");
                Entry::File { content, mode: entry.header().mode()? & 0o777 }
            }
            _ => bail!("{path} is not a file, directory or link"),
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
    Ok(names
        .with_context(|| format!("{path:?} is outside the archive's root, or is not UTF-8"))?
        .join("/"))
}
