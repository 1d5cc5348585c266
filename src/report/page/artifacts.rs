//! Lists an episode's artifacts for a page, with what is inside their archives.
//!
//! An agent may have made these files. So nothing is extracted to disk, no link is followed, names
//! are only text, and the number of entries and of decompressed bytes is bounded.

use super::attachments::{Attachments, Location};
use crate::base::text;
use crate::files::decompress;
use crate::model::Image;
use crate::task::diff::is_generated;
use indicatif::HumanBytes;
use serde::Serialize;
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

const MAX_ENTRIES: usize = 2000;
/// An episode may list one entry for this many bytes of its space for attachments.
const BYTES_PER_ENTRY: usize = 256;
/// For each entry that it may list, it may pass over this many directories and generated files.
const SKIPS_PER_ENTRY: usize = 10;
/// It may read this many times its space for attachments.
const READ_FACTOR: usize = 4;
const MAX_TEXT_BYTES: usize = 256 << 10;
const MAX_NAME_CHARS: usize = 300;
/// How many archives may be inside each other.
const MAX_DEPTH: usize = 3;

const IMAGES: [&str; 5] = [".png", ".jpg", ".jpeg", ".gif", ".webp"];
const TARS: [&str; 6] = [".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"];
const ZIPS: [&str; 3] = [".zip", ".whl", ".jar"];
const COMPRESSED: [&str; 5] = [".tgz", ".gz", ".bz2", ".xz", ".zst"];
const NO_ROOM: &str = "not shown, as the page has no room for it";

#[derive(Debug, Default, Serialize)]
pub struct Listing {
    entries: Vec<Entry>,
    /// What is left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
}

/// A file, a link or an archive. Directories appear only in paths.
#[derive(Debug, Default, Serialize)]
struct Entry {
    path: String,
    size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<Location>,
    /// Present if the content is an image. Any other content is text.
    #[serde(skip_serializing_if = "Option::is_none")]
    media_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inside: Option<Listing>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

impl Entry {
    fn new(path: &str, size: u64) -> Self {
        Self { path: text::one_line(&text::excerpt(path, MAX_NAME_CHARS)), size, ..Self::default() }
    }

    fn link(path: &str, target: &Path) -> Self {
        let target = text::one_line(&text::excerpt(&target.to_string_lossy(), MAX_NAME_CHARS));
        Self { note: Some(format!("a link to {target}")), ..Self::new(path, 0) }
    }
}

impl Listing {
    fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|earlier| earlier == note) {
            self.notes.push(note.into());
        }
    }
}

fn has_suffix(name: &str, suffixes: &[&str]) -> bool {
    let name = name.to_ascii_lowercase();
    suffixes.iter().any(|suffix| name.ends_with(suffix))
}

fn unreadable(error: &io::Error) -> String {
    text::one_line(&text::excerpt(&format!("can't be read: {error}"), MAX_NAME_CHARS))
}

struct Lister<'a> {
    attachments: &'a mut Attachments,
    entries_left: usize,
    skips_left: usize,
    read_bytes_left: usize,
    depth: usize,
}

/// Lists the files below `dir`, and attaches as many as there is room for.
pub fn list(dir: &Path, attachments: &mut Attachments) -> Listing {
    let entries_left = (attachments.episode_bytes / BYTES_PER_ENTRY).min(MAX_ENTRIES);
    let read_bytes_left = attachments.episode_bytes * READ_FACTOR;
    let skips_left = entries_left * SKIPS_PER_ENTRY;
    let mut lister = Lister { attachments, entries_left, skips_left, read_bytes_left, depth: 0 };
    let mut listing = Listing::default();
    match lister.list_dir(dir, &mut listing) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => listing.note(&unreadable(&error)),
        _ => {}
    }
    listing
}

