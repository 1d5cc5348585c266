//! An exact copy of a sandbox's writable directories, as edits that the runner stores and passes on
//! but never applies.

use super::error::{Result, SandboxError};
use super::handle::Sandbox;
use crate::guest::protocol::{FileEdit, Reply, Request, TreeRequest};
use crate::guest::wire::{self, Wire};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

type Batch = Vec<(PathBuf, FileEdit)>;

pub struct DirCopy {
    /// Every batch but the last, with their sizes. The file has no name, so nothing is ever left.
    earlier: Option<(File, Vec<usize>)>,
    last: Batch,
}

impl DirCopy {
    /// Copies what the guest knows to be outside the root, and `more_dirs`. Refused if one of them
    /// holds more than `limit` bytes.
    pub async fn read(sandbox: &Sandbox, more_dirs: Vec<PathBuf>, limit: u64) -> Result<Self> {
        let mut call = sandbox.channel.begin_call();
        let mut request = Request::CopyDirs { more_dirs, limit };
        let mut earlier = None;
        loop {
            let Reply::Edits { edits, last } = call.send(request).await? else {
                return Err(SandboxError::unexpected_reply());
            };
            if last {
                call.finish();
                return Ok(Self { earlier, last: edits });
            }
            let (file, sizes) = match &mut earlier {
                Some(earlier) => earlier,
                None => earlier.insert((tempfile::tempfile()?, Vec::new())),
            };
            let mut bytes = Vec::new();
            edits.put(&mut bytes);
            file.write_all(&bytes)?;
            sizes.push(bytes.len());
            request = Request::NextEdits;
        }
    }

    /// Replaces the contents of the same directories in another sandbox.
    pub async fn write(&self, sandbox: &Sandbox) -> Result<()> {
        let apply =
            |edits| sandbox.call_unit(Request::Tree { request: TreeRequest::Edit { edits } });
        if let Some((file, sizes)) = &self.earlier {
            let mut offset = 0;
            for &size in sizes {
                let mut bytes = vec![0; size];
                file.read_exact_at(&mut bytes, offset)?;
                offset += size as u64;
                apply(wire::decode(&bytes).ok_or(io::Error::from(ErrorKind::InvalidData))?).await?;
            }
        }
        apply(self.last.clone()).await
    }
}
