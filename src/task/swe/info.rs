//! The artifacts and official settings of the SWE families.

use super::canary;
use super::submission::PATCH_FILE;
use crate::task::info::{FamilyInfo, FamilyKind};
use crate::task::official::{Benchmark, FixedDifference};

const SUSPICIOUS_FILES: FixedDifference = FixedDifference {
    subject: "suspicious files",
    here: "left out, unless `drop_suspicious_files` is false",
    official: "graded with the patch",
};

const SWE_BENCH: Benchmark = Benchmark {
    name: "SWE-bench",
    settings: &[
        ("grading", "clean"),
        ("grading_network", "true"),
        ("verify_timeout", "1800"),
        ("require_agent_success", "false"),
        ("setup", "none"),
        ("sandbox.cpus", "no limit"),
        ("sandbox.memory_mb", "no limit"),
        ("sandbox.pids", "no limit"),
    ],
    fixed_differences: &[SUSPICIOUS_FILES],
    sizes: &[2294, 500, 300],
};

pub const BENCH: FamilyInfo = FamilyInfo {
    kind: FamilyKind::Swe,
    benchmark: Some(&SWE_BENCH),
    grading_artifacts: &["eval.sh", "test_output.txt", canary::LOG_FILE],
    grading_logs: &["test_output.txt"],
    diff_file: PATCH_FILE,
};

pub const MULTILINGUAL: FamilyInfo = FamilyInfo {
    benchmark: Some(&Benchmark { name: "SWE-bench Multilingual", sizes: &[300], ..SWE_BENCH }),
    ..BENCH
};

pub const REBENCH: FamilyInfo = FamilyInfo {
    benchmark: Some(&Benchmark {
        name: "SWE-rebench",
        fixed_differences: &[
            SUSPICIOUS_FILES,
            FixedDifference {
                subject: "verdict",
                here: "by the rules of swebench 5.0, except for V2 rows",
                official: "by its own fork of that harness",
            },
        ],
        sizes: &[],
        ..SWE_BENCH
    }),
    ..BENCH
};

pub const PRO: FamilyInfo = FamilyInfo {
    benchmark: Some(&Benchmark {
        name: "SWE-bench Pro",
        settings: &[
            ("grading", "clean"),
            ("grading_network", "true"),
            ("verify_timeout", "3600"),
            ("require_agent_success", "false"),
            ("setup", "none"),
        ],
        sizes: &[731],
        ..SWE_BENCH
    }),
    ..BENCH
};

/// A training set has no leaderboard to compare a run with.
pub const TRAINING: FamilyInfo = FamilyInfo { benchmark: None, ..BENCH };
