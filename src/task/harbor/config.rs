//! The config keys of the `harbor` and `terminal_bench` families.

use crate::base::typed::{AtLeast, OneOrMany, Seconds};
use serde::Deserialize;

/// Declares `HarborOptions`, and config structs with its keys in addition to their own. Serde's
/// `flatten` is not used because it hides unknown keys.
macro_rules! with_options {
    (@options { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        /// The keys of both families that only the operator may set.
        #[derive(Clone)]
        pub struct HarborOptions { $($(#[$doc])* pub $key: $type,)* }
        pub const OPTION_KEYS: &[&str] = &[$(stringify!($key)),*];
    };
    (@config $name:ident { $($(#[$about:meta])* $field:ident: $own:ty,)* }
        { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        #[derive(Default, Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$about])* pub(super) $field: $own,)* $($(#[$doc])* $key: $type,)* }

        impl $name {
            pub(super) fn take_options(&mut self) -> HarborOptions {
                HarborOptions { $($key: std::mem::take(&mut self.$key),)* }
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
        /// The host's environment variables that a task may read.
        host_env: Vec<String>,
        timeout_multiplier: Option<f64>,
        override_cpus: Option<f64>,
        override_memory_mb: Option<AtLeast<32>>,
        override_gpus: Option<AtLeast<0>>,
        /// The entry of `reward.json` that is the reward, or several to average.
        reward_key: OneOrMany<String>,
        /// Builds a task's Dockerfile even if it names a prebuilt image.
        force_build: bool,
        skip_entrypoint: bool,
        /// Continues the agent's conversation from one step of a task to the next.
        resume_trajectory: bool,
    }
    HarborConfig {
        task_toml: Option<String>,
        /// A directory, as a base64-encoded tar archive; so are the other `_archive` keys.
        environment_archive: String,
        tests_archive: String,
        solution_archive: String,
        /// The directory of each step, in the order of `task_toml`.
        step_dirs: Vec<StepDir>,
        /// Whether the task directory has a `trajectory.json` to preload, which is not supported.
        has_trajectory: bool,
    }
    TerminalBenchConfig {}
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StepDir {
    pub instruction: String,
    pub tests_archive: String,
    pub solution_archive: String,
    pub workdir_archive: String,
}

impl HarborOptions {
    /// Applies `timeout_multiplier`.
    pub fn scale(&self, time: Seconds) -> Seconds {
        Seconds(time.0.mul_f64(self.timeout_multiplier.unwrap_or(1.0)))
    }
}
