//! The SWE families: fix an issue in the repository at `/testbed`, and pass the tests of its fix.

mod canary;
mod evaluation;
mod family;
mod git;
mod ignored;
mod info;
mod instance;
pub mod parsers;
mod patch;
mod predictions;
pub mod report;
mod repos;
mod script;
mod submission;
mod task;

pub use git::apply_patch;
pub use instance::{BENCH, Instance, MULTILINGUAL, REBENCH};
pub use predictions::PredictionFiles;

use crate::base::registry::Registry;
use crate::task::FamilyEntry;
use family::{Bench, Multilingual, Rebench, SweConfig};

pub(super) fn register(registry: Registry<FamilyEntry>) -> Registry<FamilyEntry> {
    registry
        .with(BENCH, FamilyEntry::described::<SweConfig<Bench>>().with_info(&info::BENCH))
        .with(
            MULTILINGUAL,
            FamilyEntry::described::<SweConfig<Multilingual>>().with_info(&info::MULTILINGUAL),
        )
        .with(REBENCH, FamilyEntry::described::<SweConfig<Rebench>>().with_info(&info::REBENCH))
}
