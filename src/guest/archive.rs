//! Converts a directory to archive chunks, and back.

use super::files::MAX_PATH_BYTES;
use super::protocol::{ArchiveChunk, BATCH_BYTES, PathFilter, Reply, Selection};
use super::user::User;
use super::{changes, files, sys};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::vec;

const BLOCK_BYTES: u64 = 4096;
/// The setuid and setgid bits are never transferred.
const MODE_BITS: u32 = 0o1777;
const OWNER_BITS: u32 = 0o700;

fn too_large(message: String) -> io::Error {
    io::Error::new(ErrorKind::FileTooLarge, message)
}

pub struct Packer {
    root: PathBuf,
    entries: vec::IntoIter<ArchiveChunk>,
    /// The file being sent, and how much of it is left.
    open: Option<(File, u64)>,
}

impl Packer {
    pub fn new(selection: Selection) -> io::Result<Self> {
        let Selection { root, filter, limit } = selection;
        match filter {
            PathFilter::All => Self::list(root, limit, |_| true),
            // Links are followed on the way to the entry, but not below it.
            PathFilter::Entry { name } => {
                Self::list(root.canonicalize()?, limit, |path| path.starts_with(&name))
            }
            PathFilter::Listed { listing } => {
                let wanted = changes::with_parents(&listing);
                Self::list(root, limit, |path| wanted.contains(path))
            }
        }
    }

    /// Lists the directories, links and regular files below `root`.
    ///
    /// Sizes are counted in whole blocks, and also limited to the disk's size, so that the archive
    /// fits in a similar sandbox when it is unpacked without holes or hard links.
    fn list(root: PathBuf, limit: u64, includes: impl Fn(&Path) -> bool) -> io::Result<Self> {
        let metadata = fs::symlink_metadata(&root)?;
        if !metadata.is_dir() {
            return Err(io::Error::new(ErrorKind::NotFound, "no longer a directory"));
        }
        files::unlock(&root, &metadata, 0o500);
        let disk_bytes = sys::disk_space(&root)?.total;
        let limit = if disk_bytes > 0 { limit.min(disk_bytes) } else { limit };

        let mut entries = Vec::new();
        let mut locked = Vec::new();
        let mut total = 0u64;
        files::walk(&root, |absolute, metadata| {
            let path = absolute.strip_prefix(&root).unwrap_or(absolute).to_path_buf();
            if !includes(&path) {
                return Ok(false);
            }
            let size = if metadata.is_file() { metadata.len() } else { 0 };
            total = total.saturating_add(size.max(1).next_multiple_of(BLOCK_BYTES));
            if total > limit {
                return Err(too_large(format!("larger than {} MB", limit >> 20)));
            }
            if path.as_os_str().len() > MAX_PATH_BYTES {
                return Err(too_large(format!("a path is longer than {MAX_PATH_BYTES} bytes")));
            }
            let mode = metadata.mode() & MODE_BITS;
            files::unlock(absolute, metadata, if metadata.is_dir() { 0o500 } else { 0o400 });
            if metadata.is_dir() {
                if mode & OWNER_BITS != OWNER_BITS {
                    locked.push(ArchiveChunk::Dir { path: path.clone(), mode });
                }
                entries.push(ArchiveChunk::Dir { path, mode: mode | OWNER_BITS });
            } else if metadata.is_symlink() {
                let target = fs::read_link(absolute)?;
                entries.push(ArchiveChunk::Link { path, target });
            } else if metadata.is_file() {
                let modified = Some(metadata.mtime());
                entries.push(ArchiveChunk::File { path, mode, size, modified });
            }
            Ok(true)
        })?;
        // Directories that the owner can't write get their modes once filled, deepest first.
        entries.extend(locked.into_iter().rev());
        Ok(Self { root, entries: entries.into_iter(), open: None })
    }

