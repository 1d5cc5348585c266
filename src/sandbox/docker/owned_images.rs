//! Records the images that unirun pulled or built, in any run. Only these are ever evicted. Each
//! record is a separate file, so concurrent runs need no lock.

use crate::base::{digest, state_dir};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::time::SystemTime;
use std::{env, fs, io};

#[derive(Serialize, Deserialize)]
pub struct ImageRecord {
    pub name: String,
    /// If `name` now refers to a different id, that image belongs to the user.
    pub id: String,
    pub bytes: u64,
    /// Docker contexts can select different daemons with the same `DOCKER_HOST`.
    pub daemon: String,
}

pub struct OwnedImages {
    /// `None` for a user with no home directory.
    dir: Option<PathBuf>,
}

impl OwnedImages {
    pub fn open() -> Self {
        let daemon = digest(env::var("DOCKER_HOST").unwrap_or_default());
        Self { dir: state_dir().map(|state| state.join("images").join(daemon)) }
    }

    fn path(&self, name: &str) -> io::Result<PathBuf> {
        Ok(self.dir.as_ref().ok_or(io::ErrorKind::NotFound)?.join(digest(name)))
    }

    pub fn add(&self, record: &ImageRecord) {
        let write = || {
            self.dir.iter().try_for_each(fs::create_dir_all)?;
            fs::write(self.path(&record.name)?, serde_json::to_vec(record)?)
        };
        if let Err(error) = write() {
            let name = &record.name;
            tracing::warn!(
                "{name} won't count against the disk budget: can't write to $XDG_STATE_HOME: {error}"
            );
        }
    }

    /// Updates the time of last use, if the image is recorded.
    pub fn touch(&self, name: &str) {
        let _ =
            self.path(name).and_then(|path| fs::File::open(path)?.set_modified(SystemTime::now()));
    }

    pub fn remove(&self, name: &str) {
        let _ = self.path(name).and_then(fs::remove_file);
    }

    /// All records, least recently used first.
    pub fn records(&self) -> Vec<ImageRecord> {
        let read = |file: io::Result<fs::DirEntry>| {
            let file = file.ok()?;
            let record = serde_json::from_slice(&fs::read(file.path()).ok()?).ok()?;
            Some((file.metadata().ok()?.modified().ok()?, record))
        };
        let files = self.dir.iter().flat_map(fs::read_dir).flatten();
        let mut records: Vec<(_, ImageRecord)> = files.filter_map(read).collect();
        records.sort_by_key(|(used, _)| *used);
        records.into_iter().map(|(_, record)| record).collect()
    }
}
