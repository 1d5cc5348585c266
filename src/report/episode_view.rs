//! The view of one episode that `show` and the HTML page display.

use super::sections::{Section, SectionKind, Sections};
use super::transcript;
use crate::base::text;
use crate::results::{ARTIFACTS, EpisodeResult, step_dir};
use crate::task::info::{FamilyInfo, FamilyKind};
use crate::task::{diff, submission};
use serde_json::Value;
use std::fs::File;
use std::io;
use std::path::Path;

const MAX_FILES_LISTED: usize = 200;
/// A diff gets this many times the size limit, since users more often read all of it.
const DIFF_LIMIT_FACTOR: usize = 8;

#[derive(Debug)]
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

fn add_changes(changes: &mut Sections, artifacts: &Path, family: &FamilyInfo) {
    if family.kind() == FamilyKind::Harbor {
        changes.add_file(SectionKind::Output, artifacts, diff::LISTING_NAME);
    }
    if !changes.add_file(SectionKind::Diff, artifacts, family.diff_file()) {
        let files = listing(&artifacts.join(submission::FILE_NAME)).unwrap_or_default();
        changes.add(SectionKind::Output, "the submitted files, as no diff is stored", &files);
    }
}

/// Adds the episode's error, or its `info`.
fn add_outcome(grading: &mut Sections, result: &EpisodeResult) {
    if let Some(error) = &result.error {
        grading.add(SectionKind::Error, &format!("{} error", error.kind), &error.message);
    }
    // Multi-line strings get their own sections, where they are easier to read than inside
    // JSON.
    let is_multiline = |value: &Value| value.as_str().is_some_and(|text| text.contains('\n'));
    let (texts, rest): (Vec<_>, Vec<_>) = result.info.iter().partition(|(_, it)| is_multiline(it));
    grading.add_json("info", &Value::from_iter(rest.into_iter().map(|(k, v)| (k, v.clone()))));
    for (key, text) in texts {
        grading.add(SectionKind::Output, &format!("info.{key}"), text.as_str().unwrap_or_default());
    }
}

impl EpisodeView {
    /// The view of an episode whose files are not at hand.
    pub fn of_result(result: &EpisodeResult, limit: usize) -> Self {
        let [mut conversation, mut grading] = [limit; 2].map(Sections::new);
        let advice = "A results file has no transcripts. To see them, give the run's directory.";
        conversation.add(SectionKind::Error, "not available", advice);
        conversation.add(SectionKind::Agent, "the agent's output", &result.agent_output);
        add_outcome(&mut grading, result);
        Self {
            transcript: conversation.all,
            changes: Vec::new(),
            grading: grading.all,
            log: Vec::new(),
        }
    }

    /// Builds the view, with at most `limit` bytes per section. An unreadable file becomes an error
    /// section.
    pub fn of(dir: &Path, result: &EpisodeResult, limit: usize) -> Self {
        let artifacts = dir.join(ARTIFACTS);
        let family = FamilyInfo::of(&result.id.family);
        let mut conversation = Sections::new(limit);
        transcript::add(&mut conversation, dir, result);

        let mut changes = Sections::new(limit.saturating_mul(DIFF_LIMIT_FACTOR));
        add_changes(&mut changes, &artifacts, family);

        let mut grading = Sections::new(limit);
        add_outcome(&mut grading, result);
        for name in family.grading_logs() {
            grading.add_file(SectionKind::Output, &artifacts, name);
        }

        for (index, step) in result.steps.iter().enumerate() {
            let artifacts = artifacts.join(step_dir(index));
            let prefix = format!("step {}", step.name);
            let first = changes.all.len();
            add_changes(&mut changes, &artifacts, family);
            changes.prefix_titles(first, &prefix);

            grading.add_step(index, step);
            let first = grading.all.len();
            grading.add_json("info", &step.info);
            for name in family.grading_logs() {
                grading.add_file(SectionKind::Output, &artifacts, name);
            }
            grading.prefix_titles(first, &prefix);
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
