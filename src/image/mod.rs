//! Container images, independent of any provider: references, `image_map`, the pull policy and
//! Dockerfiles.

mod dockerfile;
mod map;
pub mod pull;
mod pull_policy;
mod reference;
#[cfg(target_os = "linux")]
pub mod store;

pub use dockerfile::{Build, Dockerfile, IgnoreRules, plan};
pub use map::{ImageRule, map_image};
pub use pull_policy::PullPolicy;
pub use reference::{canonical_name, is_valid_reference, registry_of, split_tag};
