//! Fingerprints of the host's files that an agent depends on.

use crate::base::digest;
use crate::results::Manifest;
use anyhow::{Context, Result};
use rayon::prelude::*;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

impl Manifest {
    /// Fills in `agent_files`. Only what has been touched since `earlier` is read.
    pub(super) fn fingerprint<'a>(
        &mut self,
        inputs: impl Iterator<Item = &'a PathBuf>,
        earlier: &Self,
    ) -> Result<()> {
        for input in inputs {
            let name = input.display().to_string();
            let unreadable = || format!("can't read the agent's {name}");
            let entries = list(input).with_context(unreadable)?;
            let stamp = stamp(&entries);
            let is_untouched = earlier.agent_file_stamps.get(&name) == Some(&stamp);
            let digest = match earlier.agent_files.get(&name).filter(|_| is_untouched) {
                Some(digest) => digest.clone(),
                None => contents(input, &entries).with_context(unreadable)?,
            };
            self.agent_file_stamps.insert(name.clone(), stamp);
            self.agent_files.insert(name, digest);
        }
        Ok(())
    }
}

/// The files and links at or below `root`, but for what Python leaves when they are run.
fn list(root: &Path) -> io::Result<BTreeMap<PathBuf, Metadata>> {
    let (mut found, mut to_visit) = (BTreeMap::new(), vec![(root.to_owned(), root.metadata()?)]);
    while let Some((path, metadata)) = to_visit.pop() {
        if metadata.is_file() || metadata.is_symlink() {
            found.insert(path, metadata);
        } else if metadata.is_dir() && !path.ends_with("__pycache__") {
            for entry in fs::read_dir(path)? {
                to_visit.push(entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?);
            }
        }
    }
    Ok(found)
}

/// The change time moves with any write, even one that puts the modification time back.
fn stamp(entries: &BTreeMap<PathBuf, Metadata>) -> String {
    let line = |(path, it): (&PathBuf, &Metadata)| {
        format!("{path:?} {} {} {}.{}\n", it.ino(), it.size(), it.ctime(), it.ctime_nsec())
    };
    digest(entries.iter().map(line).collect::<String>())
}

fn contents(root: &Path, entries: &BTreeMap<PathBuf, Metadata>) -> io::Result<String> {
    let line = |(path, metadata): (&PathBuf, &Metadata)| {
        let mut content = Sha256::new();
        if metadata.is_symlink() {
            content.update(fs::read_link(path)?.as_os_str().as_bytes());
        } else {
            let mut file = BufReader::with_capacity(1 << 16, File::open(path)?);
            while let block @ [_, ..] = file.fill_buf()? {
                content.update(block);
                let length = block.len();
                file.consume(length);
            }
        }
        let (name, kind) =
            (path.strip_prefix(root).unwrap_or(path), metadata.mode() & (libc::S_IFMT | 0o100));
        Ok(format!("{name:?} {kind} {}\n", hex::encode(content.finalize())))
    };
    entries.par_iter().map(line).collect::<io::Result<String>>().map(digest)
}
