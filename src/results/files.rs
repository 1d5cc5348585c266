//! Lists, moves and copies the files of a run directory.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Lists a directory. A missing directory has no entries.
pub(super) fn entries_of(dir: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Vec::new())
        }
        entries => entries?.map(|entry| Ok(entry?.path())).collect(),
    }
}

pub(super) fn move_into(dir: &Path, paths: &[PathBuf]) -> io::Result<()> {
    fs::create_dir_all(dir)?;
    for path in paths {
        fs::rename(path, dir.join(path.file_name().unwrap_or_default()))?;
    }
    Ok(())
}

pub fn copy_dir(from: &Path, to: &Path, skips: &dyn Fn(&Path) -> bool) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let path = entry.path();
        if skips(&path) {
            continue;
        }
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_dir(&path, &copy, skips)?;
        } else {
            fs::copy(path, copy)?;
        }
    }
    Ok(())
}
