//! The keys of the two families.

use crate::base::typed::{AtLeast, OneOrMany};
use serde::Deserialize;

/// Declares `Options`, and configs that have its keys beside their own. Serde's `flatten` would
/// hide unknown keys.
macro_rules! with_options {
    (@options { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        /// The operator's say over both families.
        pub struct Options { $($(#[$doc])* pub $key: $type,)* }
        pub const OPTION_KEYS: &[&str] = &[$(stringify!($key)),*];
    };
    (@config $name:ident { $($(#[$about:meta])* $field:ident: $own:ty,)* }
        { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        #[derive(Default, Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$about])* pub(super) $field: $own,)* $($(#[$doc])* $key: $type,)* }

        impl $name {
            pub(super) fn take_options(&mut self) -> Options {
                Options { $($key: std::mem::take(&mut self.$key),)* }
            }
        }
    };
    ($options:tt $($name:ident $own:tt)+) => {
        with_options!(@options $options);
        $(with_options!(@config $name $own $options);)+
    };
}

with_options! {
    {
        /// The host's variables that a task may ask for.
        host_env: Vec<String>,
        timeout_multiplier: Option<f64>,
        override_cpus: Option<f64>,
        override_memory_mb: Option<AtLeast<32>>,
        /// The entry of `reward.json` that is the reward, or several to average.
        reward_key: OneOrMany<String>,
        /// Builds a task's Dockerfile even if it names a prebuilt image.
        force_build: bool,
        skip_entrypoint: bool,
    }
    HarborConfig {
        task_toml: Option<String>,
        /// Each is a folder, as a tar file in base64.
        environment_archive: String,
        tests_archive: String,
        solution_archive: String,
    }
    TerminalBenchConfig {}
}
