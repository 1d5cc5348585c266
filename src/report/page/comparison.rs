//! The page that `compare` writes.

use super::document::{self, Template};
use super::episodes::{EpisodeWriter, Source, write_tasks};
use crate::report::leaderboard::Leaderboard;
use anyhow::Result;
use serde_json::{Value, json};
use std::fs;
use std::path::Path;

pub const COMPARISON_PAGE: &str = "compare.html";

const TEMPLATE: Template = Template {
    body: include_str!("comparison/body.html"),
    style: include_str!("comparison/style.css"),
    script: concat!(
        include_str!("comparison/leaderboard.js"),
        include_str!("comparison/grid.js"),
        include_str!("comparison/pair.js"),
        include_str!("comparison/main.js"),
    ),
};

fn overview(leaderboard: &Leaderboard) -> Value {
    let facts = [None].into_iter().chain(leaderboard.comparisons.iter().map(|it| Some(it.facts())));
    let runs = leaderboard.standings.iter().zip(facts).map(|(run, facts)| {
        json!({
            "name": run.name,
            "about": run.about(),
            "rank": run.rank,
            "mean": run.mean_reward,
            "interval": run.mean_reward_interval,
            "facts": facts,
        })
    });
    json!({
        "runs": runs.collect::<Vec<_>>(),
        "columns": leaderboard.all_columns(),
        "caveats": leaderboard.caveats(),
    })
}

pub fn write_comparison_page(path: &Path, leaderboard: &Leaderboard) -> Result<()> {
    let runs: Vec<_> = leaderboard.standings.iter().map(|run| run.scores).collect();
    let episodes_in_page = runs.iter().map(|run| run.summary.episodes).sum();
    if let Some(dir) = path.parent() {
        fs::create_dir_all(dir)?;
    }
    document::write(path, "Comparison", &TEMPLATE, |document| {
        document.add_data("comparison", &overview(leaderboard))?;
        // A trimmed baseline has no labels, so the later runs come first.
        let tasks = write_tasks(document, runs.iter().rev().flat_map(|run| run.tasks.values()))?;
        for (index, run) in runs.iter().enumerate() {
            document.allot_inline_space(runs.len());
            let source = Source { index, dir: run.run_dir(), episodes_in_page };
            let mut writer = EpisodeWriter::new(document, &tasks, source);
            run.visit(|result| Ok(writer.add(result)?))?;
            writer.finish()?;
        }
        Ok(())
    })
}
