//! The images that unirun itself pulled or built, in this run or an earlier one. No other is ever
//! removed. Each has its own small file, so runs side by side need no lock.

use crate::base::{digest, state_dir};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, fs, io};

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub name: String,
    /// If the name has another image by now, that one is the user's.
    pub id: String,
    pub bytes: u64,
    /// Docker contexts can lead to several, with no change of `DOCKER_HOST`.
    pub daemon: String,
}

pub struct Ledger {
    /// Absent for a user with no home.
    dir: Option<PathBuf>,
}

impl Ledger {
    pub fn open() -> Self {
        let daemon = digest(env::var("DOCKER_HOST").unwrap_or_default());
        Self { dir: state_dir().map(|state| state.join("images").join(daemon)) }
    }

    fn path(&self, name: &str) -> io::Result<PathBuf> {
        Ok(self.dir.as_ref().ok_or(io::ErrorKind::NotFound)?.join(digest(name)))
    }

    pub fn add(&self, record: &Record) {
        let write = || {
            self.dir.iter().try_for_each(fs::create_dir_all)?;
            fs::write(self.path(&record.name)?, serde_json::to_vec(record)?)
        };
        if let Err(error) = write() {
            let name = &record.name;
            tracing::warn!("{name} is outside the disk budget, as $XDG_STATE_HOME failed: {error}");
        }
    }

    /// Notes a use, if the image is in the ledger.
    pub fn touch(&self, name: &str) {
        let _ = self.path(name).and_then(|it| fs::File::open(it)?.set_modified(SystemTime::now()));
    }

    pub fn remove(&self, name: &str) {
        let _ = self.path(name).and_then(fs::remove_file);
    }

    /// The least recently used first.
    pub fn records(&self) -> Vec<Record> {
        let read = |file: io::Result<fs::DirEntry>| {
            let file = file.ok()?;
            let record = serde_json::from_slice(&fs::read(file.path()).ok()?).ok()?;
            Some((file.metadata().ok()?.modified().ok()?, record))
        };
        let files = self.dir.iter().flat_map(fs::read_dir).flatten();
        let mut records: Vec<(_, Record)> = files.filter_map(read).collect();
        records.sort_by_key(|(used, _)| *used);
        records.into_iter().map(|(_, record)| record).collect()
    }
}
