//! What an agent changed in its workspace, for people to read. It is made as the submission
//! arrives, since only then are the starting files at hand.

use crate::base::text;
use crate::sandbox::{ArchiveChunk, Entry, Files};
use similar::TextDiff;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

pub const FILE_NAME: &str = "submission.diff";
const MAX_FILE_BYTES: u64 = 256 << 10;
/// For the task's own files, and as much again for new ones, which then can't crowd them out.
const ROOM: usize = 1 << 20;
/// After this, the rest of a file's diff is coarse.
const TIMEOUT: Duration = Duration::from_millis(50);
const NO_FILE: &str = "/dev/null";

pub struct Diff<'a> {
    at_start: &'a Files,
    still_there: HashSet<&'a str>,
    arriving: Option<Arriving<'a>>,
    by_path: BTreeMap<String, String>,
    /// For the task's own files, and for new ones.
    room: [usize; 2],
    left_out: usize,
}

struct Arriving<'a> {
    path: String,
    /// What is left to match of the file at the start, for as long as it matches.
    unmatched: Option<&'a [u8]>,
    /// `None` if it is not to be shown.
    content: Option<Vec<u8>>,
}

/// Whether a program, more likely than the agent, wrote the file.
fn is_generated(path: &str) -> bool {
    let names = [".git", ".venv", "venv", "node_modules", ".pytest_cache"];
    path.split('/').any(|name| names.contains(&name))
}

fn as_text(content: &[u8]) -> Option<&str> {
    let is_short = content.len() as u64 <= MAX_FILE_BYTES;
    is_short.then(|| str::from_utf8(content).ok().filter(|text| !text.contains('\0')))?
}

fn link(target: impl AsRef<Path>) -> Vec<u8> {
    format!("a link to {}\n", target.as_ref().display()).into()
}

impl<'a> Diff<'a> {
    pub fn new(at_start: &'a Files) -> Self {
        let (still_there, by_path) = Default::default();
        Self { at_start, still_there, arriving: None, by_path, room: [ROOM; 2], left_out: 0 }
    }

    pub fn observe(&mut self, piece: &ArchiveChunk) {
        if let ArchiveChunk::Data { bytes } = piece {
            if let Some(file) = &mut self.arriving {
                file.unmatched = file.unmatched.and_then(|rest| rest.strip_prefix(&**bytes));
                file.content.iter_mut().for_each(|content| content.extend(bytes));
            }
            return;
        }
        self.end_file();
        let (ArchiveChunk::File { path, .. } | ArchiveChunk::Link { path, .. }) = piece else {
            return;
        };
        let path = path.to_string_lossy().into_owned();
        let before = self.at_start.get_key_value(&path);
        self.still_there.extend(before.map(|(path, _)| path.as_str()));
        match (piece, before.map(|(_, entry)| entry)) {
            (ArchiveChunk::Link { target, .. }, Some(Entry::Link { target: was }))
                if target == was => {}
            (ArchiveChunk::Link { target, .. }, _) => self.note(path, Some(Some(&link(target)))),
            (ArchiveChunk::File { size, .. }, before) => {
                let unmatched = match before {
                    Some(Entry::File { content, .. }) => Some(&**content),
                    _ => None,
                };
                let is_shown =
                    *size <= MAX_FILE_BYTES && (before.is_some() || !is_generated(&path));
                self.arriving =
                    Some(Arriving { path, unmatched, content: is_shown.then(Vec::new) });
            }
            _ => {}
        }
    }

    fn end_file(&mut self) {
        if let Some(file) = self.arriving.take().filter(|file| file.unmatched != Some(&[])) {
            self.note(file.path, Some(file.content.as_deref()));
        }
    }

    /// `after` is `None` for a file that is gone, and holds `None` for one that is not shown.
    fn note(&mut self, path: String, after: Option<Option<&[u8]>>) {
        let link_before;
        let before = match self.at_start.get(&path) {
            Some(Entry::File { content, .. }) => Some(content),
            Some(Entry::Link { target }) => {
                link_before = link(target);
                Some(&link_before)
            }
            _ => None,
        };
        let room = &mut self.room[usize::from(before.is_none())];
        if *room == 0 {
            return self.left_out += 1;
        }
        let name = |side: &str, exists: bool| match exists {
            true => format!("{side}/{}", text::one_line(&path)),
            false => NO_FILE.into(),
        };
        let (from, to) = (name("a", before.is_some()), name("b", after.is_some()));
        let old = before.map_or(Some(""), |content| as_text(content));
        let new = after.map_or(Some(""), |content| as_text(content?));
        let section = match old.zip(new) {
            Some((old, new)) => {
                let lines = TextDiff::configure().timeout(TIMEOUT).diff_lines(old, new);
                format!("--- {from}\n+++ {to}\n{}", lines.unified_diff())
            }
            None => format!("Files {from} and {to} differ\n"),
        };
        *room = room.saturating_sub(section.len());
        self.by_path.insert(path, section);
    }

    /// A unified diff, in the order of the paths.
    pub fn finish(mut self) -> String {
        self.end_file();
        for (path, entry) in self.at_start {
            if *entry != Entry::Dir && !self.still_there.contains(path.as_str()) {
                self.note(path.clone(), None);
            }
        }
        let rest = format!("And {} not shown\n", text::pluralize(self.left_out, "more file"));
        self.by_path.into_values().chain((self.left_out > 0).then_some(rest)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn diff(before: &BTreeMap<String, String>, after: &BTreeMap<String, String>) -> String {
        let files =
            before.iter().map(|(path, text)| (path.clone(), Entry::file(&**text))).collect();
        let mut diff = Diff::new(&files);
        for (path, text) in after {
            let size = text.len() as u64;
            diff.observe(&ArchiveChunk::File {
                path: path.into(),
                mode: 0o644,
                size,
                modified: None,
            });
            text.as_bytes()
                .chunks(3)
                .for_each(|it| diff.observe(&ArchiveChunk::Data { bytes: it.into() }));
        }
        diff.finish()
    }

    #[test]
    fn new_files_leave_room_for_the_tasks_own() {
        let before = BTreeMap::from([("z".into(), "old\n".into())]);
        let mut after: BTreeMap<_, _> =
            (0..12).map(|n| (n.to_string(), "x".repeat(200_000))).collect();
        after.extend([("z".into(), "new\n".into()), (".git/config".into(), "[core]\n".into())]);
        let diff = diff(&before, &after);
        assert!(diff.starts_with("Files /dev/null and b/.git/config differ\n"));
        assert!(diff.ends_with("@@ -1 +1 @@\n-old\n+new\nAnd 6 more files not shown\n"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn exactly_the_changed_files_are_named(
            before in prop::collection::btree_map("[p-s]", "[x\n]{0,4}", 0..4),
            after in prop::collection::btree_map("[p-s]", "[x\n]{0,4}", 0..4),
        ) {
            let diff = diff(&before, &after);
            for path in ["p", "q", "r", "s"] {
                prop_assert_eq!(diff.contains(&format!("/{path}\n")), before.get(path) != after.get(path));
            }
        }
    }
}
