//! Chooses the files that a `COPY`, an `ADD` or a mount takes from a tree.

use super::host_tree::HostTree;
use super::tree::{Kind, Tree, has_wildcard};
use crate::guest::protocol::FileStatus;
use crate::image::IgnoreRules;
use anyhow::{Context, Result, ensure};
use std::collections::HashSet;
use std::io::Write;
use std::path::{Path, PathBuf};

/// A file, or a directory and the chosen entries below it.
pub struct Selection<'a> {
    pub tree: Tree<'a>,
    /// The name by which it was chosen, which may be a link's.
    pub name: PathBuf,
    /// Its path in the tree, with links resolved.
    pub path: PathBuf,
    pub status: FileStatus,
    /// By relative path, each directory before its entries.
    pub entries: Vec<(PathBuf, FileStatus)>,
    /// The directories among `entries` that are there only because of what they contain.
    pub parents: HashSet<PathBuf>,
}

impl<'a> Selection<'a> {
    async fn top(tree: Tree<'a>, named: &Path) -> Result<Self> {
        let path = tree.resolve(named).await?;
        let status = tree.status(&path).await?.with_context(|| not_found(tree, named))?;
        let name = named.file_name().unwrap_or_default().into();
        Ok(Self { tree, name, path, status, entries: Vec::new(), parents: HashSet::new() })
    }

    /// Chooses `path` and everything below it.
    pub async fn whole(tree: Tree<'a>, path: &Path) -> Result<Self> {
        Self::without(tree, path, &IgnoreRules::default()).await
    }

    pub async fn without(tree: Tree<'a>, path: &Path, excludes: &IgnoreRules) -> Result<Self> {
        let mut selection = Self::top(tree, path).await?;
        let enters = |dir: &Path| excludes.has_exceptions() || !excludes.ignores(dir);
        selection.choose(enters, |path| !excludes.ignores(path)).await?;
        Ok(selection)
    }

    /// Chooses what `pattern` matches below `root`, and the directories in between.
    pub async fn with_parents(
        tree: Tree<'a>,
        root: &Path,
        pattern: &Path,
        excludes: &IgnoreRules,
    ) -> Result<Self> {
        if pattern.as_os_str().is_empty() {
            return Self::without(tree, root, excludes).await;
        }
        let mut selection = Self::top(tree, root).await?;
        let includes = IgnoreRules::new([&*pattern.to_string_lossy()])?;
        let literal: PathBuf = pattern.iter().take_while(|name| !has_wildcard(name)).collect();
        let enters = |dir: &Path| literal.starts_with(dir) || dir.starts_with(&literal);
        selection.choose(enters, |path| includes.ignores(path) && !excludes.ignores(path)).await?;
        let is_found = has_wildcard(pattern) || !selection.entries.is_empty();
        ensure!(is_found, not_found(tree, &root.join(pattern)));
        Ok(selection)
    }

    async fn choose(
        &mut self,
        enters: impl Fn(&Path) -> bool,
        is_chosen: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        if Kind::of(&self.status) != Kind::Dir {
            return Ok(());
        }
        let mut needed = HashSet::new();
        // In reverse, a directory comes after its entries.
        for (path, status) in self.tree.walk(&self.path, enters).await?.into_iter().rev() {
            if !is_chosen(&path) {
                if !needed.contains(&path) {
                    continue;
                }
                self.parents.insert(path.clone());
            }
            needed.extend(path.parent().map(PathBuf::from));
            self.entries.push((path, status));
        }
        self.entries.reverse();
        Ok(())
    }

    /// Writes all that a cached layer depends on, which leaves out the times.
    pub fn describe(&self, host: &HostTree, out: &mut impl Write) -> Result<()> {
        let entries = self.entries.iter().map(|(path, status)| (self.path.join(path), status));
        writeln!(out, "{:?}", self.name)?;
        for (path, status) in [(self.path.clone(), &self.status)].into_iter().chain(entries) {
            let FileStatus { mode, link_target, .. } = status;
            writeln!(out, "{path:?} {mode} {link_target:?} {}", host.digest(&path)?)?;
        }
        Ok(())
    }
}

fn not_found(tree: Tree, path: &Path) -> String {
    match tree {
        Tree::Host(_) => format!("{path:?} is not in the build context, or .dockerignore hides it"),
        Tree::Sandbox(_) => format!("{path:?} is not in that stage or image"),
    }
}
