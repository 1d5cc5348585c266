//! Each set's definition: how its rows become an `Instance`.

mod bench;
mod gym;
mod pro;
mod r2e;
mod rebench_v2;
mod smith;

use super::harness::Harness;
use super::instance::Instance;
use crate::base::typed::{Invalid, Mapping};
use std::sync::Arc;

pub const BENCH: &str = "swe_bench";
pub const MULTILINGUAL: &str = "swe_bench_multilingual";
pub const REBENCH: &str = "swe_rebench";
pub const PRO: &str = "swe_bench_pro";
pub const GYM: &str = "swe_gym";
pub const SMITH: &str = "swe_smith";
pub const R2E: &str = "r2e_gym";

pub fn read(
    family: &str,
    metadata: &Mapping,
    harness: Option<&Arc<Harness>>,
) -> Result<Instance, Invalid> {
    match family {
        REBENCH if rebench_v2::is_row(metadata) => rebench_v2::read(metadata, harness),
        PRO => pro::read(metadata, harness),
        GYM => gym::read(metadata),
        SMITH => smith::read(metadata, harness),
        R2E => r2e::read(metadata),
        _ => bench::read(family, metadata),
    }
}
