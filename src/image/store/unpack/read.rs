//! Parses the tar archive of a layer, within limits.

use super::entry::{Attributes, Entry, Kind, normalize};
use super::pax::{self, HeaderRecorder};
use super::sparse::PaxSparse;
use crate::base::text;
use crate::image::store::objects::Object;
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::cell::RefCell;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use tar::EntryType;

/// The limit on a layer's archive, and on the total size of its files.
pub const MAX_LAYER_BYTES: u64 = 100 << 30;
/// The limit on the entries of all layers of an image, which are kept in memory.
pub const MAX_ENTRIES: usize = 3_000_000;
pub const MAX_PATH_BYTES: usize = 4000;
/// The limit on the paths and extended attributes of all entries.
const MAX_METADATA_BYTES: usize = 512 << 20;

/// Stores a file's content, given its size and whether it is sparse.
pub type AddContent<'a> = dyn FnMut(&mut dyn Read, u64, bool) -> Result<Object> + 'a;

/// What has been read of one image's layers, by all threads.
#[derive(Default)]
pub struct Totals {
    entries: AtomicUsize,
    metadata_bytes: AtomicUsize,
}

impl Totals {
    fn add(&self, entry: &Entry) -> Result<()> {
        let entries = self.entries.fetch_add(1, Ordering::Relaxed);
        ensure!(entries < MAX_ENTRIES, "the image has more than {MAX_ENTRIES} entries");
        let bytes = self.metadata_bytes.fetch_add(size_of_metadata(entry), Ordering::Relaxed);
        ensure!(
            bytes < MAX_METADATA_BYTES,
            "the image has more than {} MB of paths and attributes",
            MAX_METADATA_BYTES >> 20
        );
        Ok(())
    }
}

pub fn read_entries(
    tar: &mut dyn Read,
    totals: &Totals,
    add_content: &mut AddContent,
) -> Result<Vec<Entry>> {
    let headers = RefCell::new(Some(Vec::new()));
    let mut archive = tar::Archive::new(HeaderRecorder { inner: tar, headers: &headers });
    let mut reader = EntryReader { add_content, file_bytes: 0 };
    let mut entries = Vec::new();
    for member in archive.entries()? {
        // The library's messages quote bytes of the archive.
        let mut member = member.map_err(|error| {
            anyhow!("the tar archive is invalid: {}", quote(&error.to_string()))
        })?;
        let recorded = headers.take().unwrap_or_default();
        if !member.header().entry_type().is_pax_global_extensions() {
            let entry = reader.read(&mut member, &recorded).with_context(|| {
                format!("entry `{}`", quote(&String::from_utf8_lossy(&member.path_bytes())))
            })?;
            totals.add(&entry)?;
            entries.push(entry);
        }
        io::copy(&mut member, &mut io::sink())?;
        headers.replace(Some(Vec::new()));
    }
    Ok(entries)
}

fn quote(untrusted: &str) -> String {
    text::one_line(&text::excerpt(untrusted, 200))
}

fn size_of_metadata(entry: &Entry) -> usize {
    let target = match &entry.kind {
        Kind::Symlink(target) | Kind::HardLink(target) => target.len(),
        _ => 0,
    };
    let xattrs = entry.attributes.xattrs.iter().map(|(name, value)| name.len() + value.len() + 64);
    entry.path.len() + target + xattrs.sum::<usize>()
}

struct EntryReader<'a, 'b> {
    add_content: &'a mut AddContent<'b>,
    file_bytes: u64,
}

