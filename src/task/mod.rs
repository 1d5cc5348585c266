//! Task families: how a dataset row becomes a workspace, and how the submission is graded.

pub(crate) mod answer;
pub(crate) mod code;
mod components;
pub(crate) mod diff;
pub(crate) mod failed_tests;
pub(crate) mod file_set;
mod file_tasks;
mod grader;
mod grading;
mod harbor;
pub(crate) mod info;
mod infra_errors;
pub(crate) mod official;
mod phase_networks;
mod preparation;
mod script;
mod settings;
pub(crate) mod steps;
pub(crate) mod submission;
#[allow(missing_docs)]
pub(crate) mod swe;
mod tamper;
mod traits;

pub(crate) use components::{Components, ComponentsConfig};
pub(crate) use file_set::normalize_path;
pub(crate) use grader::ANSWER_FILE;
pub use grader::{Grader, Score};
pub use grading::{Grade, Grading, GradingMode, Purpose, Suspicion};
pub(crate) use phase_networks::{Phase, PhaseNetworks, initial_network};
pub use preparation::Preparation;
pub(crate) use script::ScriptConfig;
pub use script::{Check, Script};
pub use settings::{Prompt, TaskSettings};
pub(crate) use traits::LeakSearch;
pub use traits::{Control, Family, FamilyEntry, Task, TaskState, Workspace};

use crate::base::registry::Registry;

pub(crate) const DEFAULT_FAMILY: &str = "file_tasks";

pub(crate) fn built_in() -> Registry<FamilyEntry> {
    let registry = Registry::new("task family")
        .with("answer", FamilyEntry::described::<answer::AnswerConfig>().with_info(&info::ANSWER))
        .with("code", FamilyEntry::described::<code::CodeConfig>())
        .with("hotpotqa", FamilyEntry::described::<answer::HotpotConfig>().with_info(&info::ANSWER))
        .with(DEFAULT_FAMILY, FamilyEntry::described::<file_tasks::FileTaskConfig>())
        .with(
            "harbor",
            FamilyEntry::described::<harbor::HarborConfig>().with_info(&harbor::info::HARBOR),
        )
        .with(
            "terminal_bench",
            FamilyEntry::described::<harbor::TerminalBenchConfig>()
                .with_info(&harbor::info::TERMINAL_BENCH),
        );
    swe::register(registry)
}
