//! Build contexts. A run may have thousands, so they are stored in a temporary file.

use super::ignore_rules::IgnoreRules;
use crate::base::Digester;
use crate::files::{self, DirReader, Entry, Files};
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

const IGNORE_FILE: &str = ".dockerignore";

static SPOOL: Mutex<Spool> = Mutex::new(Spool { file: None, ranges: BTreeMap::new() });

struct Spool {
    file: Option<File>,
    /// The byte range of each context in `file`, by digest.
    ranges: BTreeMap<String, Range<u64>>,
}

impl Spool {
    fn file(&mut self) -> Result<&File> {
        if self.file.is_none() {
            self.file = Some(tempfile::tempfile().context("can't create a temporary file")?);
        }
        Ok(self.file.as_ref().expect("the file was just created"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct BuildContext {
    pub digest: String,
    range: Range<u64>,
}

impl BuildContext {
    /// Stores the files that are not ignored, and the ignore file, which the daemon uses to exclude
    /// the Dockerfile.
    pub fn store(dir: &Files, dockerfile: &str) -> Result<Self> {
        let name = IGNORE_FILE.to_string();
        let ignore_file = dir.get(&format!("{dockerfile}{IGNORE_FILE}")).or(dir.get(&name));
        let rules = rules_in(ignore_file)?;
        let mut kept: BTreeMap<_, _> =
            dir.iter().filter(|(path, _)| !rules.ignores(path.as_ref())).collect();
        kept.extend(ignore_file.map(|entry| (&name, entry)));
        let digest = files::write_tar(kept.clone(), 0, Digester::default())?.finish();

        let mut spool = SPOOL.lock().unwrap();
        if !spool.ranges.contains_key(&digest) {
            let mut file = spool.file()?;
            let start = file.stream_position()?;
            let end = files::write_tar(kept, 0, BufWriter::new(file))
                .and_then(|mut writer| writer.stream_position())
                .context("can't write a temporary file")?;
            spool.ranges.insert(digest.clone(), start..end);
        }
        Ok(Self { range: spool.ranges[&digest].clone(), digest })
    }

    pub fn find(digest: &str) -> Option<Self> {
        let range = SPOOL.lock().unwrap().ranges.get(digest)?.clone();
        Some(Self { digest: digest.into(), range })
    }

    fn stored_files(&self) -> Result<Files> {
        let mut archive = vec![0; (self.range.end - self.range.start) as usize];
        SPOOL.lock().unwrap().file()?.read_exact_at(&mut archive, self.range.start)?;
        files::from_tar(&archive)
    }

    /// The files that a build may copy.
    pub fn files(&self) -> Result<Files> {
        let mut files = self.stored_files()?;
        if rules_in(files.get(IGNORE_FILE))?.ignores(IGNORE_FILE.as_ref()) {
            files.remove(IGNORE_FILE);
        }
        Ok(files)
    }

    pub fn with_dockerfile(&self, text: &str, for_buildkit: bool) -> Result<Vec<u8>> {
        let mut all = self.stored_files()?;
        // BuildKit does not apply ignore rules to an archive.
        if for_buildkit {
            let rules = rules_in(all.get(IGNORE_FILE))?;
            all.retain(|path, _| !rules.ignores(path.as_ref()));
            if rules.ignores("Dockerfile".as_ref()) {
                tracing::warn!(
                    "BuildKit can't hide a Dockerfile from its own `COPY .`; copy files by name"
                );
            }
        }
        all.insert("Dockerfile".into(), Entry::file(text));
        // Files dated 1970 break tools such as zip. The build cache ignores modification times.
        Ok(files::to_tar(&all, jiff::Timestamp::now().as_second().unsigned_abs())?)
    }
}

fn rules_in(file: Option<&Entry>) -> Result<IgnoreRules> {
    match file {
        Some(Entry::File { content, .. }) => IgnoreRules::read(content),
        _ => Ok(IgnoreRules::default()),
    }
}

/// Reads a context. Skips ignored directories, which may be large, unless a rule has an exception.
pub fn read_dir(dir: &Path, dockerfile: &str) -> Result<Files> {
    let names = [&format!("{dockerfile}{IGNORE_FILE}"), IGNORE_FILE];
    let ignore_file = names.iter().find_map(|name| std::fs::read(dir.join(name)).ok());
    let rules = IgnoreRules::read(ignore_file.as_deref().unwrap_or_default())?;
    let has_exceptions = rules.has_exceptions();
    let (mut walk, root) = (ignore::WalkBuilder::new(dir), dir.to_path_buf());
    walk.filter_entry(move |entry| {
        let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
        let is_ignored = entry.path().strip_prefix(&root).is_ok_and(|path| rules.ignores(path));
        !is_ignored || is_dir && has_exceptions
    });
    let mut files = DirReader::default().read(walk, dir)?;
    files.extend(ignore_file.map(|rules| (IGNORE_FILE.into(), Entry::file(rules))));
    Ok(files)
}