impl EntryReader<'_, '_> {
    fn read(&mut self, member: &mut tar::Entry<impl Read>, headers: &[u8]) -> Result<Entry> {
        let mut attributes = header_attributes(member.header())?;
        let mut name = member.path_bytes().into_owned();
        let mut target = member.link_name_bytes().unwrap_or_default().into_owned();
        let mut sparse = PaxSparse::default();
        for (key, value) in pax::records(headers)? {
            match key {
                b"path" => name = value.into(),
                b"linkpath" => target = value.into(),
                b"uid" => attributes.uid = pax::parse(value).context("the uid is invalid")?,
                b"gid" => attributes.gid = pax::parse(value).context("the gid is invalid")?,
                b"mtime" => {
                    attributes.modified = pax::parse_time(value).context("the mtime is invalid")?;
                }
                _ => {}
            }
            if let Some(key) = key.strip_prefix(b"GNU.sparse.") {
                sparse.set(key, value)?;
            } else if let Some(name) = key.strip_prefix(b"SCHILY.xattr.").filter(|it| is_kept(it)) {
                attributes.xattrs.push((name.into(), value.into()));
            }
        }

        let name = checked_path(sparse.name.take().unwrap_or(name))?;
        let kind = match member.header().entry_type() {
            EntryType::Directory => Kind::Directory,
            EntryType::Regular if name.as_encoded_bytes().ends_with(b"/") => Kind::Directory,
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                Kind::File(self.read_content(member, sparse)?)
            }
            EntryType::Symlink => Kind::Symlink(checked_path(target)?),
            EntryType::Link => Kind::HardLink(normalize(Path::new(&checked_path(target)?))?.into()),
            EntryType::Fifo => Kind::Fifo,
            EntryType::Char | EntryType::Block => Kind::Device,
            other => bail!("the entry type {:?} is not supported", char::from(other.as_byte())),
        };
        Ok(Entry { path: normalize(Path::new(&name))?.into(), kind, attributes })
    }

    fn read_content(
        &mut self,
        member: &mut tar::Entry<impl Read>,
        sparse: PaxSparse,
    ) -> Result<Option<Object>> {
        let size = sparse.real_size.unwrap_or(member.size());
        self.file_bytes = self.file_bytes.saturating_add(size);
        ensure!(
            self.file_bytes <= MAX_LAYER_BYTES,
            "the layer is larger than {} GB",
            MAX_LAYER_BYTES >> 30
        );
        if size == 0 {
            return Ok(None);
        }
        if sparse.real_size.is_some() {
            return (self.add_content)(&mut sparse.expand(member)?, size, true).map(Some);
        }
        let is_sparse = member.header().entry_type().is_gnu_sparse();
        (self.add_content)(member, size, is_sparse).map(Some)
    }
}

fn header_attributes(header: &tar::Header) -> Result<Attributes> {
    // Some writers leave numeric fields blank.
    let fields = header.as_old();
    let number = |field: &[u8], parsed: io::Result<u64>, what: &str| match parsed {
        Err(_) if field.iter().all(|byte| b"\0 ".contains(byte)) => Ok(0),
        parsed => parsed.ok().with_context(|| format!("the {what} is invalid")),
    };
    let id = |id: u64| u32::try_from(id).ok().with_context(|| format!("the id {id} is too large"));
    Ok(Attributes {
        mode: number(&fields.mode, header.mode().map(u64::from), "mode")? as u32 & 0o7777,
        uid: id(number(&fields.uid, header.uid(), "uid")?)?,
        gid: id(number(&fields.gid, header.gid(), "gid")?)?,
        modified: (number(&fields.mtime, header.mtime(), "mtime")? as i64, 0),
        xattrs: Vec::new(),
    })
}

fn checked_path(bytes: Vec<u8>) -> Result<OsString> {
    ensure!(bytes.len() <= MAX_PATH_BYTES, "a path is longer than {MAX_PATH_BYTES} bytes");
    ensure!(!bytes.is_empty() && !bytes.contains(&0), "a path is empty, or contains a null byte");
    Ok(OsString::from_vec(bytes))
}

/// Overlayfs's own attributes would let a layer name any stored file. Other namespaces can't be
/// set in a user namespace, or hold ids that are not mapped.
fn is_kept(xattr: &[u8]) -> bool {
    let is_users = xattr.starts_with(b"user.") && !xattr.starts_with(b"user.overlay.");
    (is_users || xattr == b"security.capability") && !xattr.contains(&0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entries_of_all_layers_count_toward_the_limit() {
        let mut tar = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        tar.append_data(&mut header, "empty", io::empty()).unwrap();
        let totals = Totals { entries: (MAX_ENTRIES - 1).into(), ..Totals::default() };
        let read = || read_entries(&mut &tar.get_ref()[..], &totals, &mut |_, _, _| unreachable!());
        assert_eq!(read().unwrap().len(), 1);
        assert_eq!(read().unwrap_err().to_string(), "the image has more than 3000000 entries");
    }
}
