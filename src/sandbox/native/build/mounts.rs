//! Gives a `RUN` the files of its `--mount` flags.
//!
//! A sandbox can't mount anything. So the files replace what is at the target while the command
//! runs, and the earlier files are copied back afterwards.

use super::host_tree::now;
use super::selection::Selection;
use super::tree::Tree;
use super::writer::{Overrides, Writer};
use crate::guest::protocol::FileEdit;
use crate::image::plan::MountContent;
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};

pub struct Mounted {
    /// With links resolved.
    pub target: PathBuf,
    /// The directories that were created to hold it, outermost first.
    created: Vec<PathBuf>,
}

impl Mounted {
    pub async fn new(
        target: &Path,
        from: Tree<'_>,
        content: &MountContent,
        writer: &mut Writer<'_>,
    ) -> Result<Self> {
        let target = writer.tree().await?.resolve(target).await?;
        ensure!(target != Path::new("/"), "a mount's target is a link to /");
        let created = writer.make_dirs(target.parent().unwrap_or(&target), (0, 0), 0o755).await?;
        writer.push(&target, FileEdit::Remove).await?;
        match *content {
            MountContent::Path(ref source) => copy_whole(from, source, &target, writer).await?,
            MountContent::EmptyDir { owner, mode } => {
                writer.push(&target, FileEdit::MakeDir { replaces: false }).await?;
                writer
                    .push(&target, FileEdit::SetMetadata { owner, mode, modified: now() })
                    .await?;
            }
        }
        Ok(Self { target, created })
    }

    /// Restores the target from `before`, the files that the step started with.
    pub async fn undo(&self, before: Tree<'_>, writer: &mut Writer<'_>) -> Result<()> {
        writer.push(&self.target, FileEdit::Remove).await?;
        if before.status(&self.target).await?.is_some() {
            writer.push(&self.target, FileEdit::MakeParents).await?;
            return copy_whole(before, &self.target, &self.target, writer).await;
        }
        for dir in self.created.iter().rev() {
            if writer.tree().await?.list(dir).await?.is_empty() {
                writer.push(dir, FileEdit::Remove).await?;
            }
        }
        Ok(())
    }
}

pub async fn copy_whole(
    from: Tree<'_>,
    source: &Path,
    target: &Path,
    writer: &mut Writer<'_>,
) -> Result<()> {
    writer.copy(&Selection::whole(from, source).await?, target, Overrides::default()).await
}
