//! A workspace's files before and after the reference solution, to see what the work consists of.

use crate::sandbox::{Piece, Sandbox, SandboxError, unless_refused};
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;

const MAX_WORKSPACE_BYTES: u64 = 2 << 30;
const MAX_KEPT_FILE_BYTES: u64 = 1 << 20;
const MAX_KEPT_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct Seen {
    digest: Sha256,
    mode: u32,
    /// Empty if the file was too large to keep.
    pub content: Vec<u8>,
    is_kept: bool,
}

#[derive(Default)]
pub struct Snapshot {
    pub files: BTreeMap<String, Seen>,
}

impl Snapshot {
    /// `None` if the workspace is too large or too odd to be read.
    pub async fn take(sandbox: &Sandbox) -> Result<Option<Self>, SandboxError> {
        let mut files = BTreeMap::<String, Seen>::new();
        let (mut arriving, mut room) = (None, MAX_KEPT_BYTES);
        let keep = |piece| {
            match piece {
                Piece::Data { bytes } => {
                    if let Some(file) = arriving.as_ref().and_then(|name| files.get_mut(name)) {
                        file.digest.update(&bytes);
                        if file.is_kept {
                            file.content.extend(bytes);
                        }
                    }
                }
                Piece::File { path, size, mode, .. }
                    if !path.iter().any(|part| part == ".git" || part == "__pycache__") =>
                {
                    let is_kept = size <= room.min(MAX_KEPT_FILE_BYTES);
                    room -= if is_kept { size } else { 0 };
                    arriving = path.to_str().map(String::from);
                    files.extend(
                        arriving
                            .clone()
                            .map(|name| (name, Seen { mode, is_kept, ..Seen::default() })),
                    );
                }
                _ => arriving = None,
            }
            Ok(())
        };
        let downloaded = sandbox.download(sandbox.workspace(), MAX_WORKSPACE_BYTES, keep).await;
        Ok(unless_refused(downloaded)?.map(|()| Self { files }))
    }

    /// The files that are new or different since `before`.
    pub fn written_since<'a>(
        &'a self,
        before: &'a Self,
    ) -> impl Iterator<Item = (&'a String, &'a Seen)> {
        let state = |file: &Seen| (file.digest.clone().finalize(), file.mode);
        self.files
            .iter()
            .filter(move |(name, file)| before.files.get(*name).map(state) != Some(state(file)))
    }
}
