//! Writes what the topmost layer of a `Tree` changed, in the form that overlayfs reads.

use super::attributes::AttributeWriter;
use super::content::BLOCK_BYTES;
use super::entry::{Attributes, Entry, Kind};
use super::tree::{Directory, Leaf, Node, Tree};
use crate::image::store::layers::Layers;
use crate::image::store::layout::Id;
use crate::image::store::objects::make_stub;
use anyhow::{Context, Result};
use rayon::prelude::*;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, XattrFlags};
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The attributes of a directory that no layer has an entry for.
static IMPLIED: Attributes =
    Attributes { mode: 0o755, uid: 0, gid: 0, modified: (0, 0), xattrs: Vec::new() };

/// A directory that the layer changed. Paths start with `.`.
struct Changed<'a> {
    path: PathBuf,
    directory: &'a Directory,
    /// Its new files, without the later names of those that have several.
    leaves: Vec<(&'a OsStr, &'a Leaf)>,
    /// Whether overlayfs merges it with lower layers. Otherwise it would list whiteouts.
    is_merged: bool,
}

#[derive(Default)]
struct Plan<'a> {
    /// Parents first.
    directories: Vec<Changed<'a>>,
    first_names: HashMap<*const Entry, PathBuf>,
    /// The original and the link.
    hard_links: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Plan<'a> {
    fn add(&mut self, path: PathBuf, directory: &'a Directory, is_merged: bool) {
        let index = self.directories.len();
        let leaves = Vec::new();
        self.directories.push(Changed { path: path.clone(), directory, leaves, is_merged });
        for (name, child) in &directory.children {
            match child {
                _ if child.layer() != directory.layer => {}
                Node::Directory(child) => {
                    self.add(path.join(name), child, is_merged && !child.is_opaque)
                }
                Node::Leaf(leaf) => {
                    if !self.add_hard_link(&path, name, leaf) {
                        self.directories[index].leaves.push((name, leaf));
                    }
                }
            }
        }
    }

    /// Returns whether the file already has a name in this layer.
    fn add_hard_link(&mut self, parent: &Path, name: &OsStr, leaf: &Leaf) -> bool {
        let is_shared = Arc::strong_count(&leaf.entry) > 1;
        if !is_shared || leaf.lower_file.is_some() {
            return false;
        }
        let path = parent.join(name);
        let first = self.first_names.entry(Arc::as_ptr(&leaf.entry)).or_insert(path.clone());
        let is_link = *first != path;
        if is_link {
            self.hard_links.push((first.clone(), path));
        }
        is_link
    }
}

struct Writer<'a> {
    layers: &'a Layers,
    /// The image's layers, up to this one.
    ids: &'a [Id],
    root: File,
    objects: File,
    attributes: AttributeWriter,
}

/// Creates `layer/fs` in `staging`, from the content in `objects`. Returns the disk space of its
/// directories.
pub fn write_layer(tree: &Tree, layers: &Layers, staging: &Path, ids: &[Id]) -> Result<u64> {
    let mut plan = Plan::default();
    plan.add(".".into(), &tree.root, true);
    let root = staging.join("layer/fs");
    layers.layout.create_dir(&root)?;
    let writer = Writer {
        layers,
        ids,
        root: File::open(root)?,
        objects: File::open(staging.join("objects"))?,
        attributes: AttributeWriter::new(layers.layout.identity),
    };

    let below_root = &plan.directories[1..];
    for Changed { path, .. } in below_root {
        fs::mkdirat(&writer.root, path, Mode::RWXU).with_context(|| describe(path))?;
    }
    plan.directories.par_iter().try_for_each(|changed| writer.fill(changed))?;
    for (original, link) in &plan.hard_links {
        fs::linkat(&writer.root, original, &writer.root, link, AtFlags::empty())
            .with_context(|| describe(link))?;
    }
    // Children first, since a directory's mode may lock its owner out.
    for Changed { path, directory, .. } in below_root.iter().rev() {
        let attributes = directory.attributes.as_ref().unwrap_or(&IMPLIED);
        let file = writer.open_dir(path)?;
        writer.attributes.set(&file, path, attributes).with_context(|| describe(path))?;
    }
    writer.attributes.finish(writer.root)?;
    Ok(plan.directories.len() as u64 * BLOCK_BYTES)
}

fn describe(path: &Path) -> String {
    format!("entry {:?}", path.strip_prefix(".").unwrap_or(path))
}

impl Writer<'_> {
    /// The tree has already resolved the path, so the flags only guard against a bug there.
    fn open_dir(&self, path: &Path) -> Result<File> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(fs::openat2(&self.root, path, flags, Mode::empty(), resolve)?.into())
    }

    fn fill(&self, changed: &Changed) -> Result<()> {
        let Changed { path, directory, leaves, is_merged } = changed;
        let dir = self.open_dir(path)?;
        // Overlayfs ignores the attribute on the root, which relies on its whiteouts.
        if *is_merged {
            directory.whiteouts.iter().try_for_each(|name| create_whiteout(&dir, name))?;
        } else if directory.is_opaque {
            fs::fsetxattr(&dir, c"user.overlay.opaque", b"y", XattrFlags::empty())?;
        }
        for &(name, leaf) in leaves {
            let path = path.join(name);
            self.create(&dir, changed, &path, leaf).with_context(|| describe(&path))?;
        }
        Ok(())
    }

    fn create(&self, dir: &File, parent: &Changed, path: &Path, leaf: &Leaf) -> Result<()> {
        let name = path.file_name().unwrap_or_default();
        let Entry { kind, attributes, .. } = &*leaf.entry;
        let private = Mode::RUSR | Mode::WUSR;
        let open = |flags| {
            let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            fs::openat(dir, name, flags, private).map(File::from)
        };
        let create = || open(OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL);
        let file = match (kind, &leaf.lower_file) {
            (Kind::Device | Kind::Directory | Kind::HardLink(_), _) => {
                unreachable!("the tree has no such leaves")
            }
            (_, Some((layer, original))) => {
                let original =
                    self.layers.layout.layer(self.ids[layer - 1]).join("fs").join(original);
                let parent = parent.directory.attributes.as_ref().unwrap_or(&IMPLIED);
                return self.attributes.defer_link(&original, path, parent);
            }
            (Kind::Symlink(target), _) => {
                fs::symlinkat(target, dir, name)?;
                return self.attributes.set_on_symlink(&self.root, path, attributes);
            }
            (Kind::Fifo, _) => {
                fs::mknodat(dir, name, FileType::Fifo, private, 0)?;
                open(OFlags::RDONLY | OFlags::NONBLOCK)?
            }
            (Kind::File(None), _) => create()?,
            (Kind::File(Some(object)), _) if self.layers.supports_stubs => {
                let file = create()?;
                make_stub(&file, self.ids[leaf.layer - 1], object.number, object.size)?;
                file
            }
            (Kind::File(Some(object)), _) => {
                fs::renameat(&self.objects, object.number.to_string(), dir, name)?;
                open(OFlags::RDONLY)?
            }
        };
        self.attributes.set(&file, path, attributes)
    }
}

fn create_whiteout(dir: &File, name: &OsStr) -> rustix::io::Result<()> {
    fs::mknodat(dir, name, FileType::CharacterDevice, Mode::empty(), 0)
}