impl Lister<'_> {
    /// Whether the listing must end here, in which case it gets a note.
    fn is_full(&self, listing: &mut Listing) -> bool {
        let is_full = self.entries_left == 0 || self.skips_left == 0;
        if is_full {
            listing.note("further files are not listed, as the page has no room for them");
        }
        is_full
    }

    /// Counts an entry, and returns whether it is to be listed.
    fn admits(&mut self, name: &str, is_dir: bool, listing: &mut Listing) -> bool {
        if is_generated(name) {
            listing.note("directories such as .git and node_modules are not listed");
        } else if !is_dir {
            self.entries_left -= 1;
            return true;
        }
        self.skips_left -= 1;
        false
    }

    fn list_dir(&mut self, root: &Path, listing: &mut Listing) -> io::Result<()> {
        let mut files = Vec::new();
        let mut dirs = VecDeque::from([PathBuf::new()]);
        while let Some(dir) = dirs.pop_front() {
            for entry in fs::read_dir(root.join(&dir))? {
                if self.is_full(listing) {
                    dirs.clear();
                    break;
                }
                let entry = entry?;
                let (path, kind) = (dir.join(entry.file_name()), entry.file_type()?);
                if self.admits(&path.to_string_lossy(), kind.is_dir(), listing) {
                    files.push((path, kind));
                } else if kind.is_dir() {
                    dirs.push_back(path);
                }
            }
        }
        // Archives come last, so that they can't take the room of the logs.
        files.sort_by_key(|(path, _)| (has_suffix(&path.to_string_lossy(), &TARS), path.clone()));
        for (path, kind) in files {
            let (name, path) = (path.to_string_lossy(), root.join(&path));
            if kind.is_symlink() {
                listing.entries.push(Entry::link(&name, &fs::read_link(path)?));
            } else if kind.is_file() {
                listing.entries.push(self.stored_file(&name, &path));
            }
        }
        Ok(())
    }

    fn stored_file(&mut self, name: &str, path: &Path) -> Entry {
        match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
            // Seeking passes over a large member without reading it.
            Ok((size, file)) if name.ends_with(".tar") => {
                let inside = self.inside(|lister, listing| lister.list_tar(file, listing));
                Entry { inside: Some(inside), ..Entry::new(name, size) }
            }
            Ok((size, mut file)) => self.file(name, size, &mut file),
            Err(error) => Entry { note: Some(unreadable(&error)), ..Entry::new(name, 0) },
        }
    }

    fn inside(&mut self, list: impl FnOnce(&mut Self, &mut Listing) -> io::Result<()>) -> Listing {
        let mut listing = Listing::default();
        self.depth += 1;
        if let Err(error) = list(self, &mut listing) {
            listing.note(&format!("the rest {}", unreadable(&error)));
        }
        self.depth -= 1;
        listing
    }

    fn list_tar(&mut self, file: impl Read + Seek, listing: &mut Listing) -> io::Result<()> {
        for member in tar::Archive::new(file).entries_with_seek()? {
            if self.is_full(listing) {
                break;
            }
            let mut member = member?;
            let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            if self.admits(&name, member.header().entry_type().is_dir(), listing) {
                listing.entries.push(match member.link_name()? {
                    Some(target) => Entry::link(&name, &target),
                    None => self.file(&name, member.size(), &mut member),
                });
            }
        }
        Ok(())
    }

    fn list_zip(&mut self, bytes: &[u8], listing: &mut Listing) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
        for index in 0..archive.len() {
            if self.is_full(listing) {
                break;
            }
            let mut member = archive.by_index(index)?;
            let name = String::from_utf8_lossy(member.name_raw()).into_owned();
            if self.admits(&name, member.is_dir(), listing) {
                listing.entries.push(self.file(&name, member.size(), &mut member));
            }
        }
        Ok(())
    }

    /// Reads at most `limit` bytes, and returns whether that was all.
    fn read(&mut self, file: &mut dyn Read, limit: usize) -> io::Result<(Vec<u8>, bool)> {
        let limit = limit.min(self.read_bytes_left);
        let mut bytes = Vec::new();
        let outcome = file.take(limit as u64 + 1).read_to_end(&mut bytes);
        let is_whole = bytes.len() <= limit;
        bytes.truncate(limit);
        self.read_bytes_left -= bytes.len();
        outcome.map(|_| (bytes, is_whole))
    }

    fn file(&mut self, name: &str, size: u64, file: &mut dyn Read) -> Entry {
        let mut entry = Entry::new(name, size);
        let outcome = if [&TARS[..], &ZIPS, &COMPRESSED].iter().any(|it| has_suffix(name, it)) {
            self.open_archive(name, &mut entry, file)
        } else if has_suffix(name, &IMAGES) {
            self.attach_image(&mut entry, file)
        } else {
            self.attach_text(&mut entry, file)
        };
        if let Err(error) = outcome {
            entry.note = Some(unreadable(&error));
        }
        entry
    }

    fn open_archive(
        &mut self,
        name: &str,
        entry: &mut Entry,
        file: &mut dyn Read,
    ) -> io::Result<()> {
        if self.depth >= MAX_DEPTH || entry.size > self.read_bytes_left as u64 {
            entry.note = Some("not opened, as it is too large or nested too deeply".into());
            return Ok(());
        }
        let (mut bytes, _) = self.read(file, entry.size as usize)?;
        if has_suffix(name, &ZIPS) {
            entry.inside = Some(self.inside(|lister, listing| lister.list_zip(&bytes, listing)));
            return Ok(());
        }
        if !has_suffix(name, &TARS) {
            return self.attach_text(entry, &mut decompress(&*bytes)?);
        }
        if has_suffix(name, &COMPRESSED) {
            // The other half is for reading its members.
            let limit = self.read_bytes_left / 2;
            let (plain, is_whole) = self.read(&mut decompress(&*bytes)?, limit)?;
            entry.note = (!is_whole).then(|| only_the_start(&plain));
            bytes = plain;
        }
        let list =
            |lister: &mut Self, listing: &mut _| lister.list_tar(Cursor::new(bytes), listing);
        entry.inside = Some(self.inside(list));
        Ok(())
    }

    fn attach_image(&mut self, entry: &mut Entry, file: &mut dyn Read) -> io::Result<()> {
        if entry.size > self.attachments.bytes_left.min(self.read_bytes_left) as u64 {
            entry.note = Some(NO_ROOM.into());
            return Ok(());
        }
        let (bytes, _) = self.read(file, entry.size as usize)?;
        entry.media_type = Image::media_type(&bytes);
        match entry.media_type {
            Some(_) => entry.content = self.attachments.add(&bytes),
            None => entry.note = Some("not a PNG, JPEG, GIF or WebP image".into()),
        }
        Ok(())
    }

    fn attach_text(&mut self, entry: &mut Entry, file: &mut dyn Read) -> io::Result<()> {
        let Attachments { episode_bytes, bytes_left, .. } = *self.attachments;
        let (bytes, is_whole) =
            self.read(file, MAX_TEXT_BYTES.min(episode_bytes / 4).min(bytes_left))?;
        if bytes.contains(&0) {
            entry.note = Some("a binary file".into());
        } else if bytes.is_empty() && !is_whole {
            entry.note = Some(NO_ROOM.into());
        } else {
            entry.content = self.attachments.add(&bytes);
            entry.note = (!is_whole).then(|| only_the_start(&bytes));
        }
        Ok(())
    }
}

