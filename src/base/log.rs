//! `episode.log`: a timestamped, human-readable record of an episode.

use super::text;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

/// An episode's `episode.log`.
pub struct EpisodeLog(File);

impl EpisodeLog {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        File::options().create(true).append(true).open(path).map(Self)
    }

    /// Appends an entry. Continuation lines are indented, so that no text can forge an entry.
    pub fn note(&self, entry: impl Display) -> io::Result<()> {
        let entry = text::printable(entry.to_string().trim_end()).replace('\n', "\n    ");
        (&self.0).write_all(format!("{:.3} {entry}\n", jiff::Timestamp::now()).as_bytes())
    }
}
