//! Writes `results.jsonl`.

use super::lines::RESULTS;
use super::record::EpisodeResult;
use crate::base::files::write_atomic_with;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Appends results as they arrive, and sorts them at the end.
pub struct ResultsWriter {
    path: PathBuf,
    file: File,
    bytes_written: u64,
    lines: Vec<LineIndex>,
}

/// Locates a line in the file, so that results need not stay in memory. Sorts in dataset order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LineIndex {
    row: usize,
    sample: usize,
    offset: u64,
    length: usize,
}

impl ResultsWriter {
    /// Truncates `results.jsonl`, so every result in it must also have its `result.json`.
    pub fn truncate(run: &Path) -> io::Result<Self> {
        let path = run.join(RESULTS);
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(&path)?;
        Ok(Self { path, file, bytes_written: 0, lines: Vec::new() })
    }

    /// Leaves `results.jsonl` unchanged until `finish` replaces it.
    pub fn deferred(run: &Path) -> io::Result<Self> {
        let file = tempfile::tempfile_in(run)?;
        Ok(Self { path: run.join(RESULTS), file, bytes_written: 0, lines: Vec::new() })
    }

    pub fn append(&mut self, result: &EpisodeResult) -> io::Result<()> {
        let mut line = serde_json::to_vec(result)?;
        line.push(b'\n');
        self.file.write_all_at(&line, self.bytes_written)?;
        self.lines.push(LineIndex {
            row: result.id.prompt_index,
            sample: result.id.sample_index,
            offset: self.bytes_written,
            length: line.len(),
        });
        self.bytes_written += line.len() as u64;
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.lines.len()
    }

    /// Rewrites `results.jsonl` in dataset order, and visits each result in that order.
    pub fn finish(mut self, mut visit: impl FnMut(&EpisodeResult)) -> io::Result<()> {
        self.lines.sort_unstable();
        write_atomic_with(&self.path, |sorted| {
            let mut line = Vec::new();
            for index in &self.lines {
                line.resize(index.length, 0);
                self.file.read_exact_at(&mut line, index.offset)?;
                visit(&serde_json::from_slice(&line)?);
                sorted.write_all(&line)?;
            }
            Ok(())
        })
    }
}
