//! The `pull_policy` option.

use serde::Deserialize;

/// When to pull an image from its registry.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullPolicy {
    #[default]
    Missing,
    Always,
    Never,
}
