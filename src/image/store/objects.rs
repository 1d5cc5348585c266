//! File-level deduplication.
//!
//! The regular files of an image's lowest layer are stubs: empty sparse files with the right metadata, which overlayfs
//! redirects to `objects/LAYER/N` in a data-only layer. Objects with the same content are hard
//! links to one inode, found through `hashes/`. Link counts are therefore the reference counts, and
//! removing an entry of `hashes/` can never damage a layer.

use super::layout::{Id, Layout, allow_existing, allow_missing};
use rustix::fs::{AtFlags, XattrFlags, fsetxattr, linkat, renameat};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub type Hash = [u8; 32];

/// The content of a regular file that is not empty.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Object {
    /// The file's name in the layer's directory of objects.
    pub number: u32,
    pub size: u64,
    /// `None` in a layer of plain files.
    pub hash: Option<Hash>,
}

/// Turns an empty file into a stub. The redirect stays under 25 bytes, so that both attributes fit
/// in an ext4 inode and the stub takes no block.
pub fn make_stub(file: &File, layer: Id, number: u32, size: u64) -> io::Result<()> {
    file.set_len(size)?;
    let redirect = format!("/{layer}/{number}");
    fsetxattr(file, c"user.overlay.metacopy", b"", XattrFlags::empty())?;
    Ok(fsetxattr(file, c"user.overlay.redirect", redirect.as_bytes(), XattrFlags::empty())?)
}

/// The `hashes` directory.
pub struct HashIndex {
    path: PathBuf,
    dir: File,
}

impl HashIndex {
    pub fn open(layout: &Layout) -> io::Result<Self> {
        let path = layout.dir.join("hashes");
        Ok(Self { dir: File::open(&path)?, path })
    }

    /// Creates `name` in `dir` as a link to stored content. Returns whether that worked.
    pub fn link(&self, hash: &Hash, dir: &File, name: &str) -> bool {
        linkat(&self.dir, entry_name(hash), dir, name, AtFlags::empty()).is_ok()
    }

    /// Replaces `name` in `dir` with a link to stored content. Returns whether there was any.
    pub fn replace(&self, hash: &Hash, dir: &File, name: &str) -> io::Result<bool> {
        let link = format!("{name}.link");
        let is_stored = self.link(hash, dir, &link);
        if is_stored {
            renameat(dir, &link, dir, name)?;
        }
        Ok(is_stored)
    }

    /// Offers an object that is safely on disk to later layers. If another layer has added the same
    /// content meanwhile, shares that instead, and returns the bytes that this frees.
    pub fn add(&self, hash: &Hash, dir: &File, name: &str) -> io::Result<u64> {
        let entry = entry_name(hash);
        let link = || linkat(dir, name, &self.dir, &entry, AtFlags::empty());
        let mut linked = link();
        if linked == Err(Errno::NOENT) {
            allow_existing(fs::create_dir(self.path.join(&entry[..2])))?;
            linked = link();
        }
        if linked != Err(Errno::EXIST) {
            return Ok(linked.map(|()| 0)?);
        }
        let own = rustix::fs::statat(dir, name, AtFlags::empty())?;
        if own.st_nlink == 1 && self.replace(hash, dir, name)? {
            return Ok(own.st_blocks as u64 * 512);
        }
        Ok(0)
    }

    /// Removes content if no layer links to it, and returns the bytes that this frees.
    pub fn release(&self, hash: &Hash) -> io::Result<u64> {
        Ok(remove_if_unused(&self.path.join(entry_name(hash)))?.freed)
    }

    /// Removes all content that no layer links to, and returns the bytes of the rest.
    pub fn sweep(&self) -> io::Result<u64> {
        let mut bytes = 0;
        for group in fs::read_dir(&self.path)? {
            let group = group?;
            bytes += group.metadata()?.blocks() * 512;
            for entry in fs::read_dir(group.path())? {
                bytes += remove_if_unused(&entry?.path())?.kept;
            }
        }
        Ok(bytes)
    }
}

#[derive(Default)]
struct Bytes {
    freed: u64,
    kept: u64,
}

fn remove_if_unused(path: &Path) -> io::Result<Bytes> {
    let Ok(metadata) = fs::metadata(path) else { return Ok(Bytes::default()) };
    let bytes = metadata.blocks() * 512;
    if metadata.nlink() > 1 {
        return Ok(Bytes { freed: 0, kept: bytes });
    }
    allow_missing(fs::remove_file(path))?;
    Ok(Bytes { freed: bytes, kept: 0 })
}

fn entry_name(hash: &Hash) -> String {
    format!("{:02x}/{}", hash[0], hex::encode(&hash[1..]))
}
