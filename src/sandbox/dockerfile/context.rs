//! The files of a build. A run may hold thousands of builds, so they wait in a temporary file.

use crate::base::digest;

use crate::sandbox::files::{self, Entry, Files, FolderReader};
use anyhow::{Context as _, Result};
use globset::{GlobBuilder, GlobMatcher};
use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

const IGNORE_FILE: &str = ".dockerignore";

static SPOOL: Mutex<Spool> = Mutex::new(Spool { file: None, end: 0, places: BTreeMap::new() });

struct Spool {
    file: Option<File>,
    end: u64,
    /// By digest.
    places: BTreeMap<String, Range<u64>>,
}

impl Spool {
    fn file(&mut self) -> Result<&File> {
        if self.file.is_none() {
            self.file = Some(tempfile::tempfile().context("can't make a temporary file")?);
        }
        Ok(self.file.as_ref().expect("it was just made"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Context {
    pub digest: String,
    place: Range<u64>,
}

impl Context {
    /// Keeps what the folder's `.dockerignore` lets through.
    pub fn store(folder: &Files) -> Result<Self> {
        let rules = match folder.get(IGNORE_FILE) {
            Some(Entry::File { content, .. }) => Rules::read(content)?,
            _ => Rules::default(),
        };
        let mut kept = folder.clone();
        kept.retain(|path, _| !rules.ignores(path.as_ref()));
        let archive = files::to_tar(&kept, 0)?;
        let digest = digest(&archive);

        let mut spool = SPOOL.lock().unwrap();
        if !spool.places.contains_key(&digest) {
            let start = spool.end;
            spool.file()?.write_all_at(&archive, start).context("can't write a temporary file")?;
            spool.end += archive.len() as u64;
            spool.places.insert(digest.clone(), start..start + archive.len() as u64);
        }
        Ok(Self { place: spool.places[&digest].clone(), digest })
    }

    pub fn find(digest: &str) -> Option<Self> {
        let place = SPOOL.lock().unwrap().places.get(digest)?.clone();
        Some(Self { digest: digest.into(), place })
    }

    pub fn with_dockerfile(&self, text: &str) -> Result<Vec<u8>> {
        let mut archive = vec![0; (self.place.end - self.place.start) as usize];
        SPOOL.lock().unwrap().file()?.read_exact_at(&mut archive, self.place.start)?;
        let mut all = files::from_tar(&archive)?;
        all.insert("Dockerfile".into(), Entry::file(text));
        // Files dated 1970 break tools such as zip. The daemon's cache does not look at dates.
        Ok(files::to_tar(&all, jiff::Timestamp::now().as_second().unsigned_abs())?)
    }
}

/// Passes over ignored folders, which may be large, unless a rule could bring part of one back.
pub fn read_folder(folder: &Path) -> Result<Files> {
    let rules = Rules::read(&std::fs::read(folder.join(IGNORE_FILE)).unwrap_or_default())?;
    let has_exceptions = rules.0.iter().any(|(ignores, _)| !ignores);
    let (mut walk, root) = (ignore::WalkBuilder::new(folder), folder.to_path_buf());
    walk.filter_entry(move |entry| {
        let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
        let is_ignored = entry.path().strip_prefix(&root).is_ok_and(|path| rules.ignores(path));
        !is_ignored || is_folder && has_exceptions
    });
    FolderReader::default().read(walk, folder)
}

/// Unlike git's, these match from the top of the folder only. The last that matches wins.
#[derive(Default)]
struct Rules(Vec<(bool, GlobMatcher)>);

impl Rules {
    fn read(content: &[u8]) -> Result<Self> {
        let text = String::from_utf8_lossy(content);
        let lines = text.lines().filter(|line| !line.starts_with('#') && !line.trim().is_empty());
        let rule = |line: &str| {
            let exception = line.trim().strip_prefix('!');
            let pattern =
                exception.unwrap_or(line).trim().trim_start_matches("./").trim_matches('/');
            let glob = GlobBuilder::new(pattern).literal_separator(true).build();
            Ok((exception.is_none(), glob.context(IGNORE_FILE)?.compile_matcher()))
        };
        lines.map(rule).collect::<Result<_>>().map(Self)
    }

    fn ignores(&self, path: &Path) -> bool {
        let parts = || path.ancestors().filter(|part| *part != Path::new(""));
        let rule = self.0.iter().rfind(|(_, glob)| parts().any(|part| glob.is_match(part)));
        rule.is_some_and(|(ignores, _)| *ignores)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ignore_rules_are_dockers() {
        let rules = Rules::read(b"# note\n*.md\n!KEEP.md\n/data/\n!data/small\n**/*.pyc").unwrap();
        for path in ["a.md", "data", "data/big/x", "a.pyc", "a/b/c.pyc"] {
            assert!(rules.ignores(path.as_ref()), "{path}");
        }
        for path in ["KEEP.md", "sub/a.md", "sub/data", "data/small/x"] {
            assert!(!rules.ignores(path.as_ref()), "{path}");
        }
    }
}
