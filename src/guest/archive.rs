//! Turns a folder into pieces, and pieces into a folder.

use super::protocol::{ArchiveChunk, BATCH_BYTES, PathFilter, Reply, Selection};
use super::user::User;
use super::{changes, files, sys};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::vec;

/// Leaves room for the longest root that a folder may be unpacked under.
pub const MAX_PATH_BYTES: usize = 3000;
const BLOCK_BYTES: u64 = 4096;
/// Set-user and set-group bits never travel.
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

    /// Lists the folders, links and ordinary files below `root`.
    ///
    /// They are counted in whole blocks, and against the disk's size too, so that what is packed
    /// also fits when it is unpacked, with no holes or hard links, in a sandbox like this one.
    fn list(root: PathBuf, limit: u64, includes: impl Fn(&Path) -> bool) -> io::Result<Self> {
        let metadata = fs::symlink_metadata(&root)?;
        if !metadata.is_dir() {
            return Err(io::Error::new(ErrorKind::NotFound, "no longer a folder"));
        }
        files::unlock(&root, &metadata, 0o500);
        let disk_bytes = sys::disk_space(&root)?.total;
        let limit = if disk_bytes > 0 { limit.min(disk_bytes) } else { limit };

        let (mut entries, mut locked, mut total) = (Vec::new(), Vec::new(), 0u64);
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
                return Err(too_large(format!("holds a path of over {MAX_PATH_BYTES} bytes")));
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
        // A folder that its owner can't write gets its mode once it is filled, the deepest first.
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

/// Writes pieces over what is there. It replaces links, and never writes through one.
#[derive(Default)]
pub struct Unpacker {
    /// The file being written, how much of it is to come, and the time to give it then.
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
            modified.map_or(Ok(()), |time| file.set_modified(time))?;
            self.open = None;
        }
        Ok(())
    }
}

/// Makes every part of `path` a real folder. `known` is the path that was made last: the parts
/// that the two share are not checked again, which would take cubic time in a deep tree.
fn make_dirs(root: &Path, path: &Path, known: &mut PathBuf, owner: &User) -> io::Result<PathBuf> {
    let shared = path.components().zip(known.components()).take_while(|(a, b)| a == b).count();
    let mut dir = root.to_path_buf();
    for (depth, part) in path.components().enumerate() {
        let Component::Normal(name) = part else {
            return Err(io::Error::other(format!("{} leaves its folder", path.display())));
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

/// Makes the folders above `path` and removes what is at it. `known_dir` was made last.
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
