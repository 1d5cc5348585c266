//! Stores a workspace as the agent left it, and names the files in it that can hijack a grader.

use super::diff::{self, Diff};
use crate::base::typed::Mapping;
use crate::files::{Selection, TarSink};
use crate::sandbox::{ArchiveChunk, Entry, Files, Sandbox, SandboxError};
use std::path::Path;

pub const FILE_NAME: &str = "submission.tar";
pub(super) const MAX_NAMED: usize = 100;

/// Whether Python or pytest runs such a file unasked.
pub(super) fn is_hook(path: &Path) -> bool {
    let is_named = |name| path.file_name().is_some_and(|file| file == name);
    ["conftest.py", "sitecustomize.py", "usercustomize.py"].into_iter().any(is_named)
        || path.extension().is_some_and(|extension| extension == "pth")
}

pub async fn collect(
    sandbox: &Sandbox,
    at_start: &Files,
    limit: u64,
    artifacts: &Path,
) -> Result<Mapping, SandboxError> {
    let mut hooks = Hooks { at_start, changed: Vec::new(), unchanged_so_far: None };
    let mut diff = Diff::new(at_start);
    let observe = |piece: &ArchiveChunk| {
        hooks.observe(piece);
        diff.observe(piece);
    };
    let sink = TarSink::inspected(artifacts.join(FILE_NAME), observe);
    sandbox.download(Selection::dir(sandbox.workspace(), limit), sink).await?;
    std::fs::write(artifacts.join(diff::FILE_NAME), diff.finish())?;
    hooks.changed.sort();
    hooks.changed.truncate(MAX_NAMED);
    let named =
        (!hooks.changed.is_empty()).then(|| ("suspicious_files".into(), hooks.changed.into()));
    Ok(named.into_iter().collect())
}

/// Finds the hooks that the agent added or changed.
struct Hooks<'a> {
    at_start: &'a Files,
    changed: Vec<String>,
    /// The hook that is arriving, and what the rest of it was at the start.
    unchanged_so_far: Option<(String, &'a [u8])>,
}

impl Hooks<'_> {
    fn observe(&mut self, piece: &ArchiveChunk) {
        let arriving = self.unchanged_so_far.take();
        match piece {
            ArchiveChunk::Data { bytes } => match arriving {
                Some((name, rest)) if rest.starts_with(bytes) => {
                    self.unchanged_so_far = Some((name, &rest[bytes.len()..]));
                }
                other => self.changed.extend(other.map(|(name, _)| name)),
            },
            ArchiveChunk::File { path, .. } | ArchiveChunk::Link { path, .. } if is_hook(path) => {
                let name = path.to_string_lossy().into_owned();
                match (self.at_start.get(&name), piece) {
                    (Some(Entry::File { content, .. }), ArchiveChunk::File { size, .. })
                        if content.len() as u64 == *size =>
                    {
                        self.unchanged_so_far = Some((name, content));
                    }
                    (Some(Entry::Link { target: was }), ArchiveChunk::Link { target, .. })
                        if target == was => {}
                    _ => self.changed.push(name),
                }
            }
            _ => {}
        }
    }
}
