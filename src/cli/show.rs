//! `unirun show`.

use super::{Exit, terminal};
use crate::base::outcome::StopReason;
use crate::base::text;
use crate::model::trace;
use crate::report::{EpisodeView, Section, SectionKind, StoredRun};
use crate::results::EpisodeResult;
use anyhow::{Context, Result, ensure};
use clap::Args;
use console::Style;
use std::path::{Path, PathBuf};

const PASSAGE_BYTES: usize = 4000;
const MAX_SAMPLES_LISTED: usize = 32;

/// Print an episode's transcript, file changes and grading
#[derive(Args)]
#[command(after_help = "Example:\n  unirun show runs/first parse-duration --sample 2")]
pub struct ShowArgs {
    /// The run directory
    #[arg(value_name = "DIR")]
    run: PathBuf,
    /// A task id, or an episode's session id
    id: String,
    /// The sample index, from 0 [default: the task's first sample]
    #[arg(long, value_name = "N")]
    sample: Option<usize>,
    /// Do not truncate long text, and include the episode's log
    #[arg(long)]
    full: bool,
    /// Print every model request and response instead, verbatim, as JSON lines
    #[arg(long, conflicts_with = "full")]
    trace: bool,
}

fn print_trace(dir: &Path) -> Result<()> {
    let path = dir.join(trace::FILE_NAME);
    ensure!(path.exists(), "the episode called no model, or its trace was not stored");
    let cannot_read = || format!("can't read {}", path.display());
    for exchange in trace::read(&path).with_context(cannot_read)? {
        terminal::print_json(&exchange.with_context(cannot_read)?);
    }
    Ok(())
}

fn rewards(samples: &[EpisodeResult]) -> String {
    let listed = samples.iter().take(MAX_SAMPLES_LISTED).map(|result| {
        let reward = result.reward.map_or("error".into(), |reward| reward.to_string());
        format!("{}: {reward}", text::one_line(&result.id.sample_name()))
    });
    let more = (samples.len() > MAX_SAMPLES_LISTED).then(|| "…".into());
    listed.chain(more).collect::<Vec<_>>().join(", ")
}

/// Indents every line, so that an episode's text can't be mistaken for a heading.
fn print_passage(Section { kind, title, text, .. }: &Section) {
    let plain = Style::new();
    let heading = match kind {
        SectionKind::Agent => plain.clone().magenta(),
        SectionKind::Call => plain.clone().cyan(),
        SectionKind::User | SectionKind::System => plain.clone().blue(),
        SectionKind::Error => plain.clone().red(),
        SectionKind::Step => plain.clone().underlined(),
        SectionKind::Reasoning | SectionKind::Output | SectionKind::Diff | SectionKind::Image => {
            plain.clone().dim()
        }
    };
    terminal::print_styled(&format!("\n[{title}]"), &heading.bold());
    for line in text.lines() {
        let style = match (kind, line.chars().next()) {
            (SectionKind::Diff, Some('+')) => plain.clone().green(),
            (SectionKind::Diff, Some('-')) => plain.clone().red(),
            (SectionKind::Diff, Some('@')) => plain.clone().cyan(),
            _ => plain.clone(),
        };
        terminal::print_styled(&format!("  {line}"), &style);
    }
}

pub fn show(args: ShowArgs) -> Result<Exit> {
    let run = StoredRun::open(&args.run)?;
    let samples = run.find(&args.id)?;
    let is_chosen = |it: &&EpisodeResult| args.sample.is_none_or(|n| n == it.id.sample_index);
    let result = samples.iter().find(is_chosen).with_context(|| {
        let (id, sample) = (text::one_line(&args.id), args.sample.unwrap_or_default());
        format!("`{id}` has no sample {sample}; its samples and rewards are {}", rewards(&samples))
    })?;
    let dir = run.dir_of(result);
    if args.trace {
        return print_trace(&dir).map(|()| Exit::Success);
    }
    let task =
        format!("{} ({}), sample {}", result.id.task_id, result.id.family, result.id.sample_name());
    let others = (samples.len() > 1).then(|| ("All samples", rewards(&samples)));
    let files = ("Files", dir.display().to_string());
    terminal::print_facts(
        [("Task", task)]
            .into_iter()
            .chain(crate::report::episode_facts(result))
            .chain(others)
            .chain([files]),
    );

    let account = EpisodeView::of(&dir, result, if args.full { usize::MAX } else { PASSAGE_BYTES });
    let EpisodeView { transcript, changes, grading, mut log } = account;
    // The log mostly repeats the transcript, so by default it is shown only after a failure.
    let has_failed = result.error.is_some() || result.stop_reason == Some(StopReason::Failed);
    if !args.full && !has_failed {
        log.clear();
    }
    for (title, passages) in
        [("Transcript", transcript), ("Changes", changes), ("Grading", grading), ("Log", log)]
    {
        if !passages.is_empty() {
            terminal::print_styled(&format!("\n== {title}"), &Style::new().bold());
        }
        passages.iter().for_each(print_passage);
    }
    Ok(Exit::Success)
}
