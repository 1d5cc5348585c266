//! What this crate's own integration tests and fuzz targets use beyond the public API. Nothing
//! here is stable.

pub use crate::base::digest::digest;
pub use crate::base::merge::merge;
pub use crate::base::text::{excerpt, tail};
pub use crate::base::yaml::parse as parse_yaml;
pub use crate::config::{
    Config, Flags, Resolved, TaskConfig, normalise as normalise_row, resolve as resolve_row,
};
pub use crate::dataset::open as open_dataset;
pub use crate::files::tar::{from_tar, to_tar};
pub use crate::image::Dockerfile;
#[cfg(target_os = "linux")]
pub use crate::image::store::paths_of_layer;
pub use crate::model::api::Api;
pub use crate::model::trace::read as read_trace;
pub use crate::model::transcript::read as read_transcript;
pub use crate::results::{EpisodeResult, RunDir, copy_dir, episode_dir, stored_results};
#[cfg(target_os = "linux")]
pub use crate::sandbox::guest_binary::GUEST;
pub use crate::sandbox::network::{dns, http::ProxyRequest, tls};
pub use crate::sandbox::pool::Pool;
pub use crate::sandbox::provider_set::Providers;
pub use crate::task::file_set::normalize_path;

pub mod protocol {
    pub use crate::guest::protocol::*;
    pub use crate::guest::wire::{Wire, decode, encode};
}

pub mod swe {
    pub use crate::task::swe::harness::Harness;
    pub use crate::task::swe::report::{Rules, built_in};
    pub use crate::task::swe::{BENCH, Instance, parsers};
}

/// Plans a Dockerfile on base images with empty configs, and returns each step's location.
pub fn plan_dockerfile(dockerfile: &Dockerfile) -> anyhow::Result<Vec<String>> {
    let build = dockerfile.build(&[], true, std::time::Duration::MAX);
    let plan = crate::image::plan::plan(&build, &vec![&Default::default(); build.bases.len()])?;
    Ok(plan.into_values().flat_map(|stage| stage.steps).map(|step| step.location).collect())
}

pub fn command() -> clap::Command {
    crate::cli::command()
}

pub fn providers(host: crate::sandbox::Host) -> Providers {
    Providers::new(crate::sandbox::built_in(), host)
}

pub fn provider_entry(name: &str) -> crate::sandbox::ProviderEntry {
    crate::sandbox::built_in().get(name).expect("a built-in provider").clone()
}

pub fn use_ring_for_tls() {
    crate::base::use_ring_for_tls();
}