    fn next_chunk(&mut self) -> io::Result<Option<ArchiveChunk>> {
        if let Some((file, left @ 1..)) = &mut self.open {
            let mut bytes = vec![0; (*left).min(BATCH_BYTES as u64) as usize];
            file.read_exact(&mut bytes)?;
            *left -= bytes.len() as u64;
            return Ok(Some(ArchiveChunk::Data { bytes }));
        }
        let chunk = self.entries.next();
        self.open = match &chunk {
            Some(ArchiveChunk::File { path, size, .. }) => Some((
                files::open_regular(&self.root.join(path), File::options().read(true))?,
                *size,
            )),
            _ => None,
        };
        Ok(chunk)
    }

    pub fn next_batch(&mut self) -> io::Result<Reply> {
        let mut chunks = Vec::new();
        let mut batch_bytes = 0;
        while batch_bytes < BATCH_BYTES {
            let Some(chunk) = self.next_chunk()? else {
                return Ok(Reply::Batch { chunks, last: true });
            };
            batch_bytes += chunk.estimated_bytes();
            chunks.push(chunk);
        }
        Ok(Reply::Batch { chunks, last: false })
    }
}

/// Writes chunks over existing files. It replaces links, and never writes through one.
#[derive(Default)]
pub struct Unpacker {
    /// The file being written, its remaining bytes, and the modification time to set at the end.
    open: Option<(File, u64, Option<SystemTime>)>,
}

impl Unpacker {
    pub fn write(&mut self, root: &Path, chunks: &[ArchiveChunk], owner: &User) -> io::Result<()> {
        let mut known_dir = PathBuf::new();
        for chunk in chunks {
            match chunk {
                ArchiveChunk::Dir { path, mode } => {
                    let dir = make_dirs(root, path, &mut known_dir, owner)?;
                    files::set_mode(&dir, mode & MODE_BITS)?;
                }
                ArchiveChunk::Link { path, target } => {
                    let path = prepare_path(root, path, &mut known_dir, owner)?;
                    symlink(target, &path)?;
                    owner.chown(&path)?;
                }
                ArchiveChunk::File { path, mode, size, modified } => {
                    let path = prepare_path(root, path, &mut known_dir, owner)?;
                    let file = File::create_new(&path)?;
                    owner.chown(&path)?;
                    files::set_mode(&path, mode & MODE_BITS)?;
                    let time =
                        |seconds: i64| UNIX_EPOCH + Duration::from_secs(seconds.max(0) as u64);
                    self.open = Some((file, *size, modified.map(time)));
                    self.append(&[])?;
                }
                ArchiveChunk::Data { bytes } => self.append(bytes)?,
            }
        }
        Ok(())
    }

    /// Whether the last file still needs data from a later batch.
    pub fn is_inside_file(&self) -> bool {
        self.open.is_some()
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (file, left, modified) = self.open.as_mut().ok_or(ErrorKind::InvalidInput)?;
        *left = left.checked_sub(bytes.len() as u64).ok_or(ErrorKind::InvalidInput)?;
        file.write_all(bytes)?;
        if *left == 0 {
            if let Some(time) = *modified {
                file.set_modified(time)?;
            }
            self.open = None;
        }
        Ok(())
    }
}

/// Makes every component of `path` a real directory. Components shared with `known`, the previous
/// path, are not checked again, because that would take cubic time in a deep tree.
fn make_dirs(root: &Path, path: &Path, known: &mut PathBuf, owner: &User) -> io::Result<PathBuf> {
    let shared = path.components().zip(known.components()).take_while(|(a, b)| a == b).count();
    let mut dir = root.to_path_buf();
    for (depth, part) in path.components().enumerate() {
        let Component::Normal(name) = part else {
            return Err(io::Error::other(format!("{} is outside the destination", path.display())));
        };
        dir.push(name);
        if depth >= shared && !fs::symlink_metadata(&dir).is_ok_and(|it| it.is_dir()) {
            files::remove_tree(&dir)?;
            fs::create_dir(&dir)?;
            owner.chown(&dir)?;
        }
    }
    path.clone_into(known);
    Ok(dir)
}

/// Creates the parents of `path`, and removes whatever is at `path`. See `make_dirs`.
fn prepare_path(
    root: &Path,
    path: &Path,
    known_dir: &mut PathBuf,
    owner: &User,
) -> io::Result<PathBuf> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let target = make_dirs(root, parent, known_dir, owner)?.join(name);
    files::remove_tree(&target)?;
    Ok(target)
}
