//! Writes the content of a layer's files as numbered objects, unless the store already has it.

use crate::image::store::Identity;
use crate::image::store::layers::Layers;
use crate::image::store::objects::{Hash, Object};
use anyhow::{Context, Result};
use rustix::fs::{AtFlags, OFlags, openat, unlinkat};
use sha2::{Digest, Sha256};
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, fchown};
use std::path::Path;

/// A file up to this size is hashed in memory, so that a duplicate is never written.
const BUFFER_BYTES: u64 = 4 << 20;
pub const BLOCK_BYTES: u64 = 4096;
const TRUNCATED: &str = "the archive ends in the middle of the file";

pub struct ContentWriter<'a> {
    layers: &'a Layers,
    /// Whether the objects are for stubs. Otherwise each becomes a plain file.
    is_shared: bool,
    dir: File,
    buffer: Vec<u8>,
    /// The numbers of this layer's objects.
    numbers: HashMap<Hash, u32>,
    count: u32,
    bytes: u64,
}

impl<'a> ContentWriter<'a> {
    pub fn create(layers: &'a Layers, dir: &Path, is_shared: bool) -> Result<Self> {
        layers.layout.create_dir(dir)?;
        let dir = File::open(dir)?;
        Ok(Self {
            layers,
            is_shared,
            dir,
            buffer: Vec::new(),
            numbers: HashMap::new(),
            count: 0,
            bytes: 0,
        })
    }

    /// The disk space of what was written.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add(&mut self, data: &mut dyn Read, size: u64, is_sparse: bool) -> Result<Object> {
        let number = self.count;
        self.count += 1;
        let name = number.to_string();
        let hash = if size <= BUFFER_BYTES && !is_sparse {
            self.add_small(data, size, &name)?
        } else {
            self.add_large(data, size, is_sparse, &name)?
        };
        let number = hash.map_or(number, |hash| *self.numbers.entry(hash).or_insert(number));
        Ok(Object { number, size, hash })
    }

    fn add_small(&mut self, data: &mut dyn Read, size: u64, name: &str) -> Result<Option<Hash>> {
        let size = self.fill_buffer(data, size)?;
        let content = &self.buffer[..size];
        let hash: Option<Hash> = self.is_shared.then(|| Sha256::digest(content).into());
        let is_stored = hash.is_some_and(|hash| {
            self.numbers.contains_key(&hash) || self.layers.hashes.link(&hash, &self.dir, name)
        });
        if !is_stored {
            self.create_file(name)?.write_all(content)?;
            self.bytes += (size as u64).next_multiple_of(BLOCK_BYTES);
        }
        Ok(hash)
    }

    fn add_large(
        &mut self,
        data: &mut dyn Read,
        size: u64,
        is_sparse: bool,
        name: &str,
    ) -> Result<Option<Hash>> {
        let file = self.create_file(name)?;
        let mut hasher = self.is_shared.then(Sha256::new);
        let piece_bytes = if is_sparse { BLOCK_BYTES } else { 256 << 10 };
        let mut written = 0;
        for offset in (0..size).step_by(piece_bytes as usize) {
            let length = self.fill_buffer(data, piece_bytes.min(size - offset))?;
            let piece = &self.buffer[..length];
            if let Some(hasher) = &mut hasher {
                hasher.update(piece);
            }
            if !is_sparse || *piece != [0; BLOCK_BYTES as usize][..length] {
                file.write_all_at(piece, offset)?;
                written += length as u64;
            }
        }
        file.set_len(size)?;

        let hash: Option<Hash> = hasher.map(|hasher| hasher.finalize().into());
        match hash {
            Some(hash) if self.numbers.contains_key(&hash) => {
                unlinkat(&self.dir, name, AtFlags::empty())?;
            }
            Some(hash) if self.layers.hashes.replace(&hash, &self.dir, name)? => {}
            _ => self.bytes += written.next_multiple_of(BLOCK_BYTES),
        }
        Ok(hash)
    }

    fn fill_buffer(&mut self, data: &mut dyn Read, size: u64) -> Result<usize> {
        let size = size as usize;
        if self.buffer.len() < size {
            self.buffer = vec![0; size.next_power_of_two()];
        }
        data.read_exact(&mut self.buffer[..size]).context(TRUNCATED)?;
        Ok(size)
    }

    /// Overlayfs opens an object as the image's root, after checking the stub's permissions.
    fn create_file(&self, name: &str) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(&self.dir, name, flags, 0o600.into())?);
        let identity = self.layers.layout.identity;
        if identity == Identity::Root {
            let (uid, gid) = identity.root_ids();
            fchown(&file, Some(uid), Some(gid))?;
        }
        Ok(file)
    }
}
