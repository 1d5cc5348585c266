//! Operations on files and directory trees, which an adversarial agent may have prepared.

use super::protocol::Reply;
use super::sys;
use std::fs::{self, File, Metadata, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Leaves room for the longest root that a directory may be unpacked under.
pub const MAX_PATH_BYTES: usize = 3000;
const MAX_LISTED: usize = 10_000;
/// Before a tree is removed, it is flattened to this depth and this relative path length.
const MAX_REMOVAL_DEPTH: usize = 32;
const MAX_REMOVAL_BYTES: usize = 700;

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// Visits everything below `root`, each directory before its entries, without following links.
/// `visit` returns whether to enter a directory. Entries that disappear meanwhile are skipped.
pub fn walk(
    root: &Path,
    mut visit: impl FnMut(&Path, &Metadata) -> io::Result<bool>,
) -> io::Result<()> {
    let mut dirs = vec![root.to_path_buf()];
    while let Some(dir) = dirs.pop() {
        let entries = match fs::read_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            let metadata = match entry.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                metadata => metadata?,
            };
            let path = entry.path();
            if visit(&path, &metadata)? && metadata.is_dir() {
                dirs.push(path);
            }
        }
    }
    Ok(())
}

/// Adds the `needed` permission bits, which the owner may have removed.
pub fn unlock(path: &Path, metadata: &Metadata, needed: u32) {
    if metadata.mode() & needed != needed && sys::geteuid() != 0 {
        let _ = set_mode(path, metadata.mode() | needed);
    }
}

/// Removes whatever is at `path`, if anything.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let metadata = match fs::symlink_metadata(path) {
        Err(error) if is_missing(&error) => return Ok(()),
        metadata => metadata?,
    };
    if !metadata.is_dir() {
        return fs::remove_file(path);
    }
    flatten(path, &metadata)?;
    fs::remove_dir_all(path)
}

/// Unlocks every directory of a tree, and moves the deep ones to its top. `remove_dir_all` takes a
/// stack frame and a descriptor for each level, so a deep enough tree would crash the guest. Fails
/// if such a tree can't be moved.
fn flatten(top: &Path, metadata: &Metadata) -> io::Result<()> {
    unlock(top, metadata, 0o700);
    let max_bytes = top.as_os_str().len() + MAX_REMOVAL_BYTES;
    let mut free_names = (0u64..)
        .map(|number| top.join(format!(".removed-{number}")))
        .filter(|path| fs::symlink_metadata(path).is_err());
    let mut dirs = vec![(top.to_path_buf(), 0)];
    let mut has_fixed_dirs = false;
    while let Some((dir, depth)) = dirs.pop() {
        // Collect first, because moving a directory changes the top's entries.
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        let children: Vec<_> =
            entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).collect();
        for child in children {
            let mut next = (child.path(), depth + 1);
            if let Ok(metadata) = child.metadata() {
                unlock(&next.0, &metadata, 0o700);
            }
            if depth >= MAX_REMOVAL_DEPTH || next.0.as_os_str().len() > max_bytes {
                let moved = free_names.next().unwrap_or_default();
                // An overlay can't move the directories of an image, or those from before a fork.
                match fs::rename(&next.0, &moved) {
                    Ok(()) => next = (moved, 1),
                    Err(error) if has_fixed_dirs && error.kind() == ErrorKind::InvalidFilename => {
                        return Err(error);
                    }
                    Err(error) => has_fixed_dirs |= error.kind() == ErrorKind::CrossesDevices,
                }
            }
            dirs.push(next);
        }
    }
    Ok(())
}

/// Whether the error means that the path does not exist, for example because of a link loop.
pub fn is_missing(error: &io::Error) -> bool {
    // `ErrorKind::FilesystemLoop` is not stable.
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(sys::ELOOP)
}

/// Like `create_dir_all`, but removes any other kind of file that is in the way.
pub fn make_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() || path.as_os_str().is_empty() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        make_dir(parent)?;
    }
    remove_tree(path)?;
    fs::create_dir(path)
}

/// Makes `path` a real, empty directory. An existing one is kept, as it may be a mount point.
pub fn make_empty(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => {
            unlock(path, &metadata, 0o700);
            fs::read_dir(path)?.try_for_each(|entry| remove_tree(&entry?.path()))
        }
        _ => {
            remove_tree(path)?;
            make_dir(path)
        }
    }
}

/// Opens a file only if it is a regular file outside `/proc`. That exposes the guest's own stream
/// and memory, and a pipe or a device could block the guest.
pub fn open_regular(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.custom_flags(sys::O_NONBLOCK | sys::O_NOCTTY).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.dev() == fs::metadata("/proc/self")?.dev() {
        return Err(io::Error::other("not an ordinary file"));
    }
    Ok(file)
}

pub fn read(path: &Path, limit: u64) -> io::Result<Reply> {
    if path.is_dir() {
        return Ok(Reply::Dir { entries: list(path) });
    }
    let mut data = Vec::new();
    open_regular(path, File::options().read(true))?.take(limit + 1).read_to_end(&mut data)?;
    if data.len() as u64 > limit {
        let message = format!("larger than {limit} bytes");
        return Err(io::Error::new(ErrorKind::FileTooLarge, message));
    }
    Ok(Reply::File { data })
}

fn list(dir: &Path) -> Vec<PathBuf> {
    let visible = |dir: &Path| {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        entries.filter(|entry| !entry.file_name().as_bytes().starts_with(b"."))
    };
    let with_children = visible(dir).flat_map(|entry| {
        let is_dir = entry.file_type().is_ok_and(|kind| kind.is_dir());
        let children = is_dir.then(|| visible(&entry.path())).into_iter().flatten();
        [entry.path()].into_iter().chain(children.map(|child| child.path()))
    });
    let mut entries: Vec<_> = with_children.take(MAX_LISTED).collect();
    entries.sort();
    entries
}

pub fn write(path: &Path, data: &[u8], must_be_new: bool) -> io::Result<()> {
    let mut options = File::options();
    let mut file = open_regular(path, options.write(true).create(true).create_new(must_be_new))?;
    file.write_all(data)?;
    file.set_len(data.len() as u64)
}
