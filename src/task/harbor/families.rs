//! The two shapes of row, each read into the parts of a task directory.

use super::assemble::{Parts, assemble};
use super::manifest::Manifest;
use crate::base::merge::drop_nulls;
use crate::base::typed::{self, AtLeast, Invalid, Mapping, OneOrMany};
use crate::sandbox::{Files, files};
use crate::task::{Family, Task, TaskSettings};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Declares `Options`, and configs that have its keys beside their own. Serde's `flatten` would
/// hide unknown keys.
macro_rules! with_options {
    (@options { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        /// The operator's say over both families.
        pub struct Options { $($(#[$doc])* pub $key: $type,)* }
        const OPTION_KEYS: &[&str] = &[$(stringify!($key)),*];
    };
    (@config $name:ident { $($(#[$about:meta])* $field:ident: $own:ty,)* }
        { $($(#[$doc:meta])* $key:ident: $type:ty,)* }) => {
        #[derive(Default, Deserialize, schemars::JsonSchema)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name { $($(#[$about])* $field: $own,)* $($(#[$doc])* $key: $type,)* }

        impl $name {
            fn take_options(&mut self) -> Options {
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

fn unpack(key: &str, encoded: &str) -> Result<Files, Invalid> {
    let archive = BASE64_STANDARD.decode(encoded.trim());
    let archive = archive.map_err(|_| Invalid::new(key, "it is not base64"))?;
    files::from_tar(&archive).map_err(|error| Invalid::new(key, format!("{error:#}")))
}

impl Family for HarborConfig {
    const OPERATOR_KEYS: &[&str] = OPTION_KEYS;

    fn build(mut self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let options = self.take_options();
        let text = self.task_toml.ok_or_else(|| {
            let problem = match settings.metadata.contains_key("task_path") {
                true => "a row can't name a folder of the host (`metadata.task_path`)",
                false => "this is no Harbor task, as it has no task.toml",
            };
            Invalid::new("", format!("{problem}; give --dataset the folder of task directories"))
        })?;
        let blame = |invalid: Invalid| Invalid::new("", format!("task.toml: {invalid}"));
        let parts = Parts {
            manifest: Manifest::parse(&text).map_err(blame)?,
            environment: unpack("environment_archive", &self.environment_archive)?,
            tests: unpack("tests_archive", &self.tests_archive)?,
            solution: unpack("solution_archive", &self.solution_archive)?,
        };
        assemble(parts, options, settings, blame)
    }
}

impl Family for TerminalBenchConfig {
    const OPERATOR_KEYS: &[&str] = OPTION_KEYS;

    fn build(mut self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let parts = read_metadata(&settings.metadata).map_err(|it| it.under("metadata"))?;
        let blame = |invalid: Invalid| {
            let key = match invalid.key.split_once('.') {
                Some(("environment", key)) => format!("environment_json.{key}"),
                Some((table, key)) => format!("{table}_{}", key.replacen("env.", "env_json.", 1)),
                None => invalid.key,
            };
            Invalid::new(key, invalid.problem).under("metadata")
        };
        assemble(parts, self.take_options(), settings, blame)
    }
}

fn read_metadata(metadata: &Mapping) -> Result<Parts, Invalid> {
    let mut manifest =
        Manifest { environment: read(metadata, "environment_json")?, ..Manifest::default() };
    manifest.agent.timeout_sec = read(metadata, "agent_timeout")?;
    manifest.verifier.timeout_sec = read(metadata, "verifier_timeout")?;
    manifest.verifier.env = read(metadata, "verifier_env_json")?;
    manifest.solution.env = read(metadata, "solution_env_json")?;
    let folder = |key| unpack(key, &read::<String>(metadata, key)?);
    let (tests, solution) = (folder("tests_archive")?, folder("solution_archive")?);
    Ok(Parts { manifest, environment: Files::new(), tests, solution })
}

/// One key's value. Those that end in `_json` hold it as text, which Parquet can't reshape.
fn read<T: DeserializeOwned + Default>(metadata: &Mapping, key: &str) -> Result<T, Invalid> {
    let mut value = match metadata.get(key) {
        None => return Ok(T::default()),
        Some(Value::String(text)) if key.ends_with("_json") => serde_json::from_str(text)
            .map_err(|error| Invalid::new(key, format!("it is not JSON: {error}")))?,
        Some(value) => value.clone(),
    };
    drop_nulls(&mut value);
    typed::parse(value).map_err(|invalid| invalid.under(key))
}
