//! Atomic file writes.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

/// Writes a file through a temporary one, so that a reader never sees partial content.
pub fn write_atomic_with<T>(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<T>,
) -> io::Result<T> {
    let partial = path.with_added_extension("partial");
    let write_and_rename = || {
        let mut file = BufWriter::new(File::create(&partial)?);
        let output = write(&mut file)?;
        file.flush()?;
        fs::rename(&partial, path)?;
        Ok(output)
    };
    let result = write_and_rename();
    if result.is_err() {
        let _ = fs::remove_file(&partial);
    }
    result
}

pub fn write_atomic(path: &Path, content: &[u8]) -> io::Result<()> {
    write_atomic_with(path, |file| file.write_all(content))
}

/// Atomically writes `value` as indented JSON with a final newline.
pub fn write_json(path: &Path, value: &impl serde::Serialize) -> io::Result<()> {
    let mut text = serde_json::to_vec_pretty(value)?;
    text.push(b'\n');
    write_atomic(path, &text)
}
