//! One episode as people read it, in the terminal and on the page.

use super::transcript;
use crate::base::text;
use crate::results::EpisodeResult;
use crate::task::{diff, submission, swe};
use regex::Regex;
use serde::Serialize;
use serde_json::Value;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::LazyLock;

const MAX_FILES_LISTED: usize = 200;
const GRADER_OUTPUT: [&str; 5] = [
    "gate/grader.stdout",
    "gate/grader.stderr",
    "grader.stdout",
    "grader.stderr",
    "test_output.txt",
];
/// A diff is read whole more often than a command's output is.
const DIFF_ALLOWANCE: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    System,
    User,
    Agent,
    Reasoning,
    Call,
    Output,
    Diff,
    Error,
}

#[derive(Debug, Serialize)]
pub struct Passage {
    pub kind: Kind,
    pub title: String,
    /// It holds no control character but tabs and line breaks.
    pub text: String,
}

#[derive(Debug, Serialize)]
pub struct Account {
    pub transcript: Vec<Passage>,
    pub changes: Vec<Passage>,
    pub grading: Vec<Passage>,
    pub log: Vec<Passage>,
}

/// Gathers passages, of which each keeps at most `limit` bytes: its start and its end.
pub(super) struct Passages {
    limit: usize,
    all: Vec<Passage>,
}

fn joined(start: &str, left_out: usize, end: &str) -> String {
    format!("{start}\n[… {left_out} bytes left out …]\n{end}")
}

impl Passages {
    fn new(limit: usize) -> Self {
        Self { limit, all: Vec::new() }
    }

    pub fn add(&mut self, kind: Kind, title: &str, text: &str) {
        if text.len() <= self.limit {
            return self.push(kind, title, text);
        }
        let half = self.limit / 2;
        let (start, end) =
            (text.floor_char_boundary(half), text.ceil_char_boundary(text.len() - half));
        self.push(kind, title, &joined(&text[..start], end - start, &text[end..]));
    }

    fn push(&mut self, kind: Kind, title: &str, text: &str) {
        static COLOURS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m|\r(\n)").expect("it is valid"));
        let text = match kind {
            Kind::Output => text::printable(COLOURS.replace_all(text, "$1").trim_end()),
            _ => text::printable(text.trim_end_matches('\n')),
        };
        if kind == Kind::Call || !text.trim().is_empty() {
            self.all.push(Passage {
                kind,
                title: text::one_line(&text::excerpt(title, 200)),
                text,
            });
        }
    }

    fn add_json(&mut self, title: &str, value: &impl Serialize) {
        let json = serde_json::to_string_pretty(value).unwrap_or_default();
        if json != "{}" {
            self.add(Kind::Output, title, &json);
        }
    }

    /// Tells whether the file exists. Only what is kept of it is read.
    fn add_file(&mut self, kind: Kind, folder: &Path, name: &str) -> bool {
        let read = || -> io::Result<String> {
            let mut file = File::open(folder.join(name))?;
            let size = file.metadata()?.len();
            let mut part = |from: u64, length: u64| -> io::Result<String> {
                let mut bytes = Vec::with_capacity(length as usize);
                file.seek(SeekFrom::Start(from))?;
                file.by_ref().take(length).read_to_end(&mut bytes)?;
                Ok(String::from_utf8_lossy(&bytes).into())
            };
            if size <= self.limit as u64 {
                return part(0, size);
            }
            let half = self.limit as u64 / 2;
            Ok(joined(&part(0, half)?, (size - 2 * half) as usize, &part(size - half, half)?))
        };
        match read() {
            Ok(text) => self.push(kind, name, &text),
            Err(error) if error.kind() == ErrorKind::NotFound => return false,
            Err(error) => self.push(Kind::Error, name, &format!("it can't be read: {error}")),
        }
        true
    }
}

/// The sizes and names of a tar file's files.
fn listing(archive: &Path) -> io::Result<String> {
    let mut archive = tar::Archive::new(File::open(archive)?);
    let entries = archive.entries_with_seek()?.map_while(Result::ok);
    let files = entries.filter(|entry| !entry.header().entry_type().is_dir());
    let lines = files.take(MAX_FILES_LISTED).map(|entry| {
        let name = text::one_line(&String::from_utf8_lossy(&entry.path_bytes()));
        format!("{:>9} {name}\n", entry.size())
    });
    Ok(lines.collect())
}

impl Account {
    /// What can't be read is said in its place. `limit` is the most bytes that a passage keeps.
    pub fn of(folder: &Path, result: &EpisodeResult, limit: usize) -> Self {
        let artifacts = folder.join("artifacts");
        let mut said = Passages::new(limit);
        transcript::add(&mut said, folder, result);

        let mut changes = Passages::new(limit.saturating_mul(DIFF_ALLOWANCE));
        let mut diffs = [diff::FILE_NAME, swe::PATCH_FILE].into_iter();
        if !diffs.any(|name| changes.add_file(Kind::Diff, &artifacts, name)) {
            let files = listing(&artifacts.join(submission::FILE_NAME)).unwrap_or_default();
            changes.add(Kind::Output, "the submitted files, as no diff is stored", &files);
        }

        let mut grading = Passages::new(limit);
        if let Some(error) = &result.error {
            grading.add(Kind::Error, &format!("{} error", error.kind), &error.message);
        }
        // A text is easier to read by itself than inside JSON.
        let is_long = |value: &Value| value.as_str().is_some_and(|text| text.contains('\n'));
        let (texts, rest): (Vec<_>, Vec<_>) = result.info.iter().partition(|(_, it)| is_long(it));
        grading.add_json("info", &Value::from_iter(rest.into_iter().map(|(k, v)| (k, v.clone()))));
        for (key, text) in texts {
            grading.add(Kind::Output, &format!("info.{key}"), text.as_str().unwrap_or_default());
        }
        for name in GRADER_OUTPUT {
            grading.add_file(Kind::Output, &artifacts, name);
        }

        let mut log = Passages::new(limit);
        log.add_file(Kind::Output, folder, "episode.log");
        for name in ["agent/stdout.txt", "agent/stderr.txt"] {
            log.add_file(Kind::Output, &artifacts, name);
        }
        log.add_json("agent_info", &result.agent_info);
        Self { transcript: said.all, changes: changes.all, grading: grading.all, log: log.all }
    }
}
