//! The artifacts and official settings of the Harbor families.

use crate::task::info::{DEFAULT, FamilyInfo, FamilyKind};
use crate::task::official::Benchmark;

const OFFICIAL: Benchmark = Benchmark {
    name: "Harbor",
    settings: &[
        ("max_turns", "no limit"),
        ("require_agent_success", "false"),
        ("timeout_includes_model", "true"),
        ("timeout_multiplier", "1"),
        ("override_cpus", "the task's own"),
        ("override_memory_mb", "the task's own"),
        ("override_gpus", "the task's own"),
        ("force_build", "false"),
        ("skip_entrypoint", "false"),
        ("no_network", "false"),
    ],
    fixed_differences: &[],
    sizes: &[],
};

pub const HARBOR: FamilyInfo = FamilyInfo {
    kind: FamilyKind::Harbor,
    benchmark: Some(&OFFICIAL),
    // `agent-logs.tar` is part of the agent's work, so regrading keeps it.
    grading_artifacts: &["verifier.tar"],
    ..DEFAULT
};

pub const TERMINAL_BENCH: FamilyInfo =
    FamilyInfo { benchmark: Some(&Benchmark { name: "Terminal-Bench", ..OFFICIAL }), ..HARBOR };
