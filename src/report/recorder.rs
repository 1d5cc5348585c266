//! Stores each result as it arrives, and writes the summaries at the end of a run.

use super::summary::{RunInfo, Summary};
use super::summary_files::summarize;
use crate::results::{self, Event, Listener, Manifest, ResultsWriter, RunDir};
use crate::task::swe::PredictionFiles;
use std::io;

pub struct Recorder<'a> {
    run: &'a RunDir,
    writer: ResultsWriter,
}

impl<'a> Recorder<'a> {
    /// Truncates `results.jsonl`, so every result in it must also have its `result.json`.
    pub fn new(run: &'a RunDir) -> io::Result<Self> {
        Ok(Self { run, writer: ResultsWriter::truncate(run.path())? })
    }

    /// Leaves `results.jsonl` unchanged until `finish` replaces it.
    pub fn deferred(run: &'a RunDir) -> io::Result<Self> {
        Ok(Self { run, writer: ResultsWriter::deferred(run.path())? })
    }

    /// Sorts the results and writes the summaries. `pending` counts the episodes with no result.
    pub fn finish(self, pending: usize) -> io::Result<Summary> {
        let planned = self.writer.count() + pending;
        self.finish_with(RunInfo { planned, ..RunInfo::default() })
    }

    pub fn finish_with(self, run_info: RunInfo) -> io::Result<Summary> {
        let run = self.run.path();
        let mut predictions = PredictionFiles::default();
        self.writer.finish(|result| {
            if let Some(submission) = &result.submission {
                let id = &result.id;
                predictions.add(&id.family, id.dir_id(), id.sample_index, submission);
            }
        })?;
        let manifest = Manifest::read(run).map_err(io::Error::other)?.unwrap_or_default();
        predictions.write(run, &manifest.settings, |task_id, sample| {
            results::episode_dir(run, task_id, sample).join(results::ARTIFACTS)
        })?;
        summarize(run, manifest, run_info)
    }
}

impl Listener for Recorder<'_> {
    fn on_event(&mut self, event: &Event<'_>) -> io::Result<()> {
        match event {
            Event::Ended(result) => {
                self.run.write_result(result)?;
                self.writer.append(result)
            }
            Event::Kept(result) => self.writer.append(result),
            Event::Planned { .. } | Event::Stopping => Ok(()),
        }
    }
}
