//! A workspace's files before and after the reference solution, to see what the work consists of.

use crate::files::{ScanSink, ScannedFile, Selection};
use crate::sandbox::{Sandbox, SandboxError, unless_refused};
use std::collections::BTreeMap;
use std::path::Path;

const MAX_WORKSPACE_BYTES: u64 = 2 << 30;
const MAX_KEPT_FILE_BYTES: u64 = 1 << 20;
const MAX_KEPT_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Snapshot {
    /// A file that is too large to keep has no content.
    pub files: BTreeMap<String, ScannedFile>,
}

impl Snapshot {
    /// `None` if the workspace is too large, or can't be read.
    pub async fn take(sandbox: &Sandbox) -> Result<Option<Self>, SandboxError> {
        let (mut files, mut remaining_bytes) = (BTreeMap::new(), MAX_KEPT_BYTES);
        let wanted = |path: &Path, size| {
            let is_work = !path.iter().any(|part| part == ".git" || part == "__pycache__");
            let kept =
                if is_work && size <= remaining_bytes.min(MAX_KEPT_FILE_BYTES) { size } else { 0 };
            remaining_bytes -= kept;
            is_work.then_some(kept)
        };
        let keep = |file: ScannedFile| {
            files.extend(file.path.to_str().map(String::from).map(|name| (name, file)))
        };
        let selection = Selection::dir(sandbox.workspace(), MAX_WORKSPACE_BYTES);
        let downloaded = sandbox.download(selection, ScanSink::new(wanted, keep)).await;
        Ok(unless_refused(downloaded)?.map(|()| Self { files }))
    }

    /// The files that are new or different since `before`.
    pub fn written_since<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a String, &'a ScannedFile)> {
        let is_same = |a: &ScannedFile, b: &ScannedFile| a.mode == b.mode && a.digest == b.digest;
        self.files.iter().filter(move |(name, file)| {
            !before.files.get(*name).is_some_and(|was| is_same(was, file))
        })
    }
}
