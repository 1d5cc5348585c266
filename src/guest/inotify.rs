//! File system events.

use super::{files, sys};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const ACCESS: u32 = 0x1;
pub const MODIFY: u32 = 0x2;
pub const ATTRIB: u32 = 0x4;
pub const OPEN: u32 = 0x20;
pub const MOVED_FROM: u32 = 0x40;
pub const MOVED_TO: u32 = 0x80;
pub const CREATE: u32 = 0x100;
pub const DELETE: u32 = 0x200;
pub const MOVE_SELF: u32 = 0x800;
/// The size of `inotify_event`, which the name follows.
const HEADER_BYTES: usize = 16;
/// Indexes of the header's four-byte fields.
const MASK_FIELD: usize = 1;
const NAME_LENGTH_FIELD: usize = 3;

pub struct Inotify(File);

pub struct Event {
    pub mask: u32,
    /// The entry of a watched directory that the event is about.
    pub name: OsString,
}

impl Inotify {
    pub fn new() -> io::Result<Self> {
        sys::new_inotify().map(Self)
    }

    /// Reports any use of the files below `root`. Listing a directory is not reported, since any
    /// `find /` does that.
    pub fn watch_tree(root: &Path) -> io::Result<Self> {
        let directory_events = MOVED_FROM | MOVED_TO | CREATE | DELETE | MOVE_SELF;
        let inotify = Self::new()?;
        inotify.watch(root, directory_events)?;
        files::walk(root, |path, metadata| {
            if metadata.is_dir() {
                inotify.watch(path, directory_events)?;
            } else if metadata.is_file() {
                inotify.watch(path, ACCESS | MODIFY | ATTRIB | OPEN)?;
            }
            Ok(true)
        })?;
        Ok(inotify)
    }

    pub fn watch(&self, path: &Path, mask: u32) -> io::Result<()> {
        sys::add_watch(&self.0, path, mask)
    }

    /// The events so far, or as many as fit in one read. It does not block.
    pub fn read(&mut self) -> Vec<Event> {
        let mut buffer = vec![0; 1 << 16];
        let length = self.0.read(&mut buffer).unwrap_or(0);
        let mut rest = &buffer[..length];
        let mut events = Vec::new();
        while let Some(header) = rest.split_off(..HEADER_BYTES) {
            let (fields, _) = header.as_chunks::<4>();
            let mask = u32::from_ne_bytes(fields[MASK_FIELD]);
            let name_bytes = u32::from_ne_bytes(fields[NAME_LENGTH_FIELD]);
            let padded = rest.split_off(..name_bytes as usize).unwrap_or_default();
            let name = padded.split(|&byte| byte == 0).next().unwrap_or_default();
            events.push(Event { mask, name: OsStr::from_bytes(name).into() });
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::mem::offset_of;

    #[test]
    fn event_masks_match_libc() {
        assert_eq!(ACCESS, libc::IN_ACCESS);
        assert_eq!(MODIFY, libc::IN_MODIFY);
        assert_eq!(ATTRIB, libc::IN_ATTRIB);
        assert_eq!(OPEN, libc::IN_OPEN);
        assert_eq!(MOVED_FROM, libc::IN_MOVED_FROM);
        assert_eq!(MOVED_TO, libc::IN_MOVED_TO);
        assert_eq!(CREATE, libc::IN_CREATE);
        assert_eq!(DELETE, libc::IN_DELETE);
        assert_eq!(MOVE_SELF, libc::IN_MOVE_SELF);
    }

    #[test]
    fn the_event_header_matches_libc() {
        assert_eq!(HEADER_BYTES, size_of::<libc::inotify_event>());
        assert_eq!(MASK_FIELD * 4, offset_of!(libc::inotify_event, mask));
        assert_eq!(NAME_LENGTH_FIELD * 4, offset_of!(libc::inotify_event, len));
    }
}
