//! Reads and edits files with their owners and times, for image builds and forks.
//!
//! The runner decides what to copy, and where. These operations only carry that out, inside the
//! sandbox, so that no path or link in an image can reach the host.

use super::protocol::{BATCH_BYTES, FileEdit, FileStatus, Reply, TreeRequest};
use super::{files, sys};
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

/// Keeps a reply below the frame limit, even if every entry is a long link.
const ENTRIES_PER_REPLY: usize = 8192;

pub fn handle(request: TreeRequest) -> io::Result<Reply> {
    match request {
        TreeRequest::Status { path } => {
            let status = status(&path, &fs::symlink_metadata(&path)?)?;
            Ok(Reply::Statuses { statuses: vec![status] })
        }
        TreeRequest::List { dir, skip } => Ok(Reply::Statuses { statuses: list(&dir, skip)? }),
        TreeRequest::ReadAt { path, offset } => {
            let mut file = files::open_regular(&path, File::options().read(true))?;
            file.seek(SeekFrom::Start(offset))?;
            let mut data = Vec::new();
            file.take(BATCH_BYTES as u64).read_to_end(&mut data)?;
            Ok(Reply::File { data })
        }
        TreeRequest::Edit { edits } => {
            for (path, edit) in edits {
                let with_path =
                    |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
                apply(&path, edit).map_err(with_path)?;
            }
            Ok(Reply::Done)
        }
    }
}

fn status(path: &Path, metadata: &Metadata) -> io::Result<FileStatus> {
    let has_other_names = metadata.is_file() && metadata.nlink() > 1;
    Ok(FileStatus {
        name: path.file_name().unwrap_or_default().into(),
        mode: metadata.mode(),
        owner: (metadata.uid(), metadata.gid()),
        modified: metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default(),
        size: metadata.len(),
        link_target: if metadata.is_symlink() { fs::read_link(path)? } else { "".into() },
        inode: has_other_names.then(|| (metadata.dev(), metadata.ino())),
    })
}

fn list(dir: &Path, skip: u64) -> io::Result<Vec<FileStatus>> {
    // What is mounted in the sandbox, such as `/proc`, is no part of the image.
    if fs::metadata(dir)?.dev() != fs::metadata("/")?.dev() {
        return Ok(Vec::new());
    }
    let mut statuses = Vec::new();
    for entry in fs::read_dir(dir)?.skip(skip as usize).take(ENTRIES_PER_REPLY) {
        let entry = entry?;
        statuses.push(status(&entry.path(), &entry.metadata()?)?);
    }
    Ok(statuses)
}

fn apply(path: &Path, edit: FileEdit) -> io::Result<()> {
    match edit {
        FileEdit::MakeDir { replaces } => make_dir(path, replaces),
        FileEdit::MakeParents => fs::create_dir_all(path.parent().unwrap_or(path)),
        FileEdit::CreateFile { bytes } => {
            unlink(path)?;
            File::create_new(path)?.write_all(&bytes)
        }
        FileEdit::Append { bytes } => {
            files::open_regular(path, File::options().append(true))?.write_all(&bytes)
        }
        FileEdit::Symlink { target } => {
            unlink(path)?;
            symlink(target, path)
        }
        FileEdit::HardLink { original } => {
            unlink(path)?;
            fs::hard_link(original, path)
        }
        FileEdit::SetMetadata { owner, mode, modified } => {
            set_metadata(path, owner, mode, modified)
        }
        FileEdit::Remove => files::remove_tree(path),
        FileEdit::MakeEmpty => files::make_empty(path),
        FileEdit::MakePipe { mode } => {
            sys::make_pipe(path)?;
            files::set_mode(path, mode)
        }
    }
}

/// Removes a file or a link, if there is one. Fails for a directory.
fn unlink(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

fn make_dir(path: &Path, replaces: bool) -> io::Result<()> {
    if replaces && !fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        unlink(path)?;
    }
    if path.is_dir() { Ok(()) } else { fs::create_dir(path) }
}

fn set_metadata(path: &Path, owner: (u32, u32), mode: u32, modified: Duration) -> io::Result<()> {
    // The owner comes first, because changing it clears the setuid and setgid bits.
    lchown(path, Some(owner.0), Some(owner.1))?;
    let metadata = fs::symlink_metadata(path)?;
    if metadata.is_file() || metadata.is_dir() {
        File::open(path)?.set_modified(UNIX_EPOCH + modified)?;
        files::set_mode(path, mode)?;
    }
    Ok(())
}
