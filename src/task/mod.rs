//! Task families: how a row becomes a workspace, and how the work in it is graded.

mod contract;
mod file_set;
mod file_tasks;
mod grader;
mod settings;
pub mod submission;

pub use contract::{Family, FamilyEntry, Grade, Grading, Task, Workspace};
pub use file_set::check_path;
pub use grader::{Grader, Score};
pub use settings::{GradingMode, Prompt, TaskSettings};

use crate::base::registry::Registry;

pub const DEFAULT_FAMILY: &str = "file_tasks";

pub fn built_in() -> Registry<FamilyEntry> {
    Registry::new("task family")
        .with(DEFAULT_FAMILY, FamilyEntry::of::<file_tasks::FileTaskConfig>())
}
