//! The SWE families: fix an issue in a repository, and pass the tests of its fix.

mod canary;
mod evaluation;
mod family;
mod fields;
mod git;
pub mod harness;
mod ignored;
mod info;
mod instance;
mod leaks;
pub mod parsers;
mod patch;
mod predictions;
mod python_list;
pub mod report;
mod repos;
mod saved_tests;
mod script;
mod sets;
mod start;
mod submission;
mod task;

pub use git::apply_patch;
pub use instance::Instance;
pub use predictions::PredictionFiles;
pub use sets::{BENCH, GYM, MULTILINGUAL, PRO, R2E, REBENCH, SMITH};

use crate::base::registry::Registry;
use crate::task::FamilyEntry;
use family::{Bench, Gym, HarnessConfig, Multilingual, Pro, R2e, Rebench, Smith, SweConfig};

pub(super) fn register(registry: Registry<FamilyEntry>) -> Registry<FamilyEntry> {
    registry
        .with(BENCH, FamilyEntry::described::<SweConfig<Bench>>().with_info(&info::BENCH))
        .with(
            MULTILINGUAL,
            FamilyEntry::described::<SweConfig<Multilingual>>().with_info(&info::MULTILINGUAL),
        )
        .with(REBENCH, FamilyEntry::described::<HarnessConfig<Rebench>>().with_info(&info::REBENCH))
        .with(PRO, FamilyEntry::described::<HarnessConfig<Pro>>().with_info(&info::PRO))
        .with(GYM, FamilyEntry::described::<SweConfig<Gym>>().with_info(&info::TRAINING))
        .with(SMITH, FamilyEntry::described::<HarnessConfig<Smith>>().with_info(&info::TRAINING))
        .with(R2E, FamilyEntry::described::<SweConfig<R2e>>().with_info(&info::TRAINING))
}
