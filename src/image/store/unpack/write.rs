//! Writes an overlayfs layer: a whole `Tree` as stubs, or what its topmost layer changed as plain
//! files.

use super::attributes::AttributeWriter;
use super::content::BLOCK_BYTES;
use super::entry::{Attributes, Entry, Kind};
use super::plan::PlannedLayer;
use super::tree::{Directory, Leaf, Node, Tree};
use crate::image::store::layers::{LayerKind, Layers};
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
struct Listing<'a> {
    /// Whether to list the files of all layers.
    is_whole: bool,
    /// Parents first.
    directories: Vec<Changed<'a>>,
    first_names: HashMap<*const Entry, PathBuf>,
    /// The original and the link.
    hard_links: Vec<(PathBuf, PathBuf)>,
}

impl<'a> Listing<'a> {
    fn add(&mut self, path: PathBuf, directory: &'a Directory, is_merged: bool) {
        let index = self.directories.len();
        let leaves = Vec::new();
        self.directories.push(Changed { path: path.clone(), directory, leaves, is_merged });
        for (name, child) in &directory.children {
            match child {
                _ if !self.is_whole && child.layer() != directory.layer => {}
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
        if !is_shared || !self.is_whole && leaf.lower_file.is_some() {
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
    /// The stored layer for each of the tree's layers.
    sources: Vec<&'a PlannedLayer>,
    uses_stubs: bool,
    root: File,
    objects: File,
    attributes: AttributeWriter,
}

pub struct Written {
    pub directory_bytes: u64,
    pub stubs: u64,
}

/// Creates the last of `planned` as `layer/fs` in `staging`. Plain files are moved from `objects`.
pub fn write_layer(
    tree: &Tree,
    layers: &Layers,
    staging: &Path,
    planned: &[PlannedLayer],
) -> Result<Written> {
    let uses_stubs = planned.last().is_some_and(|layer| layer.kind == LayerKind::Stubs);
    let mut listing = Listing { is_whole: uses_stubs, ..Listing::default() };
    listing.add(".".into(), &tree.root, !uses_stubs);
    let root = staging.join("layer/fs");
    layers.layout.create_dir(&root)?;
    let writer = Writer {
        layers,
        sources: planned.iter().filter(|layer| layer.kind != LayerKind::Stubs).collect(),
        uses_stubs,
        root: File::open(root)?,
        objects: File::open(staging.join("objects"))?,
        attributes: AttributeWriter::new(layers.layout.identity),
    };

    let below_root = &listing.directories[1..];
    for Changed { path, .. } in below_root {
        fs::mkdirat(&writer.root, path, Mode::RWXU).with_context(|| describe(path))?;
    }
    listing.directories.par_iter().try_for_each(|changed| writer.fill(changed))?;
    for (original, link) in &listing.hard_links {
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
    let files = listing.directories.iter().map(|changed| changed.leaves.len() as u64).sum();
    Ok(Written {
        directory_bytes: listing.directories.len() as u64 * BLOCK_BYTES,
        stubs: if uses_stubs { files } else { 0 },
    })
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
        } else if directory.is_opaque && !self.uses_stubs {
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
        let source = self.sources[leaf.content_layer - 1];
        let is_object = source.kind == LayerKind::Objects;
        let file = match (kind, &leaf.lower_file) {
            (Kind::Device | Kind::Directory | Kind::HardLink(_), _) => {
                unreachable!("the tree has no such leaves")
            }
            (_, Some((layer, original))) if !is_object => {
                let original =
                    self.layers.layout.layer(self.sources[layer - 1].id).join("fs").join(original);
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
            (Kind::File(Some(object)), _) if self.uses_stubs => {
                let file = create()?;
                make_stub(&file, source.id, object.number, object.size)?;
                file
            }
            // A hard link to a stub would be a stub above the lowest layer.
            (Kind::File(Some(object)), _) if is_object => {
                let path = self.layers.layout.objects(source.id).join(object.number.to_string());
                let mut file = create()?;
                std::io::copy(&mut File::open(path)?, &mut file)?;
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
