//! The view of one episode that `show` and the HTML page display.

use super::sections::{Section, SectionKind, Sections};
use super::transcript;
use crate::base::text;
use crate::results::{ARTIFACTS, EpisodeResult, step_dir};
use crate::task::info::FamilyInfo;
use crate::task::submission;
use serde::Serialize;
use serde_json::Value;
use std::fs::File;
use std::io;
use std::path::Path;

const MAX_FILES_LISTED: usize = 200;
/// A diff gets this many times the size limit, since users more often read all of it.
const DIFF_LIMIT_FACTOR: usize = 8;

#[derive(Debug, Serialize)]
pub struct EpisodeView {
    pub transcript: Vec<Section>,
    pub changes: Vec<Section>,
    pub grading: Vec<Section>,
    pub log: Vec<Section>,
}

/// Lists the size and name of each file in a tar archive.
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

impl EpisodeView {
    /// Builds the view, with at most `limit` bytes per section. An unreadable file becomes an error
    /// section.
    pub fn of(dir: &Path, result: &EpisodeResult, limit: usize) -> Self {
        let artifacts = dir.join(ARTIFACTS);
        let family = FamilyInfo::of(&result.id.family);
        let mut conversation = Sections::new(limit);
        transcript::add(&mut conversation, dir, result);

        let mut changes = Sections::new(limit.saturating_mul(DIFF_LIMIT_FACTOR));
        if !changes.add_file(SectionKind::Diff, &artifacts, family.diff_file()) {
            let files = listing(&artifacts.join(submission::FILE_NAME)).unwrap_or_default();
            changes.add(SectionKind::Output, "the submitted files, as no diff is stored", &files);
        }

        let mut grading = Sections::new(limit);
        if let Some(error) = &result.error {
            grading.add(SectionKind::Error, &format!("{} error", error.kind), &error.message);
        }
        // Multi-line strings get their own sections, where they are easier to read than inside
        // JSON.
        let is_multiline = |value: &Value| value.as_str().is_some_and(|text| text.contains('\n'));
        let (texts, rest): (Vec<_>, Vec<_>) =
            result.info.iter().partition(|(_, it)| is_multiline(it));
        grading.add_json("info", &Value::from_iter(rest.into_iter().map(|(k, v)| (k, v.clone()))));
        for (key, text) in texts {
            grading.add(
                SectionKind::Output,
                &format!("info.{key}"),
                text.as_str().unwrap_or_default(),
            );
        }
        for name in family.grading_logs() {
            grading.add_file(SectionKind::Output, &artifacts, name);
        }

        for (index, step) in result.steps.iter().enumerate() {
            let first = grading.all.len();
            grading.add_json("info", &step.info);
            for name in family.grading_logs() {
                grading.add_file(SectionKind::Output, &artifacts.join(step_dir(index)), name);
            }
            grading.prefix_titles(first, &format!("step {}", step.name));
        }

        let mut log = Sections::new(limit);
        log.add_file(SectionKind::Output, dir, "episode.log");
        for name in ["agent/stdout.txt", "agent/stderr.txt"] {
            log.add_file(SectionKind::Output, &artifacts, name);
        }
        log.add_json("agent_info", &result.agent_info);
        Self {
            transcript: conversation.all,
            changes: changes.all,
            grading: grading.all,
            log: log.all,
        }
    }
}
