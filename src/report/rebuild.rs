//! Makes a run directory's summaries and page anew.

use super::page::write_page;
use super::recorder::Recorder;
use super::stored::StoredRun;
use super::summary::{RunInfo, Summary, Tally};
use crate::results::{self, Event, Listener, RunDir};
use anyhow::{Context, Result};

/// A run that is under way gets only its page, as the other files are the runner's to write.
pub fn rebuild(run: &StoredRun, outline: RunInfo) -> Result<Summary> {
    let summary = match RunDir::open(&run.path) {
        Ok(dir) => {
            let mut recorder = Recorder::deferred(&dir)?;
            dir.read_for_rewrite(|result| Ok(recorder.on_event(&Event::Kept(&result))?))?;
            recorder.finish_with(outline)?
        }
        Err(error) => {
            tracing::warn!("{error:#}, so only report.html is written");
            let mut tally = Tally::new(run.manifest.clone(), outline);
            for result in results::read_lines(&run.path)? {
                tally.add(&result?);
            }
            tally.finish()
        }
    };
    write_page(&run.path, &summary).with_context(|| {
        format!("can't write the page in {}; --out writes elsewhere", run.path.display())
    })?;
    Ok(summary)
}
