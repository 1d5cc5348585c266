//! The files of a build. A run may hold thousands of builds, so they wait in a temporary file.

use super::ignore_rules::Rules;
use crate::base::Digester;
use crate::files::{self, DirReader, Entry, Files};
use anyhow::{Context as _, Result};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Mutex;

const IGNORE_FILE: &str = ".dockerignore";

static SPOOL: Mutex<Spool> = Mutex::new(Spool { file: None, places: BTreeMap::new() });

struct Spool {
    file: Option<File>,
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
    /// Keeps what the ignore rules let through, and the rules: the daemon hides the Dockerfile by them.
    pub fn store(dir: &Files, dockerfile: &str) -> Result<Self> {
        let (name, own) = (IGNORE_FILE.to_string(), format!("{dockerfile}{IGNORE_FILE}"));
        let written = dir.get(&own).or(dir.get(&name));
        let rules = rules_in(written)?;
        let mut kept: BTreeMap<_, _> =
            dir.iter().filter(|(path, _)| !rules.ignores(path.as_ref())).collect();
        kept.extend(written.map(|rules| (&name, rules)));
        let digest = files::write_tar(kept.clone(), 0, Digester::default())?.finish();

        let mut spool = SPOOL.lock().unwrap();
        if !spool.places.contains_key(&digest) {
            let mut file = spool.file()?;
            let start = file.stream_position()?;
            let written = files::write_tar(kept, 0, BufWriter::new(file))
                .and_then(|mut it| it.stream_position());
            spool
                .places
                .insert(digest.clone(), start..written.context("can't write a temporary file")?);
        }
        Ok(Self { place: spool.places[&digest].clone(), digest })
    }

    pub fn find(digest: &str) -> Option<Self> {
        let place = SPOOL.lock().unwrap().places.get(digest)?.clone();
        Some(Self { digest: digest.into(), place })
    }

    pub fn with_dockerfile(&self, text: &str, for_buildkit: bool) -> Result<Vec<u8>> {
        let mut archive = vec![0; (self.place.end - self.place.start) as usize];
        SPOOL.lock().unwrap().file()?.read_exact_at(&mut archive, self.place.start)?;
        let mut all = files::from_tar(&archive)?;
        // It applies no rules to an archive.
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
        // Files dated 1970 break tools such as zip. The daemon's cache does not look at dates.
        Ok(files::to_tar(&all, jiff::Timestamp::now().as_second().unsigned_abs())?)
    }
}

fn rules_in(file: Option<&Entry>) -> Result<Rules> {
    match file {
        Some(Entry::File { content, .. }) => Rules::read(content),
        _ => Ok(Rules::default()),
    }
}

/// Passes over ignored folders, which may be large, unless a rule could bring part of one back.
pub fn read_dir(dir: &Path, dockerfile: &str) -> Result<Files> {
    let names = [&format!("{dockerfile}{IGNORE_FILE}"), IGNORE_FILE];
    let written = names.iter().find_map(|name| std::fs::read(dir.join(name)).ok());
    let rules = Rules::read(written.as_deref().unwrap_or_default())?;
    let has_exceptions = rules.has_exceptions();
    let (mut walk, root) = (ignore::WalkBuilder::new(dir), dir.to_path_buf());
    walk.filter_entry(move |entry| {
        let is_dir = entry.file_type().is_some_and(|kind| kind.is_dir());
        let is_ignored = entry.path().strip_prefix(&root).is_ok_and(|path| rules.ignores(path));
        !is_ignored || is_dir && has_exceptions
    });
    let mut files = DirReader::default().read(walk, dir)?;
    files.extend(written.map(|rules| (IGNORE_FILE.into(), Entry::file(rules))));
    Ok(files)
}
