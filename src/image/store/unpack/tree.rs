//! A model of an image's file system, which also knows what the topmost layer changed.

use super::entry::{Attributes, Entry, Kind};
use super::read::{MAX_ENTRIES, MAX_PATH_BYTES};
use anyhow::{Context, Result, bail, ensure};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_MARKER: &str = ".wh..wh..opq";
const MAX_DIRECTORIES: usize = 500_000;
const MAX_DEPTH: usize = 256;
/// The limit on the components that are visited to resolve one path, links included.
const MAX_STEPS: usize = 1024;

#[derive(Default)]
pub struct Tree {
    pub root: Directory,
    /// The number of the topmost layer, counted from 1.
    layer: usize,
    /// How many entries all layers have, and how many directories they name or imply.
    entries: usize,
    directories: usize,
}

pub enum Node {
    Directory(Box<Directory>),
    Leaf(Leaf),
}

#[derive(Default)]
pub struct Directory {
    /// The last layer that changed the directory, or anything below it.
    pub layer: usize,
    /// `None` if no layer has an entry for it.
    pub attributes: Option<Attributes>,
    pub children: BTreeMap<OsString, Node>,
    /// The children of lower layers that `layer` removed.
    pub whiteouts: BTreeSet<OsString>,
    /// Whether `layer` hides all children of lower layers.
    pub is_opaque: bool,
}

#[derive(Clone)]
pub struct Leaf {
    /// The layer that created this name.
    pub layer: usize,
    /// The layer that has the file's content.
    pub content_layer: usize,
    /// Hard links share their entry.
    pub entry: Arc<Entry>,
    /// For a hard link to a lower layer's file: that layer, and the file's path in it.
    pub lower_file: Option<(usize, PathBuf)>,
}

impl Node {
    pub fn layer(&self) -> usize {
        match self {
            Self::Directory(directory) => directory.layer,
            Self::Leaf(leaf) => leaf.layer,
        }
    }
}

impl Directory {
    fn mark_changed(&mut self, layer: usize) {
        if self.layer != layer {
            self.layer = layer;
            self.whiteouts.clear();
            self.is_opaque = false;
        }
    }

    /// Returns the child `name` as a directory, which replaces anything else.
    fn subdirectory(&mut self, name: &OsStr, created: &mut usize) -> &mut Self {
        if !matches!(self.children.get(name), Some(Node::Directory(_))) {
            // Either may hide a directory of a lower layer, which must not show again.
            let is_opaque = self.whiteouts.remove(name) || self.children.contains_key(name);
            let new = Self { layer: self.layer, is_opaque, ..Self::default() };
            self.children.insert(name.into(), Node::Directory(Box::new(new)));
            *created += 1;
        }
        let Some(Node::Directory(child)) = self.children.get_mut(name) else { unreachable!() };
        child.mark_changed(self.layer);
        child
    }

    /// A whiteout applies only to lower layers, wherever it is in the archive.
    fn hide_lower_child(&mut self, name: &OsStr) {
        match self.children.get_mut(name) {
            Some(child) if child.layer() < self.layer => {
                self.children.remove(name);
                self.whiteouts.insert(name.into());
            }
            Some(Node::Directory(child)) => child.hide_lower_children(),
            _ => {}
        }
    }

    fn hide_lower_children(&mut self) {
        if !self.is_opaque {
            let names: Vec<_> = self.children.keys().cloned().collect();
            names.iter().for_each(|name| self.hide_lower_child(name));
            self.is_opaque = true;
        }
    }
}

impl Tree {
    /// Adds a layer on top.
    pub fn apply(&mut self, entries: Vec<Entry>) -> Result<()> {
        self.layer += 1;
        self.entries += entries.len();
        ensure!(self.entries <= MAX_ENTRIES, "the image has more than {MAX_ENTRIES} entries");
        self.root.mark_changed(self.layer);
        for entry in entries {
            let entry = Arc::new(entry);
            self.apply_entry(&entry).with_context(|| format!("entry {:?}", entry.path))?;
            ensure!(
                self.directories <= MAX_DIRECTORIES,
                "the image has more than {MAX_DIRECTORIES} directories"
            );
        }
        Ok(())
    }