fn only_the_start(bytes: &[u8]) -> String {
    format!("only the first {} are shown", HumanBytes(bytes.len() as u64))
}

#[cfg(test)]
mod tests {
    use super::*;
    use flate2::{Compression, write::GzEncoder};
    use proptest::prelude::*;
    use std::io::Write;

    /// With so many episodes, each has the least room.
    const MANY: usize = usize::MAX;

    /// Writes the names as they are, which the `tar` crate would refuse for some.
    fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut builder = tar::Builder::new(Vec::new());
        for (name, content) in files {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, *content).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    }

    fn zip(name: &str, content: &[u8]) -> Vec<u8> {
        let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
        writer.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(content).unwrap();
        writer.finish().unwrap().into_inner()
    }

    fn list_file(name: &str, content: &[u8], episodes: usize) -> (Entry, Attachments) {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join(name), content).unwrap();
        let mut attachments = Attachments::new(episodes);
        attachments.start_episode();
        let mut listing = list(dir.path(), &mut attachments);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
        (listing.entries.remove(0), attachments)
    }

    fn first(archive: &Entry) -> &Entry {
        &archive.inside.as_ref().unwrap().entries[0]
    }

    fn count(entry: &Entry) -> usize {
        1 + entry.inside.iter().flat_map(|listing| &listing.entries).map(count).sum::<usize>()
    }

    #[test]
    fn a_file_is_found_inside_three_kinds_of_archive() {
        let inner = gzip(&tar(&[("b.zip", &zip("../../notes", b"found"))]));
        let (outer, attachments) = list_file("s.tar", &tar(&[("a.tar.gz", &inner)]), 1);
        let notes = first(first(first(&outer)));
        assert_eq!(notes.path, "../../notes");
        assert_eq!(attachments.content(notes.content.unwrap()), b"found");
    }

    #[test]
    fn a_fourth_level_is_not_opened() {
        let nested = (0..5).fold(Vec::new(), |inner, _| zip("a.zip", &inner));
        let (outer, _) = list_file("a.zip", &nested, 1);
        assert!(first(first(first(&outer))).note.as_ref().unwrap().contains("nested too deeply"));
    }

    #[test]
    fn a_highly_compressed_archive_is_truncated_visibly() {
        let packed = gzip(&tar(&[("big", &vec![b'x'; 1 << 20]), ("after", b"")]));
        let (archive, attachments) = list_file("a.tgz", &packed, MANY);
        assert!(archive.note.as_ref().unwrap().starts_with("only the first"));
        assert_eq!(first(&archive).note.as_deref(), Some("only the first 4.00 KiB are shown"));
        assert_eq!(attachments.episode_bytes - attachments.bytes_left, 4096);
    }

    #[test]
    fn a_long_listing_is_truncated_visibly() {
        let (archive, _) = list_file("a.tar", &tar(&[("same", &b""[..]); 100]), MANY);
        assert_eq!(count(&archive), 64);
        assert!(archive.inside.unwrap().notes[0].starts_with("further files are not listed"));
    }

    #[test]
    fn a_link_is_not_followed() {
        let dir = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/etc", dir.path().join("link")).unwrap();
        let listing = list(dir.path(), &mut Attachments::new(1));
        let [link] = &listing.entries[..] else { panic!("{listing:?}") };
        assert_eq!((link.note.as_deref(), link.content), (Some("a link to /etc"), None));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_damaged_archive_is_listed_within_the_limits(
            name in "[a./\\x01]{1,12}", damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..4),
            kind in 0..3_usize,
        ) {
            let plain = tar(&[(&name, b"text"), ("b.zip", &zip(&name, b"text"))]);
            let archives = [("a.tgz", gzip(&plain)), ("a.zip", zip("a.tar", &plain)), ("a.tar", plain)];
            let (file_name, mut bytes) = archives[kind].clone();
            for (at, byte) in &damage {
                *at.get_mut(&mut bytes) = *byte;
            }
            let (archive, _) = list_file(file_name, &bytes, MANY);
            prop_assert!(count(&archive) <= 5);
            prop_assert!(!damage.is_empty() || count(&archive) >= 3);
            let json = serde_json::to_string(&archive).unwrap();
            prop_assert!(!json.contains("\\u0001"), "{}", json);
        }
    }
}
