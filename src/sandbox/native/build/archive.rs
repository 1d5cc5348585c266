//! Unpacks a tar archive for `ADD`.

use super::writer::Writer;
use crate::files::decompress;
use crate::guest::protocol::{BATCH_BYTES, FileEdit};
use anyhow::{Context, Result, bail};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;
use tar::EntryType;
use tokio::sync::mpsc;

/// The tar reader holds an entry's long names and extended headers in memory.
const MAX_HEADER_BYTES: u64 = 16 << 20;

type Input = Box<dyn Read + Send>;

pub fn is_archive(file: Input) -> bool {
    let Ok(plain) = decompress(file) else { return false };
    let mut archive = tar::Archive::new(plain.take(MAX_HEADER_BYTES));
    archive.entries().is_ok_and(|mut entries| entries.next().is_some_and(|first| first.is_ok()))
}

/// Unpacks into the existing directory `dir`. Entries keep their owners, unless `owner` is given.
pub async fn unpack(
    file: Input,
    dir: &Path,
    owner: Option<(u32, u32)>,
    writer: &mut Writer<'_>,
) -> Result<()> {
    let (edits, mut receiver) = mpsc::channel(16);
    let reader = Reader { dir: dir.into(), owner, edits };
    let reading = tokio::task::spawn_blocking(move || reader.read(file));
    while let Some((path, edit)) = receiver.recv().await {
        writer.push(&path, edit).await?;
    }
    reading.await?.context("can't unpack the archive")
}

/// Fails once `remaining` bytes have been read.
struct Limited<'a> {
    input: Input,
    remaining: &'a std::cell::Cell<u64>,
}

impl Read for Limited<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        let remaining = self.remaining.get().checked_sub(count as u64);
        self.remaining.set(remaining.ok_or_else(|| io::Error::other("a header is too long"))?);
        Ok(count)
    }
}

struct Reader {
    dir: PathBuf,
    owner: Option<(u32, u32)>,
    edits: mpsc::Sender<(PathBuf, FileEdit)>,
}

impl Reader {
    fn send(&self, path: &Path, edit: FileEdit) -> Result<()> {
        self.edits.blocking_send((path.into(), edit)).context("the build was cancelled")
    }

    fn read(&self, file: Input) -> Result<()> {
        let remaining = MAX_HEADER_BYTES.into();
        let input = Limited { input: decompress(file)?, remaining: &remaining };
        let mut dirs = Vec::new();
        for entry in tar::Archive::new(input).entries()? {
            let mut entry = entry?;
            remaining.set(entry.size().saturating_add(MAX_HEADER_BYTES));
            let path = below(&self.dir, &entry.path()?)?;
            if path == self.dir || !self.create(&path, &mut entry)? {
                continue;
            }
            let header = entry.header();
            // Some writers leave these fields blank.
            let id = |field: io::Result<u64>| u32::try_from(field.unwrap_or(0));
            let metadata = FileEdit::SetMetadata {
                owner: self.owner.unwrap_or((id(header.uid())?, id(header.gid())?)),
                mode: header.mode()? & 0o7777,
                modified: Duration::from_secs(header.mtime().unwrap_or(0)),
            };
            // Adding an entry would change a directory's time.
            if header.entry_type().is_dir() {
                dirs.push((path, metadata));
            } else {
                self.send(&path, metadata)?;
            }
            remaining.set(MAX_HEADER_BYTES);
        }
        dirs.into_iter().try_for_each(|(path, metadata)| self.send(&path, metadata))
    }

    /// Returns false for an entry that is left out, such as a device.
    fn create(&self, path: &Path, entry: &mut tar::Entry<impl Read>) -> Result<bool> {
        let link = entry.link_name()?.unwrap_or_default().into_owned();
        let edit = match entry.header().entry_type() {
            EntryType::Directory => FileEdit::MakeDir { replaces: true },
            EntryType::Symlink => FileEdit::Symlink { target: link },
            EntryType::Link => FileEdit::HardLink { original: below(&self.dir, &link)? },
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                FileEdit::CreateFile { bytes: Vec::new() }
            }
            _ => return Ok(false),
        };
        let is_file = matches!(edit, FileEdit::CreateFile { .. });
        self.send(path, FileEdit::MakeParents)?;
        if !matches!(edit, FileEdit::MakeDir { .. }) {
            self.send(path, FileEdit::Remove)?;
        }
        self.send(path, edit)?;

        let mut remaining = if is_file { entry.size() } else { 0 };
        while remaining > 0 {
            let mut bytes = vec![0; remaining.min(BATCH_BYTES as u64) as usize];
            entry.read_exact(&mut bytes).with_context(|| format!("{path:?}"))?;
            remaining -= bytes.len() as u64;
            self.send(path, FileEdit::Append { bytes })?;
        }
        Ok(true)
    }
}

/// The path of an entry in `dir`. A leading `/` is ignored.
fn below(dir: &Path, name: &Path) -> Result<PathBuf> {
    let mut relative = PathBuf::new();
    for part in name.components() {
        match part {
            Component::Normal(name) => relative.push(name),
            Component::ParentDir if !relative.pop() => {
                bail!("{name:?} is outside the archive's root")
            }
            _ => {}
        }
    }
    Ok(dir.iter().chain(&relative).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn an_entry_stays_in_the_destination(name in r"((a|\.|\.\.|)/){0,5}(a|\.\.)") {
            match below("/to".as_ref(), name.as_ref()) {
                Ok(path) => {
                    prop_assert!(path.starts_with("/to"));
                    prop_assert_eq!(path, crate::image::plan::absolute("/to", format!("./{name}")));
                }
                Err(_) => prop_assert!(name.contains("..")),
            }
        }
    }
}
