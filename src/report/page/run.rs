//! `report.html`: the page of one run.

use super::document::{self, Template};
use super::episodes::{EpisodeWriter, Source, write_tasks};
use crate::report::summary::Summary;
use crate::report::summary_text;
use crate::results::{self, Manifest};
use anyhow::Result;
use serde_json::{Value, json};
use std::path::Path;

pub const PAGE: &str = "report.html";
/// From this many episodes, writing the page is slow enough to log a message.
const MANY_EPISODES: usize = 10_000;

const TEMPLATE: Template = Template {
    body: include_str!("run/body.html"),
    style: include_str!("run/style.css"),
    script: concat!(
        include_str!("run/summary.js"),
        include_str!("run/histogram.js"),
        include_str!("run/timeline.js"),
        include_str!("run/lists.js"),
        include_str!("run/panel.js"),
        include_str!("run/main.js"),
    ),
};

fn overview(name: &str, manifest: &Manifest, summary: &Summary) -> Value {
    json!({
        "name": name,
        "models": manifest.models(),
        "agents": manifest.agents(),
        "dataset": manifest.dataset.file_name().map(|name| name.to_string_lossy()),
        "started": manifest.started_at,
        "settings": manifest.settings,
        "mean": summary.mean_reward,
        "interval": summary.mean_reward_interval,
        "gap": summary_text::missing_episodes(summary),
        "facts": summary_text::facts(summary),
        "tables": summary_text::tables(summary),
    })
}

/// Writes the page. `summary` must describe the run's current `results.jsonl`.
pub fn write_page(run: &Path, summary: &Summary) -> Result<()> {
    if summary.episodes >= MANY_EPISODES {
        tracing::info!("writing {PAGE}; the results are stored");
    }
    let manifest = Manifest::read(run)?.unwrap_or_default();
    let dir = run.canonicalize()?;
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    document::write(&run.join(PAGE), &name, &TEMPLATE, |document| {
        document.add_data("run", &overview(&name, &manifest, summary))?;
        let tasks = write_tasks(document, summary.by_task.iter())?;
        let source = Source { index: 0, dir: Some(run), episodes_in_page: summary.episodes };
        let mut writer = EpisodeWriter::new(document, &tasks, source);
        for result in results::read_lines(run)?.take(summary.episodes) {
            writer.add(result?)?;
        }
        Ok(writer.finish()?)
    })
}
