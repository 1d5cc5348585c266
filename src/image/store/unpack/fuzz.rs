//! The part of the unpacker that interprets untrusted bytes, for the fuzzer.

use super::read::{Totals, read_entries};
use super::tree::{Directory, Node, Tree};
use crate::image::store::objects::Object;
use anyhow::ensure;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

/// Reads a tar archive, stacks it on itself, and returns every path that would be written.
pub fn paths_of_layer(mut tar: &[u8]) -> anyhow::Result<Vec<PathBuf>> {
    let entries = read_entries(&mut tar, &Totals::default(), &mut |data, size, _| {
        ensure!(size <= 1 << 20, "the file would slow the fuzzer down");
        io::copy(&mut data.take(size), &mut io::sink())?;
        Ok(Object { number: 0, size, hash: None })
    })?;
    let mut tree = Tree::default();
    let mut paths = Vec::new();
    for _ in 0..2 {
        tree.apply(entries.clone())?;
        list(&tree.root, Path::new(""), &mut paths);
    }
    Ok(paths)
}

fn list(directory: &Directory, path: &Path, paths: &mut Vec<PathBuf>) {
    paths.extend(directory.whiteouts.iter().map(|name| path.join(name)));
    for (name, child) in &directory.children {
        paths.push(path.join(name));
        match child {
            Node::Directory(child) => list(child, &path.join(name), paths),
            Node::Leaf(leaf) => paths.extend(leaf.lower_file.iter().map(|(_, path)| path.clone())),
        }
    }
}
