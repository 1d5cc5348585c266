//! Writes a chosen part of a dataset as a new dataset.

use crate::base::files::write_atomic_with;
use crate::runner::{Plan, PlannedTask};
use anyhow::{Context, Result, ensure};
use std::io::Write;
use std::path::Path;

/// Fails if `out` can't be the new dataset. Call it before any slow work.
pub fn check_destination(out: &Path, plan: &Plan) -> Result<()> {
    ensure!(
        out.extension().is_some_and(|extension| extension == "jsonl"),
        "--out is written as JSON Lines, and should end in .jsonl"
    );
    let existing = out.canonicalize().ok();
    let mut sources = plan.known.values().map(|task| &*task.place.file).collect::<Vec<_>>();
    sources.sort_unstable();
    sources.dedup();
    ensure!(
        existing.is_none()
            || sources.iter().all(|it| Path::new(it).canonicalize().ok() != existing),
        "--out is the dataset itself"
    );
    let dir = out.parent().unwrap_or(out);
    std::fs::create_dir_all(dir).with_context(|| format!("can't create {}", dir.display()))
}

/// Writes the rows of the chosen tasks in the dataset's order, and returns their number. Each gets
/// its task's id, which may have been its row number.
pub fn write_rows(
    out: &Path,
    plan: &Plan,
    is_chosen: impl Fn(&PlannedTask) -> bool,
) -> Result<usize> {
    let mut tasks: Vec<_> = plan.tasks.iter().filter(|task| is_chosen(task)).collect();
    tasks.sort_by_key(|task| task.index);
    write_atomic_with(out, |file| {
        tasks.iter().try_for_each(|task| {
            let mut row = plan.row(task)?;
            if row["id"].is_null() {
                row["id"] = task.id.clone().into();
            }
            writeln!(file, "{row}")
        })
    })
    .with_context(|| format!("can't write {}", out.display()))?;
    Ok(tasks.len())
}
