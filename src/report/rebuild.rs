//! Regenerates a run directory's summaries and HTML page.

use super::page::write_page;
use super::recorder::Recorder;
use super::stored::StoredRun;
use super::summary::{RunInfo, Summary, Tally};
use crate::results::{self, Event, Listener, RunDir};
use anyhow::{Context, Result};

/// For a run in progress, writes only the page, because the runner owns the other files.
pub fn rebuild(run: &StoredRun, run_info: RunInfo) -> Result<Summary> {
    let summary = match RunDir::open(&run.path) {
        Ok(dir) => {
            let mut recorder = Recorder::deferred(&dir)?;
            dir.read_for_rewrite(|result| Ok(recorder.on_event(&Event::Kept(&result))?))?;
            recorder.finish_with(run_info)?
        }
        Err(error) => {
            tracing::warn!("{error:#}, so only report.html is written");
            let mut tally = Tally::new(run.manifest.clone(), run_info);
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
