//! The images and files of one chunk of episodes. They are packed apart from the transcripts, so
//! that the browser decompresses them only when one is opened.

use super::document::pack;
use crate::base::digest;
use serde::Serialize;
use std::collections::HashMap;

/// The episodes of a page share this much, within the two limits below.
const PAGE_BYTES: usize = 256 << 20;
const MIN_EPISODE_BYTES: usize = 16 << 10;
const MAX_EPISODE_BYTES: usize = 8 << 20;
const PACK_BYTES: usize = 2 << 20;

/// The index of a pack in its chunk, and the offset and the length of some content in that pack.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Location(usize, usize, usize);

#[derive(Default)]
pub struct Attachments {
    /// How much each episode may attach.
    pub episode_bytes: usize,
    /// How much the current episode still may.
    pub bytes_left: usize,
    packs: Vec<String>,
    open_pack: Vec<u8>,
    /// The samples of a task mostly have the same files.
    by_digest: HashMap<String, Location>,
}

impl Attachments {
    pub fn new(episodes_in_page: usize) -> Self {
        let share = PAGE_BYTES / episodes_in_page.max(1);
        Self { episode_bytes: share.clamp(MIN_EPISODE_BYTES, MAX_EPISODE_BYTES), ..Self::default() }
    }

    pub fn start_episode(&mut self) {
        self.bytes_left = self.episode_bytes;
    }

    /// Returns `None` if the episode has no room for the content.
    pub fn add(&mut self, content: &[u8]) -> Option<Location> {
        self.bytes_left = self.bytes_left.checked_sub(content.len())?;
        let location = self.by_digest.entry(digest(content)).or_insert_with(|| {
            if self.open_pack.len() >= PACK_BYTES {
                self.packs.push(pack(&std::mem::take(&mut self.open_pack)));
            }
            let location = Location(self.packs.len(), self.open_pack.len(), content.len());
            self.open_pack.extend(content);
            location
        });
        Some(*location)
    }

    pub fn finish(mut self) -> Vec<String> {
        if !self.by_digest.is_empty() {
            self.packs.push(pack(&self.open_pack));
        }
        self.packs
    }

    #[cfg(test)]
    pub fn content(&self, Location(pack, offset, length): Location) -> &[u8] {
        assert_eq!(pack, self.packs.len(), "the pack is already compressed");
        &self.open_pack[offset..][..length]
    }
}
