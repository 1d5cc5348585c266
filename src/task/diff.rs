//! A human-readable diff of the agent's changes to its workspace. It is computed while the
//! submission is downloaded, since the initial files are only available then.

use crate::base::text;
use crate::guest::protocol::GENERATED_DIRS;
use crate::sandbox::{ArchiveChunk, Entry, Files};
use similar::TextDiff;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::time::Duration;

pub const FILE_NAME: &str = "submission.diff";
/// Lists the changed paths, for a family that stores no copy of the workspace.
pub const LISTING_NAME: &str = "changes.txt";
pub const MAX_FILE_BYTES: u64 = 256 << 10;
/// The size budget for diffs of the task's own files. New files have a separate budget of the same
/// size, so that they can't crowd those out.
pub const BUDGET_BYTES: usize = 1 << 20;
/// After this long, the rest of a file's diff is approximated.
const TIMEOUT: Duration = Duration::from_millis(50);
const NO_FILE: &str = "/dev/null";

pub struct Diff<'a> {
    at_start: &'a Files,
    still_present: HashSet<&'a str>,
    current: Option<IncomingFile<'a>>,
    by_path: BTreeMap<String, String>,
    existing_files_budget: usize,
    new_files_budget: usize,
    omitted: usize,
}

struct IncomingFile<'a> {
    path: String,
    /// The part of the initial content that has yet to be matched; `None` after a mismatch.
    unmatched: Option<&'a [u8]>,
    /// `None` if the content is not to be shown.
    content: Option<Vec<u8>>,
}

/// What is at a changed path, before or after the change.
#[derive(Clone, Copy)]
pub enum Version<'a> {
    Absent,
    /// A file that is too large or too uninteresting to show.
    Hidden,
    Content(&'a [u8]),
}

/// Whether the file was probably written by a tool rather than by the agent.
pub fn is_generated(path: &str) -> bool {
    path.split('/').any(|name| GENERATED_DIRS.contains(&name))
}

pub fn as_text(content: &[u8]) -> Option<&str> {
    if content.len() as u64 > MAX_FILE_BYTES {
        return None;
    }
    str::from_utf8(content).ok().filter(|text| !text.contains('\0'))
}

fn link(target: impl AsRef<Path>) -> Vec<u8> {
    format!("a link to {}\n", target.as_ref().display()).into()
}

impl<'a> Version<'a> {
    fn name(self, side: &str, path: &str) -> String {
        match self {
            Self::Absent => NO_FILE.into(),
            _ => format!("{side}/{}", text::one_line(path)),
        }
    }

    fn text(self) -> Option<&'a str> {
        match self {
            Self::Absent => Some(""),
            Self::Hidden => None,
            Self::Content(content) => as_text(content),
        }
    }
}

/// One file's part of a unified diff.
pub fn file_diff(path: &str, before: Version<'_>, after: Version<'_>) -> String {
    let (from, to) = (before.name("a", path), after.name("b", path));
    match before.text().zip(after.text()) {
        Some((old, new)) => {
            let lines = TextDiff::configure().timeout(TIMEOUT).diff_lines(old, new);
            format!("--- {from}\n+++ {to}\n{}", lines.unified_diff())
        }
        None => format!("Files {from} and {to} differ\n"),
    }
}

impl<'a> Diff<'a> {
    pub fn new(at_start: &'a Files) -> Self {
        Self {
            at_start,
            still_present: HashSet::new(),
            current: None,
            by_path: BTreeMap::new(),
            existing_files_budget: BUDGET_BYTES,
            new_files_budget: BUDGET_BYTES,
            omitted: 0,
        }
    }

    pub fn observe(&mut self, chunk: &ArchiveChunk) {
        if let ArchiveChunk::Data { bytes } = chunk {
            if let Some(file) = &mut self.current {
                file.unmatched = file.unmatched.and_then(|rest| rest.strip_prefix(&**bytes));
                if let Some(content) = &mut file.content {
                    content.extend(bytes);
                }
            }
            return;
        }
        self.end_file();
        let (ArchiveChunk::File { path, .. } | ArchiveChunk::Link { path, .. }) = chunk else {
            return;
        };
        let path = path.to_string_lossy().into_owned();
        let before = self.at_start.get_key_value(&path);
        if let Some((path, _)) = before {
            self.still_present.insert(path);
        }
        match (chunk, before.map(|(_, entry)| entry)) {
            (ArchiveChunk::Link { target, .. }, Some(Entry::Link { target: was }))
                if target == was => {}
            (ArchiveChunk::Link { target, .. }, _) => {
                self.record(path, Version::Content(&link(target)))
            }
            (ArchiveChunk::File { size, .. }, before) => {
                let unmatched = match before {
                    Some(Entry::File { content, .. }) => Some(&**content),
                    _ => None,
                };
                let is_shown =
                    *size <= MAX_FILE_BYTES && (before.is_some() || !is_generated(&path));
                self.current =
                    Some(IncomingFile { path, unmatched, content: is_shown.then(Vec::new) });
            }
            _ => {}
        }
    }

    fn end_file(&mut self) {
        let Some(file) = self.current.take() else { return };
        let is_unchanged = file.unmatched == Some(&[]);
        if !is_unchanged {
            self.record(
                file.path,
                file.content.as_deref().map_or(Version::Hidden, Version::Content),
            );
        }
    }

    fn record(&mut self, path: String, after: Version<'_>) {
        let link_before;
        let before = match self.at_start.get(&path) {
            Some(Entry::File { content, .. }) => Some(content),
            Some(Entry::Link { target }) => {
                link_before = link(target);
                Some(&link_before)
            }
            _ => None,
        };
        let budget = if before.is_some() {
            &mut self.existing_files_budget
        } else {
            &mut self.new_files_budget
        };
        if *budget == 0 {
            self.omitted += 1;
            return;
        }
        let before = before.map_or(Version::Absent, |content| Version::Content(content));
        let section = file_diff(&path, before, after);
        *budget = budget.saturating_sub(section.len());
        self.by_path.insert(path, section);
    }

    /// Returns a unified diff, sorted by path.
    pub fn finish(mut self) -> String {
        self.end_file();
        for (path, entry) in self.at_start {
            if *entry != Entry::Dir && !self.still_present.contains(path.as_str()) {
                self.record(path.clone(), Version::Absent);
            }
        }
        let mut diff: String = self.by_path.into_values().collect();
        if self.omitted > 0 {
            diff += &format!("And {} not shown\n", text::pluralize(self.omitted, "more file"));
        }
        diff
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
            for bytes in text.as_bytes().chunks(3) {
                diff.observe(&ArchiveChunk::Data { bytes: bytes.into() });
            }
        }
        diff.finish()
    }

    #[test]
    fn new_files_do_not_crowd_out_the_tasks_own_files() {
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