    fn apply_entry(&mut self, entry: &Arc<Entry>) -> Result<()> {
        let path = Path::new(&entry.path);
        let Some(name) = path.file_name() else {
            ensure!(entry.kind == Kind::Directory, "the root is not a directory");
            return Ok(());
        };
        let layer = self.layer;
        let leaf = match &entry.kind {
            Kind::HardLink(target) => self.link_to(Path::new(target))?,
            _ => Leaf { layer, content_layer: layer, entry: entry.clone(), lower_file: None },
        };
        let mut parent_path = self.resolve(path)?;
        parent_path.pop();
        let mut parent = &mut self.root;
        for name in &parent_path {
            parent = parent.subdirectory(name, &mut self.directories);
        }

        if name == OPAQUE_MARKER {
            parent.hide_lower_children();
        } else if let Some(hidden) = name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
            parent.hide_lower_child(OsStr::from_bytes(hidden));
        } else if entry.kind == Kind::Directory {
            let directory = parent.subdirectory(name, &mut self.directories);
            directory.attributes = Some(entry.attributes.clone());
        } else if entry.kind != Kind::Device {
            parent.whiteouts.remove(name);
            parent.children.insert(name.into(), Node::Leaf(leaf));
        }
        Ok(())
    }

    fn link_to(&self, target: &Path) -> Result<Leaf> {
        let path = self.resolve(target)?;
        let Some(Node::Leaf(leaf)) = self.get(&path) else {
            bail!("the hard link's target {target:?} is not a file of the image");
        };
        let mut link = leaf.clone();
        if leaf.layer < self.layer {
            link.layer = self.layer;
            link.lower_file = Some((leaf.layer, path));
        }
        Ok(link)
    }

    fn get(&self, path: &Path) -> Option<&Node> {
        let mut directory = &self.root;
        for name in path.parent()? {
            let Node::Directory(child) = directory.children.get(name)? else { return None };
            directory = child;
        }
        directory.children.get(path.file_name()?)
    }

    /// Follows the symbolic links among a path's parents, as a process in the image would: neither
    /// `..` nor an absolute link leads above the root.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        let mut pending: Vec<_> = path.parent().unwrap_or(path).components().rev().collect();
        let mut resolved = PathBuf::new();
        // The directory at each component of `resolved`, if it exists.
        let mut directories: Vec<Option<&Directory>> = Vec::new();
        let mut steps = pending.len();
        while let Some(component) = pending.pop() {
            ensure!(steps <= MAX_STEPS, "the path has too many components or symbolic links");
            match component {
                Component::RootDir => {
                    resolved.clear();
                    directories.clear();
                }
                Component::ParentDir => {
                    resolved.pop();
                    directories.pop();
                }
                Component::Normal(name) => {
                    let current = directories.last().copied().unwrap_or(Some(&self.root));
                    let child = match current.and_then(|current| current.children.get(name)) {
                        Some(Node::Leaf(leaf)) => {
                            if let Kind::Symlink(target) = &leaf.entry.kind {
                                let before = pending.len();
                                pending.extend(Path::new(target).components().rev());
                                steps += pending.len() - before;
                                continue;
                            }
                            // As in Docker, an implied directory replaces a lower layer's file.
                            ensure!(leaf.layer < self.layer, "{name:?} is not a directory");
                            None
                        }
                        Some(Node::Directory(child)) => Some(&**child),
                        None => None,
                    };
                    resolved.push(name);
                    directories.push(child);
                }
                Component::CurDir | Component::Prefix(_) => {}
            }
        }
        resolved.extend(path.file_name());
        ensure!(
            directories.len() < MAX_DEPTH,
            "the path is more than {MAX_DEPTH} directories deep"
        );
        ensure!(
            resolved.as_os_str().len() <= MAX_PATH_BYTES,
            "the path is longer than {MAX_PATH_BYTES} bytes"
        );
        Ok(resolved)
    }
}
