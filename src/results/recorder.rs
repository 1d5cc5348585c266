//! Writes each result as it comes, and the summaries at the end.

use super::directory::RunDir;
use super::event::{Event, Listener};
use super::files::write_atomic_with;
use super::lines::RESULTS;
use super::predictions::Predictions;
use super::record::EpisodeResult;
use super::summary::{RunInfo, Summary};
use super::summary_files::summarize;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;

pub struct Recorder<'a> {
    run: &'a RunDir,
    results: File,
    written: u64,
    /// Each line's row, sample, offset and length, so that results need not stay in memory.
    lines: Vec<(usize, usize, u64, usize)>,
}

impl<'a> Recorder<'a> {
    /// Empties `results.jsonl`, so every result in it must have its `result.json`.
    pub fn new(run: &'a RunDir) -> io::Result<Self> {
        let results = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .open(run.path().join(RESULTS))?;
        Ok(Self { run, results, written: 0, lines: Vec::new() })
    }

    /// Leaves `results.jsonl` as it is until `finish` replaces it.
    pub fn deferred(run: &'a RunDir) -> io::Result<Self> {
        Ok(Self { run, results: tempfile::tempfile_in(run.path())?, written: 0, lines: Vec::new() })
    }

    fn append(&mut self, result: &EpisodeResult) -> io::Result<()> {
        let mut line = serde_json::to_vec(result)?;
        line.push(b'\n');
        self.results.write_all_at(&line, self.written)?;
        self.lines.push((result.id.prompt_index, result.id.sample_index, self.written, line.len()));
        self.written += line.len() as u64;
        Ok(())
    }

    /// Puts the results in the dataset's order, and sums them up. `pending` never ended.
    pub fn finish(self, pending: usize) -> io::Result<Summary> {
        let planned = self.lines.len() + pending;
        self.finish_as(RunInfo { planned, ..RunInfo::default() })
    }

    pub fn finish_as(mut self, outline: RunInfo) -> io::Result<Summary> {
        let mut predictions = Predictions::default();
        let mut line = Vec::new();
        self.lines.sort_unstable();
        write_atomic_with(&self.run.path().join(RESULTS), |sorted| {
            self.lines.into_iter().try_for_each(|(.., offset, length)| {
                line.resize(length, 0);
                self.results.read_exact_at(&mut line, offset)?;
                predictions.add(&serde_json::from_slice(&line)?);
                sorted.write_all(&line)
            })
        })?;
        predictions.write(self.run.path())?;
        summarize(self.run.path(), outline)
    }
}

impl Listener for Recorder<'_> {
    fn on_event(&mut self, event: &Event<'_>) -> io::Result<()> {
        match event {
            Event::Ended(result) => {
                self.run.write_result(result).and_then(|()| self.append(result))
            }
            Event::Kept(result) => self.append(result),
            Event::Planned { .. } | Event::Stopping => Ok(()),
        }
    }
}
