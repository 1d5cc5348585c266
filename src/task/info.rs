//! What each built-in family declares for the run directory and the reports.
//!
//! A stored run names its families but does not build them, so this is looked up by name.

use super::official::{self, Benchmark};
use super::{FamilyEntry, diff};
use crate::base::registry::Registry;
use std::sync::LazyLock;

static BUILT_IN: LazyLock<Registry<FamilyEntry>> = LazyLock::new(super::built_in);

/// The artifacts that grading can write in any family: the output of the grader, the judge and the
/// gate, and of a control run that failed.
const COMMON_GRADING_ARTIFACTS: [&str; 5] =
    ["grader.stdout", "grader.stderr", "judge.jsonl", "gate", "reference"];
const COMMON_GRADING_LOGS: [&str; 4] =
    ["gate/grader.stdout", "gate/grader.stderr", "grader.stdout", "grader.stderr"];

/// A group of families that share their reward rules.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FamilyKind {
    Answer,
    Harbor,
    Swe,
    Other,
}

/// File names are relative to an episode's `artifacts` directory.
pub struct FamilyInfo {
    pub(super) kind: FamilyKind,
    /// The public benchmark that all of the family's tasks belong to.
    pub(super) benchmark: Option<&'static Benchmark>,
    /// The files that grading writes, besides the common ones. Regrading replaces them.
    pub(super) grading_artifacts: &'static [&'static str],
    /// Those of them that reports show.
    pub(super) grading_logs: &'static [&'static str],
    /// The file that holds the agent's changes as a diff.
    pub(super) diff_file: &'static str,
}

pub(super) const DEFAULT: FamilyInfo = FamilyInfo {
    kind: FamilyKind::Other,
    benchmark: None,
    grading_artifacts: &[],
    grading_logs: &[],
    diff_file: diff::FILE_NAME,
};

pub(super) const ANSWER: FamilyInfo = FamilyInfo { kind: FamilyKind::Answer, ..DEFAULT };

impl FamilyInfo {
    /// Returns the defaults for a family that is not built in.
    pub fn of(family: &str) -> &'static Self {
        BUILT_IN.find(family).map_or(&DEFAULT, |entry| entry.info)
    }

    pub fn kind(&self) -> FamilyKind {
        self.kind
    }

    /// The public benchmark that a task belongs to: the family's, or else the one its id names.
    pub fn benchmark(&self, task_id: &str) -> Option<&'static Benchmark> {
        self.benchmark.or_else(|| official::by_task_id(task_id))
    }

    /// The grading output that reports show, in order.
    pub fn grading_logs(&self) -> impl Iterator<Item = &'static str> {
        COMMON_GRADING_LOGS.into_iter().chain(self.grading_logs.iter().copied())
    }

    pub fn diff_file(&self) -> &'static str {
        self.diff_file
    }
}

/// Whether grading, in any family, writes the artifact of this name.
pub fn is_grading_artifact(name: &str) -> bool {
    COMMON_GRADING_ARTIFACTS.contains(&name)
        || BUILT_IN.iter().any(|(_, entry)| entry.info.grading_artifacts.contains(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grading_artifacts_of_every_family_are_recognized() {
        for name in ["reference", "verifier.tar", "test_output.txt", "canary_output.txt"] {
            assert!(is_grading_artifact(name), "{name}");
        }
    }

    #[test]
    fn the_agents_artifacts_are_not_grading_artifacts() {
        for name in ["submission.tar", "model.patch", "agent-logs.tar", "agent"] {
            assert!(!is_grading_artifact(name), "{name}");
        }
    }

    #[test]
    fn a_familys_benchmark_takes_precedence_over_the_task_id() {
        let name = |family| FamilyInfo::of(family).benchmark("HumanEval/0").unwrap().name;
        assert_eq!(name("harbor"), "Harbor");
        assert_eq!(name("custom"), "HumanEval");
    }
}
