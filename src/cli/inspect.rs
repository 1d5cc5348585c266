//! `unirun inspect-dataset`.

use super::{ConfigArgs, Exit, terminal};
use crate::base::text;
use crate::config::{Config, Registries};
use crate::inspection::{self, BadRow, Inspection, Range};
use crate::report::Table;
use anyhow::Result;
use clap::Args;
use serde_json::json;
use std::collections::BTreeMap;

/// How many entries a list of counts shows before `and N more`.
const MAX_NAMED: usize = 8;
const MAX_REASONS_LISTED: usize = 40;

/// Validate and summarize a dataset without running it
#[derive(Args)]
#[command(
    after_help = "Example:\n  unirun inspect-dataset --config configs/demo.yaml --show parse-duration"
)]
pub struct InspectArgs {
    /// Print this task's resolved settings instead, with the layer that sets each one
    #[arg(long, value_name = "ID")]
    show: Option<String>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigArgs,
}

pub fn inspect(args: InspectArgs, registries: Registries) -> Result<Exit> {
    let config = Config::load(&args.config.into(), registries)?;
    if let Some(id) = &args.show {
        return show(&config, id, args.json);
    }
    // Print bad rows as they are found, so that memory use does not grow with their number.
    let mut before_row = "{\"bad_rows\": [\n  ";
    let mut report = |bad: BadRow| {
        if args.json {
            terminal::write(&format!("{before_row}{}", terminal::json(&bad)));
            before_row = ",\n  ";
        } else {
            bad.lines().for_each(|line| terminal::print(&text::one_line(&line)));
        }
    };
    let found = inspection::inspect(&config, &mut report)?;
    if args.json {
        let opening = if found.invalid == 0 { "{\"bad_rows\": [" } else { "\n" };
        terminal::print(&format!("{opening}],\n{}", &terminal::json(&found)[1..]));
    } else {
        terminal::print(&format_summary(&found));
        terminal::print_titled(&refusals(&found));
    }
    anyhow::ensure!(found.rows > 0, "the dataset has no rows");
    let is_usable = found.invalid == 0 || (config.data.skip_invalid && found.valid > 0);
    Ok(if is_usable { Exit::Success } else { Exit::BadUsage })
}

fn show(config: &Config, id: &str, as_json: bool) -> Result<Exit> {
    let settings = inspection::explain(config, id)?;
    if as_json {
        terminal::print_json(&json!(settings));
    } else {
        let mut rows = vec![["Key", "From", "Value"].map(String::from)];
        for (key, setting) in &settings {
            rows.push([
                key.clone(),
                setting.from.into(),
                text::excerpt(&setting.value.to_string(), 160),
            ]);
        }
        terminal::print(&terminal::table(&rows));
    }
    Ok(Exit::Success)
}

fn most_common_first(counts: &BTreeMap<String, usize>) -> Vec<(&String, &usize)> {
    let mut sorted: Vec<_> = counts.iter().collect();
    sorted.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    sorted
}

fn refusals(found: &Inspection) -> Table {
    let title = match found.refusals.len() {
        ..=MAX_REASONS_LISTED => "Bad rows by reason".into(),
        all => format!("The {MAX_REASONS_LISTED} most common of {all} reasons (--json has all)"),
    };
    let listed = most_common_first(&found.refusals).into_iter().take(MAX_REASONS_LISTED);
    let rows = listed.map(|(reason, count)| [count.to_string(), reason.clone()]);
    Table::new(title, ["Rows", "Reason"], rows)
}

fn counts(counts: &BTreeMap<String, usize>) -> Option<String> {
    let sorted = most_common_first(counts);
    let mut parts: Vec<_> =
        sorted.iter().take(MAX_NAMED).map(|(name, count)| format!("{name} ({count})")).collect();
    if sorted.len() > MAX_NAMED {
        parts.push(format!("and {} more", sorted.len() - MAX_NAMED));
    }
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn range(range: Option<Range>, unit: &str) -> Option<String> {
    let Range { min, max } = range?;
    Some(if min == max { format!("{min}{unit}") } else { format!("{min} to {max}{unit}") })
}

fn format_summary(found: &Inspection) -> String {
    let facts = [
        ("Rows", Some(format!("{}: {} valid, {} bad", found.rows, found.valid, found.invalid))),
        ("Repeated ids", (found.repeated_ids > 0).then(|| found.repeated_ids.to_string())),
        ("Chosen", (found.chosen != found.valid).then(|| found.chosen.to_string())),
        ("With a solution", Some(found.with_solution.to_string())),
        ("Families", counts(&found.families)),
        ("Images", counts(&found.images)),
        ("Agents", counts(&found.agents)),
        ("max_turns", range(found.max_turns, "")),
        ("timeout", range(found.timeout, " s")),
        ("verify_timeout", range(found.verify_timeout, " s")),
        ("cpus", range(found.cpus, "")),
        ("memory_mb", range(found.memory_mb, "")),
        ("storage_mb", range(found.storage_mb, "")),
        ("gpus", range(found.gpus.filter(|gpus| gpus.max > 0.0), "")),
        ("Prompt size", range(found.prompt_chars, " characters")),
        ("Rows override", counts(&found.overrides)),
        ("Warnings", counts(&found.warnings)),
    ];
    terminal::table(
        &facts
            .into_iter()
            .filter_map(|(name, value)| Some([name.into(), value?]))
            .collect::<Vec<_>>(),
    )
}
