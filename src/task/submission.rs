//! Stores the workspace as the agent left it, and lists the files in it that can hijack a grader.

use super::diff::{self, Diff};
use crate::base::typed::Mapping;
use crate::files::{Selection, TarSink};
use crate::sandbox::{ArchiveChunk, Entry, Files, Sandbox, SandboxError};
use std::path::Path;

pub const FILE_NAME: &str = "submission.tar";
pub(super) const MAX_SUSPICIOUS_FILES: usize = 100;

/// Whether Python or pytest loads this file automatically.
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
    let mut suspicious = SuspiciousFiles { at_start, changed: Vec::new(), unchanged_so_far: None };
    let mut diff = Diff::new(at_start);
    let observe = |chunk: &ArchiveChunk| {
        suspicious.observe(chunk);
        diff.observe(chunk);
    };
    let sink = TarSink::inspected(artifacts.join(FILE_NAME), observe);
    sandbox.download(Selection::dir(sandbox.workspace(), limit), sink).await?;
    std::fs::write(artifacts.join(diff::FILE_NAME), diff.finish())?;
    let mut changed = suspicious.changed;
    changed.sort();
    changed.truncate(MAX_SUSPICIOUS_FILES);
    let mut info = Mapping::new();
    if !changed.is_empty() {
        info.insert("suspicious_files".into(), changed.into());
    }
    Ok(info)
}

/// Finds the files that match `is_hook` and that the agent added or changed.
struct SuspiciousFiles<'a> {
    at_start: &'a Files,
    changed: Vec<String>,
    /// The file being downloaded, and the part of its initial content that has yet to be matched.
    unchanged_so_far: Option<(String, &'a [u8])>,
}

impl SuspiciousFiles<'_> {
    fn observe(&mut self, chunk: &ArchiveChunk) {
        let current = self.unchanged_so_far.take();
        match chunk {
            ArchiveChunk::Data { bytes } => match current {
                Some((name, rest)) if rest.starts_with(bytes) => {
                    self.unchanged_so_far = Some((name, &rest[bytes.len()..]));
                }
                Some((name, _)) => self.changed.push(name),
                None => {}
            },
            ArchiveChunk::File { path, .. } | ArchiveChunk::Link { path, .. } if is_hook(path) => {
                let name = path.to_string_lossy().into_owned();
                match (self.at_start.get(&name), chunk) {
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
