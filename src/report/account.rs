//! One episode as people read it, in the terminal and on the page.

use super::passages::{Kind, Passage, Passages};
use super::transcript;
use crate::base::text;
use crate::results::{ARTIFACTS, EpisodeResult};
use crate::task::info::FamilyInfo;
use crate::task::submission;
use serde::Serialize;
use serde_json::Value;
use std::fs::File;
use std::io;
use std::path::Path;

const MAX_FILES_LISTED: usize = 200;
/// A diff is read whole more often than a command's output is.
const DIFF_ALLOWANCE: usize = 8;

#[derive(Debug, Serialize)]
pub struct Account {
    pub transcript: Vec<Passage>,
    pub changes: Vec<Passage>,
    pub grading: Vec<Passage>,
    pub log: Vec<Passage>,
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
    pub fn of(dir: &Path, result: &EpisodeResult, limit: usize) -> Self {
        let artifacts = dir.join(ARTIFACTS);
        let family = FamilyInfo::of(&result.id.family);
        let mut said = Passages::new(limit);
        transcript::add(&mut said, dir, result);

        let mut changes = Passages::new(limit.saturating_mul(DIFF_ALLOWANCE));
        if !changes.add_file(Kind::Diff, &artifacts, family.diff_file()) {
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
        for name in family.grading_logs() {
            grading.add_file(Kind::Output, &artifacts, name);
        }

        let mut log = Passages::new(limit);
        log.add_file(Kind::Output, dir, "episode.log");
        for name in ["agent/stdout.txt", "agent/stderr.txt"] {
            log.add_file(Kind::Output, &artifacts, name);
        }
        log.add_json("agent_info", &result.agent_info);
        Self { transcript: said.all, changes: changes.all, grading: grading.all, log: log.all }
    }
}
