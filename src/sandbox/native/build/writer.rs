//! Writes files into a step's sandbox, in batches.

use super::host_tree::now;
use super::selection::Selection;
use super::tree::{Kind, Tree};
use crate::guest::protocol::{BATCH_BYTES, FileEdit, FileStatus, Request, TreeRequest};
use crate::image::plan::ModeChange;
use crate::sandbox::Sandbox;
use anyhow::{Result, bail, ensure};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// What an edit counts for, in addition to its path and its content.
const EDIT_BYTES: usize = 512;
/// The most that one step may write. It stops an archive that expands without end.
pub const MAX_STEP_BYTES: u64 = 100 << 30;

/// The owner and the mode that copies get in place of their own.
#[derive(Default, Clone, Copy)]
pub struct Overrides<'a> {
    pub owner: Option<(u32, u32)>,
    pub mode: Option<&'a ModeChange>,
}

impl Overrides<'_> {
    fn metadata(self, status: &FileStatus) -> FileEdit {
        let own = status.mode & 0o7777;
        let is_dir = Kind::of(status) == Kind::Dir;
        FileEdit::SetMetadata {
            owner: self.owner.unwrap_or(status.owner),
            mode: self.mode.map_or(own, |change| change.apply(own, is_dir)),
            modified: status.modified,
        }
    }
}

/// A copy of a whole root has these paths too, but a sandbox always has its own.
fn is_kernel_path(path: &Path) -> bool {
    let is_shared_memory = path.parent().is_some_and(|dir| dir.starts_with("/dev/shm"));
    ["/dev", "/proc", "/sys"].iter().any(|dir| path.starts_with(dir)) && !is_shared_memory
}

/// Edits take effect at `flush`, at the latest.
pub struct Writer<'a> {
    sandbox: &'a Sandbox,
    edits: Vec<(PathBuf, FileEdit)>,
    batch_bytes: usize,
    total_bytes: u64,
}

impl<'a> Writer<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self { sandbox, edits: Vec::new(), batch_bytes: 0, total_bytes: 0 }
    }

    /// The sandbox's files, with all edits so far.
    pub async fn tree(&mut self) -> Result<Tree<'a>> {
        self.flush().await?;
        Ok(Tree::Sandbox(self.sandbox))
    }

    pub async fn push(&mut self, path: &Path, edit: FileEdit) -> Result<()> {
        if is_kernel_path(path) {
            return Ok(());
        }
        let content = match &edit {
            FileEdit::CreateFile { bytes } | FileEdit::Append { bytes } => bytes.len(),
            FileEdit::Symlink { target: other } | FileEdit::HardLink { original: other } => {
                other.as_os_str().len()
            }
            _ => 0,
        };
        let bytes = EDIT_BYTES + path.as_os_str().len() + content;
        self.batch_bytes += bytes;
        self.total_bytes += bytes as u64;
        ensure!(
            self.total_bytes <= MAX_STEP_BYTES,
            "the files are over {} GB",
            MAX_STEP_BYTES >> 30
        );
        self.edits.push((path.into(), edit));
        if self.batch_bytes >= BATCH_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        if !self.edits.is_empty() {
            self.batch_bytes = 0;
            let request = TreeRequest::Edit { edits: std::mem::take(&mut self.edits) };
            self.sandbox.call(Request::Tree { request }).await?;
        }
        Ok(())
    }

    /// Creates the directories of `path` that are missing, and returns them, outermost first.
    pub async fn make_dirs(
        &mut self,
        path: &Path,
        owner: (u32, u32),
        mode: u32,
    ) -> Result<Vec<PathBuf>> {
        let tree = self.tree().await?;
        let mut missing = Vec::new();
        for dir in tree.resolve(path).await?.ancestors() {
            match tree.kind(dir).await? {
                Some(Kind::Dir) => break,
                Some(_) => bail!("{dir:?} is not a directory"),
                None => missing.insert(0, dir.to_path_buf()),
            }
        }
        for dir in &missing {
            self.push(dir, FileEdit::MakeDir { replaces: false }).await?;
            self.push(dir, FileEdit::SetMetadata { owner, mode, modified: now() }).await?;
        }
        Ok(missing)
    }

    /// Copies a file or a directory to `target`, whose parent exists.
    pub async fn copy(
        &mut self,
        selection: &Selection<'_>,
        target: &Path,
        overrides: Overrides<'_>,
    ) -> Result<()> {
        self.create(selection.tree, &selection.path, &selection.status, target).await?;
        self.copy_entries(selection, target, overrides).await?;
        if Kind::of(&selection.status) != Kind::Other {
            self.push(target, overrides.metadata(&selection.status)).await?;
        }
        Ok(())
    }

    /// Merges a directory's entries into the existing directory `dir`.
    pub async fn copy_entries(
        &mut self,
        selection: &Selection<'_>,
        dir: &Path,
        overrides: Overrides<'_>,
    ) -> Result<()> {
        let mut first_copies: HashMap<_, PathBuf> = HashMap::new();
        let mut dirs = Vec::new();
        for (path, status) in &selection.entries {
            let target = dir.join(path);
            if let Some(original) = status.inode.and_then(|inode| first_copies.get(&inode)) {
                self.push(&target, FileEdit::HardLink { original: original.clone() }).await?;
                continue;
            }
            first_copies.extend(status.inode.map(|inode| (inode, target.clone())));
            if selection.parents.contains(path) && self.tree().await?.kind(&target).await?.is_some()
            {
                continue;
            }
            self.create(selection.tree, &selection.path.join(path), status, &target).await?;
            match Kind::of(status) {
                Kind::Dir => dirs.push((target, status)),
                Kind::File | Kind::Link => self.push(&target, overrides.metadata(status)).await?,
                Kind::Other => {}
            }
        }
        // Adding an entry would change a directory's time.
        for (target, status) in dirs {
            self.push(&target, overrides.metadata(status)).await?;
        }
        Ok(())
    }

    async fn create(
        &mut self,
        tree: Tree<'_>,
        source: &Path,
        status: &FileStatus,
        target: &Path,
    ) -> Result<()> {
        match Kind::of(status) {
            Kind::Dir => self.push(target, FileEdit::MakeDir { replaces: false }).await,
            Kind::Link => {
                self.push(target, FileEdit::Symlink { target: status.link_target.clone() }).await
            }
            Kind::File => {
                let bytes = tree.read_at(source, 0).await?;
                let mut offset = bytes.len() as u64;
                self.push(target, FileEdit::CreateFile { bytes }).await?;
                while offset < status.size {
                    let bytes = tree.read_at(source, offset).await?;
                    ensure!(!bytes.is_empty(), "{source:?} is shorter than its size");
                    offset += bytes.len() as u64;
                    self.push(target, FileEdit::Append { bytes }).await?;
                }
                Ok(())
            }
            Kind::Other => Ok(()),
        }
    }
}
