//! Writing, listing, moving and copying, as the run directory needs them.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// A reader sees the old file or the new one, never a part.
pub fn write_atomic_with<T>(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>,
) -> io::Result<T> {
    let partial = path.with_added_extension("partial");
    let write = || {
        let mut file = BufWriter::new(File::create(&partial)?);
        let filled = fill(&mut file)?;
        file.flush()?;
        fs::rename(&partial, path).map(|()| filled)
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial)))
}

pub(super) fn write_atomic(path: &Path, content: &[u8]) -> io::Result<()> {
    write_atomic_with(path, |file| file.write_all(content))
}

pub(super) fn pretty(value: &impl serde::Serialize) -> io::Result<Vec<u8>> {
    let mut text = serde_json::to_vec_pretty(value)?;
    text.push(b'\n');
    Ok(text)
}

/// None, if there is no such folder.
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
    paths
        .iter()
        .try_for_each(|path| fs::rename(path, dir.join(path.file_name().unwrap_or_default())))
}

pub fn copy_dir(from: &Path, to: &Path, skips: &dyn Fn(&Path) -> bool) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (path, copy) = (entry.path(), to.join(entry.file_name()));
        match entry.file_type()?.is_dir() {
            _ if skips(&path) => {}
            true => copy_dir(&path, &copy, skips)?,
            false => drop(fs::copy(path, copy)?),
        }
    }
    Ok(())
}
