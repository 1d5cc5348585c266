//! Puts a service's files in its sandbox. They are copies, so no two members share a file.

use super::plan::{Contents, Volume};
use crate::files::{Destination, Files, MemorySink, Selection};
use crate::guest::protocol::{ArchiveChunk, Request};
use crate::sandbox::error::Result;
use crate::sandbox::handle::Sandbox;
use std::path::Path;

/// The limit on the files that one member leaves for another.
const MAX_BYTES: u64 = 256 << 20;

impl Volume {
    /// `members` are the sandboxes of the group, in order.
    pub(super) async fn install(&self, sandbox: &Sandbox, members: &[&Sandbox]) -> Result<()> {
        let parent = self.target.parent().unwrap_or(Path::new("/"));
        let name = self.target.file_name().unwrap_or_default().to_string_lossy();
        match &self.contents {
            Contents::File(entry) => {
                sandbox.ensure_dir(parent).await?;
                let files = Files::from([(name.into(), entry.clone())]);
                sandbox.upload(&files, self.destination(parent)).await
            }
            Contents::Dir(files) => {
                sandbox.upload(files, self.destination(&self.target).cleared()).await
            }
            Contents::OfImage => sandbox.ensure_dir(&self.target).await,
            Contents::Scratch => {
                sandbox.upload(&Files::new(), Destination::dir(&self.target).cleared()).await?;
                sandbox.create_world_writable_dir_in(parent, &name).await
            }
            Contents::LeftBy(index, path) => {
                let selection = Selection::dir(path, MAX_BYTES);
                let files = members[*index].download(selection, MemorySink::default()).await?;
                sandbox.upload(&files, self.destination(&self.target).cleared()).await
            }
        }
    }

    fn destination(&self, root: &Path) -> Destination {
        if self.is_read_only { Destination::dir(root).protected() } else { Destination::dir(root) }
    }
}

impl Sandbox {
    /// Undoes changes to main's read-only volumes, which an agent that is root can write to. A
    /// volume that has a writable one inside is left alone.
    pub(crate) async fn restore_read_only(&self, volumes: &[Volume]) -> Result<()> {
        let members: Vec<_> = self.members().collect();
        for volume in volumes {
            let mut inside = volumes.iter().filter(|it| it.target.starts_with(&volume.target));
            if inside.all(|it| it.is_read_only) {
                volume.install(self, &members).await?;
            }
        }
        Ok(())
    }

    /// Unlike `create_world_writable_dirs`, this follows links in `parent`, such as `/var/run`.
    async fn create_world_writable_dir_in(&self, parent: &Path, name: &str) -> Result<()> {
        let chunks = vec![ArchiveChunk::Dir { path: name.into(), mode: 0o777 }];
        let destination = Destination::dir(parent).protected();
        self.call(Request::Upload { destination, chunks }).await.map(drop)
    }
}
