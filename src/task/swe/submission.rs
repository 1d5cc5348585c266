//! The agent's changes to the repository. They are transferred as files, so that their content
//! can't make a transfer fail. The patch is only a record of them, for `preds.json`.

use super::git;
use super::ignored::Ignored;
use crate::base::typed::Mapping;
use crate::files::{Destination, Selection, TarSink, UploadSource};
use crate::guest::protocol::{join_paths, split_paths};
use crate::sandbox::{Changes, Sandbox, SandboxError, unless_refused};
use crate::task::submission::{FILE_NAME, MAX_SUSPICIOUS_FILES, is_hook};
use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

pub const PATCH_FILE: &str = "model.patch";
const LISTINGS: [&str; 2] = ["submission.replaced", "submission.written"];
/// Removes the files, and the directories that this empties, as applying a patch would.
const REMOVE: &str = r#"xargs -0 -r bash -c 'rm -f -- "$@" || exit
    dirname -z -- "$@" | sort -zru | xargs -0 rmdir -p -- 2>/dev/null || true' bash"#;
/// Build tools must see the files as newer than what the image built.
const TOUCH: &str = "xargs -0 -r touch -ch --";

type Result<T> = std::result::Result<T, SandboxError>;

/// Stores the changes since the baseline, and returns entries for the result's `info`.
pub async fn collect(
    sandbox: &Sandbox,
    ignored: &Ignored,
    limit: u64,
    artifacts: &Path,
) -> Result<Mapping> {
    let Changes { replaced, written } = sandbox.changes().await?;
    let hooks = split_paths(&written).filter(|path| is_hook(path) && !ignored.covers(path));
    let hooks: Vec<_> = hooks.take(MAX_SUSPICIOUS_FILES).map(Path::to_string_lossy).collect();
    let is_submitted = |path: &&Path| !ignored.covers(path) && !ignored.drops(path);
    let [replaced, written] =
        [&replaced, &written].map(|listing| join_paths(split_paths(listing).filter(is_submitted)));
    let selection = Selection::listed(sandbox.workspace(), written.clone(), limit);
    sandbox.download(selection, TarSink::new(artifacts.join(FILE_NAME))).await?;
    fs::write(artifacts.join(LISTINGS[0]), &replaced)?;
    fs::write(artifacts.join(LISTINGS[1]), &written)?;

    let changed: BTreeSet<_> = split_paths(&replaced).chain(split_paths(&written)).collect();
    let mut notes = Mapping::from_iter([("changed_files".into(), changed.len().into())]);
    if !hooks.is_empty() {
        notes.insert("suspicious_files".into(), hooks.into());
    }
    Ok(notes)
}

fn stored(artifacts: &Path) -> Result<Changes> {
    let [replaced, written] = LISTINGS.map(|name| fs::read(artifacts.join(name)));
    Ok(Changes { replaced: replaced?, written: written? })
}

pub fn written_files(artifacts: &Path) -> Option<HashSet<PathBuf>> {
    Some(split_paths(&stored(artifacts).ok()?.written).map(PathBuf::from).collect())
}

/// Applies the stored changes in a new sandbox, and records their patch with that sandbox's git.
pub async fn restore(sandbox: &Sandbox, artifacts: &Path) -> Result<()> {
    let Changes { replaced, written } = stored(artifacts)?;
    let before = git::write_tree(sandbox, &replaced).await;
    git::run(sandbox, REMOVE, &[], &replaced).await?;
    let archive = artifacts.join(FILE_NAME);
    sandbox.upload(UploadSource::Tar(&archive), Destination::dir(sandbox.workspace())).await?;
    // Ignore a failure: the files exist, so only the submission can have made one inaccessible.
    unless_refused(git::run(sandbox, TOUCH, &[], &written).await)?;
    record_patch(sandbox, before, artifacts).await
}

/// Writes the patch from the tree `before` to the sandbox's. Grading does not depend on it.
pub async fn record_patch(
    sandbox: &Sandbox,
    before: Result<String>,
    artifacts: &Path,
) -> Result<()> {
    let Changes { replaced, written } = stored(artifacts)?;
    let patch = async {
        let after = git::write_tree(sandbox, &written).await?;
        git::diff(sandbox, [&before?, &after], &[&*replaced, &written].concat()).await
    };
    match patch.await {
        Err(SandboxError::Refused { message, .. }) => {
            Ok(fs::write(artifacts.join(PATCH_FILE).with_added_extension("error"), message)?)
        }
        patch => Ok(fs::write(artifacts.join(PATCH_FILE), patch?)?),
    }
}

pub fn is_empty(artifacts: &Path) -> bool {
    fs::metadata(artifacts.join(PATCH_FILE)).is_ok_and(|patch| patch.len() == 0)
}
