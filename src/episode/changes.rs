//! Stores what the agent of a Harbor task changed, since such a task has no submission to compare.
//!
//! Only people read these files. Nothing here writes in the sandbox or fails the episode.

use super::context::EpisodeContext;
use crate::base::text;
use crate::sandbox::change_tracker::{Change, ChangeKind, ChangeList, ChangeTracker};
use crate::sandbox::{Found, Sandbox};
use crate::task::diff::{self, Version};
use crate::task::info::{FamilyInfo, FamilyKind};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const MAX_LISTED: usize = 2000;
const MAX_FILES_READ: usize = 100;
const MAX_READING_TIME: Duration = Duration::from_secs(1);
/// The runner writes these, and `/logs` is stored anyway.
const RUNNERS_DIRS: [&str; 3] = ["/logs", "/solution", "/tests"];
/// Package managers fill these.
const SYSTEM_DIRS: [&str; 7] =
    ["/usr/bin", "/usr/include", "/usr/lib", "/usr/share", "/var/cache", "/var/lib", "/var/log"];
const CACHE_NAMES: [&str; 4] = [".cache", "__pycache__", "site-packages", "dist-packages"];

/// The order in which changes are listed.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Workspace,
    Elsewhere,
    /// Probably written by a tool. Such a file gets no diff.
    Generated,
}

fn place_of(path: &Path, workspace: &Path) -> Place {
    let in_workspace = path.strip_prefix(workspace).ok().filter(|_| workspace.parent().is_some());
    let name = in_workspace.unwrap_or(path).to_string_lossy();
    if diff::is_generated(&name) || name.split('/').any(|part| CACHE_NAMES.contains(&part)) {
        Place::Generated
    } else if in_workspace.is_some() {
        Place::Workspace
    } else if SYSTEM_DIRS.iter().any(|dir| path.starts_with(dir)) {
        Place::Generated
    } else {
        Place::Elsewhere
    }
}

pub(super) async fn start_tracking(context: &EpisodeContext) -> Option<ChangeTracker> {
    let is_harbor = FamilyInfo::of(&context.spec.config.family).kind() == FamilyKind::Harbor;
    Some(Box::pin(ChangeTracker::start(context.sandbox().filter(|_| is_harbor)?)).await)
}

pub(super) async fn store(context: &EpisodeContext, tracker: ChangeTracker) {
    let Some(sandbox) = context.sandbox() else { return };
    let (listing, diff) = match tracker.finish(sandbox).await {
        Ok(list) => describe(sandbox, list).await,
        Err(error) => {
            let cause = text::one_line(&format!("{error:#}"));
            (format!("The changes are not listed: {cause}\n"), String::new())
        }
    };
    for (name, text) in [(diff::LISTING_NAME, listing), (diff::FILE_NAME, diff)] {
        if !text.is_empty()
            && let Err(error) = fs::write(context.artifacts.join(name), text)
        {
            tracing::debug!("can't store {name}: {error}");
        }
    }
}

/// Returns the listing and the diff.
async fn describe(sandbox: &Sandbox, list: ChangeList) -> (String, String) {
    let workspace = sandbox.workspace();
    let is_runners = |path: &Path| {
        RUNNERS_DIRS.iter().any(|dir| path.starts_with(dir) && !workspace.starts_with(dir))
    };
    let mut changes: Vec<_> =
        list.changes.into_iter().filter(|(path, _)| !is_runners(path)).collect();
    changes.sort_by_cached_key(|(path, _)| place_of(path, workspace));

    let mut listing = format!("{} changed", text::pluralize(changes.len(), "path"));
    if let Some(scope) = list.scope {
        let scope = text::one_line(&scope.to_string_lossy());
        listing += &format!(" in {scope}; other directories were not compared");
    }
    listing += if list.is_partial { "; some directories could not be listed\n" } else { "\n" };
    for (path, change) in changes.iter().take(MAX_LISTED) {
        let kind = match change.kind {
            ChangeKind::Added => "added",
            ChangeKind::Modified => "modified",
            ChangeKind::Deleted => "deleted",
        };
        listing += &format!("{kind:8} {}\n", text::one_line(&path.to_string_lossy()));
    }
    if let more @ 1.. = changes.len().saturating_sub(MAX_LISTED) {
        listing += &format!("And {} not listed\n", text::pluralize(more, "more path"));
    }
    changes.retain(|(path, change)| {
        place_of(path, workspace) != Place::Generated
            && (change.may_have_content || change.before.is_some())
    });
    (listing, diff_of(sandbox, &changes).await)
}

async fn diff_of(sandbox: &Sandbox, changes: &[(PathBuf, Change)]) -> String {
    let started = Instant::now();
    let mut diff = String::new();
    for (index, (path, change)) in changes.iter().enumerate() {
        if index == MAX_FILES_READ
            || diff.len() > diff::BUDGET_BYTES
            || started.elapsed() > MAX_READING_TIME
        {
            let more = text::pluralize(changes.len() - index, "more file");
            return diff + &format!("And {more} not shown\n");
        }
        let mut content = None;
        if change.may_have_content
            && let Ok(Found::File(found)) = sandbox.read(path, diff::MAX_FILE_BYTES).await
        {
            content = Some(found);
        }
        diff +=
            &file_diff(path.to_string_lossy().trim_start_matches('/'), change, content.as_deref());
    }
    diff
}

fn file_diff(path: &str, change: &Change, content: Option<&[u8]>) -> String {
    let before = change.before.as_deref();
    let [old, new] = [before, content].map(|it| it.map_or(Version::Hidden, Version::Content));
    match (change.kind, content.and_then(diff::as_text)) {
        (ChangeKind::Added, _) => diff::file_diff(path, Version::Absent, new),
        (ChangeKind::Deleted, _) => diff::file_diff(path, old, Version::Absent),
        (ChangeKind::Modified, _) if before.is_some() && before == content => String::new(),
        (ChangeKind::Modified, Some(now)) if before.is_none() => {
            let path = text::one_line(path);
            let lines: String = now.lines().map(|line| format!(" {line}\n")).collect();
            format!(
                "--- a/{path} (not available, so this is the whole new file)\n+++ b/{path}\n{lines}"
            )
        }
        (ChangeKind::Modified, _) => diff::file_diff(path, old, new),
    }
}
