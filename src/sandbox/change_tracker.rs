//! Finds the files that changed in a sandbox between two moments, without altering the sandbox.
//!
//! A provider that can list a writable layer covers the whole root. Elsewhere the guest compares
//! the workspace. Docker's own list of changes is not used, since it walks the whole image.

use super::handle::{Changes, Sandbox};
use crate::guest::protocol::{Request, split_paths};
use anyhow::{Result, ensure};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
}

#[derive(Debug, PartialEq)]
pub struct Change {
    pub kind: ChangeKind,
    /// Whether there is now a file whose content may be worth reading.
    pub may_have_content: bool,
    /// The earlier content, if the provider has it and it is small.
    pub before: Option<Vec<u8>>,
}

/// Changes by absolute path. A directory is listed only if it was deleted or replaced.
#[derive(Default)]
pub struct ChangeList {
    pub changes: BTreeMap<PathBuf, Change>,
    /// The only directory that was compared; `None` for the whole root.
    pub scope: Option<PathBuf>,
    /// Whether some directories could not be listed.
    pub is_partial: bool,
}

/// What a sandbox has written over its image.
#[derive(Default)]
pub struct Layer {
    pub list: ChangeList,
    /// For each path, numbers that differ once it has been written again.
    pub stamps: BTreeMap<PathBuf, [i128; 3]>,
}

/// It blocks.
pub type LayerLister = Box<dyn FnOnce() -> io::Result<Layer> + Send>;

enum Start {
    Layer(Layer),
    /// The guest has a baseline.
    Workspace,
}

pub struct ChangeTracker(Result<Start>);

async fn list_layer(sandbox: &Sandbox) -> Result<Option<Layer>> {
    let lister = sandbox.instance.layer_lister().filter(|_| !sandbox.is_read_only);
    let Some(lister) = lister else { return Ok(None) };
    Ok(Some(tokio::task::spawn_blocking(lister).await??))
}

impl Change {
    fn without_earlier_content(kind: ChangeKind) -> Self {
        Self { kind, may_have_content: kind != ChangeKind::Deleted, before: None }
    }
}

impl Layer {
    /// Leaves out what was already written in `earlier`.
    fn since(mut self, earlier: Self) -> ChangeList {
        for (path, was) in earlier.list.changes {
            let existed = was.kind != ChangeKind::Deleted;
            let is_same = self.stamps.get(&path) == earlier.stamps.get(&path);
            let kind = match self.list.changes.get(&path).map(|now| now.kind) {
                Some(_) if is_same => None,
                Some(ChangeKind::Deleted) => existed.then_some(ChangeKind::Deleted),
                Some(_) if existed => Some(ChangeKind::Modified),
                Some(_) => Some(ChangeKind::Added),
                None => (existed && !self.list.is_partial).then_some(ChangeKind::Deleted),
            };
            let now = self.list.changes.remove(&path);
            if let Some(kind) = kind {
                let may_have_content = now.is_some_and(|now| now.may_have_content);
                self.list.changes.insert(path, Change { kind, may_have_content, before: None });
            }
        }
        self.list
    }
}

impl ChangeTracker {
    /// Any failure is reported by `finish`.
    pub async fn start(sandbox: &Sandbox) -> Self {
        let start = async {
            if let Some(layer) = list_layer(sandbox).await? {
                return Ok(Start::Layer(layer));
            }
            let root = sandbox.workspace();
            ensure!(root != Path::new("/"), "this provider can't compare the working directory /");
            sandbox
                .call_unit(Request::RecordBaseline { root: root.into(), is_passive: true })
                .await?;
            Ok(Start::Workspace)
        };
        Self(start.await)
    }

    pub async fn finish(self, sandbox: &Sandbox) -> Result<ChangeList> {
        if let Start::Layer(earlier) = self.0? {
            return Ok(list_layer(sandbox).await?.unwrap_or_default().since(earlier));
        }
        let Changes { replaced, written } = sandbox.changes().await?;
        let root = sandbox.workspace();
        let deleted =
            |path| (root.join(path), Change::without_earlier_content(ChangeKind::Deleted));
        let mut changes: BTreeMap<_, _> = split_paths(&replaced).map(deleted).collect();
        for path in split_paths(&written).map(|path| root.join(path)) {
            let existed = changes.contains_key(&path);
            let kind = if existed { ChangeKind::Modified } else { ChangeKind::Added };
            changes.insert(path, Change::without_earlier_content(kind));
        }
        Ok(ChangeList { changes, scope: Some(root.into()), is_partial: false })
    }
}
