//! `unirun export`.

use super::Exit;
use crate::base::text::{one_line, pluralize};
use crate::export::{self, Export, ExportCounts, ExportFormat, ExportOptions};
use anyhow::{Context, Result};
use clap::Args;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;

/// Export scored episodes as JSON lines for training
#[derive(Args)]
#[command(after_help = "Examples:
  unirun export runs/step-1 --out step-1.jsonl
  unirun export runs/first --format chat --min-reward 1 --out best.jsonl")]
pub struct ExportArgs {
    /// A run directory, or a directory of them
    #[arg(value_name = "DIR", required = true)]
    runs: Vec<PathBuf>,
    /// The file to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    options: ExportOptions,
    /// Exit with 0 even if scored episodes were skipped because they have no usable token ids
    #[arg(long)]
    skip_unusable: bool,
}

fn write(runs: &[PathBuf], options: &ExportOptions, out: impl Write) -> Result<ExportCounts> {
    let mut out = BufWriter::new(out);
    let mut export = Export { options, out: &mut out, tally: ExportCounts::default() };
    for run in runs {
        export.add_run(run)?;
    }
    export.out.flush()?;
    Ok(export.tally)
}

pub fn export(args: ExportArgs) -> Result<Exit> {
    let ExportArgs { runs, out, options, skip_unusable } = args;
    let mut runs =
        runs.iter().map(|path| export::runs_in(path)).collect::<Result<Vec<_>>>()?.concat();
    let mut seen = HashSet::new();
    runs.retain(|run| seen.insert(run.canonicalize().unwrap_or_else(|_| run.clone())));
    let tally = match out {
        Some(path) => File::create(&path)
            .map_err(Into::into)
            .and_then(|file| write(&runs, &options, file))
            .with_context(|| format!("can't export to {}", path.display())),
        None => write(&runs, &options, io::stdout().lock()),
    };
    let is_broken_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    let tally = match tally {
        Err(error) if error.downcast_ref().is_some_and(is_broken_pipe) => return Ok(Exit::Success),
        tally => tally?,
    };

    tracing::info!(
        "{} of {}",
        pluralize(tally.lines, "line"),
        pluralize(tally.exported, "episode")
    );
    for (count, why) in [
        (tally.errors, "that ended in an error"),
        (tally.filtered, "by --min-reward or --skip-zero-variance"),
        (tally.silent, "with no model reply"),
    ] {
        if count > 0 {
            tracing::info!("left out {} {why}", pluralize(count, "episode"));
        }
    }
    if let Some(first) = &tally.first_unusable {
        let count = pluralize(tally.unusable, "scored episode");
        tracing::warn!("left out {count} that can't be trained on, such as {}", one_line(first));
        if !skip_unusable {
            tracing::error!("the export is incomplete; pass --skip-unusable to accept that");
            return Ok(Exit::CheckFailed);
        }
    }
    if tally.lines == 0 {
        tracing::error!("nothing was exported");
        return Ok(Exit::CheckFailed);
    }
    if options.format == ExportFormat::Tokens && tally.zero_variance_groups == tally.groups {
        tracing::warn!(
            "no group's rewards vary, so every advantage is 0 and there is no training signal"
        );
    }
    Ok(Exit::Success)
}
