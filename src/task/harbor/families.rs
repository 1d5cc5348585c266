//! Reads the rows of both families into the parts of a task directory.

use super::assemble::{TaskParts, assemble};
use super::config::{HarborConfig, OPTION_KEYS, StepDir, TerminalBenchConfig};
use super::manifest::TaskToml;
use super::steps::{StepParts, assemble_steps};
use crate::base::merge::drop_nulls;
use crate::base::typed::{self, Invalid, Mapping};
use crate::files::{self, Files};
use crate::task::{Family, Task, TaskSettings};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::Value;

fn unpack(key: &str, encoded: String) -> Result<Files, Invalid> {
    let archive = BASE64_STANDARD.decode(encoded.trim());
    drop(encoded);
    let archive = archive.map_err(|_| Invalid::new(key, "the value is not base64"))?;
    files::from_tar(&archive).map_err(|error| Invalid::new(key, format!("{error:#}")))
}

fn unpack_step(dir: StepDir) -> Result<StepParts, Invalid> {
    Ok(StepParts {
        instruction: dir.instruction,
        tests: unpack("tests_archive", dir.tests_archive)?,
        solution: unpack("solution_archive", dir.solution_archive)?,
        workdir: unpack("workdir_archive", dir.workdir_archive)?,
    })
}

impl Family for HarborConfig {
    const OPERATOR_KEYS: &[&str] = OPTION_KEYS;

    fn build(mut self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let options = self.take_options();
        let text = self.task_toml.ok_or_else(|| {
            let problem = if settings.metadata.contains_key("task_path") {
                "a row can't name a host directory (`metadata.task_path`)"
            } else {
                "the row is not a Harbor task: it has no task.toml"
            };
            Invalid::new("", format!("{problem}; set --dataset to a directory of Harbor tasks"))
        })?;
        let locate_error = |invalid: Invalid| Invalid::new("", format!("task.toml: {invalid}"));
        let parts = TaskParts {
            manifest: TaskToml::parse(&text).map_err(locate_error)?,
            environment: unpack("environment_archive", self.environment_archive)?,
            tests: unpack("tests_archive", self.tests_archive)?,
            solution: unpack("solution_archive", self.solution_archive)?,
            has_trajectory: self.has_trajectory,
            step: None,
        };
        if parts.manifest.steps.is_empty() {
            return assemble(parts, options, settings, locate_error);
        }
        let dirs: Result<_, _> = self.step_dirs.into_iter().map(unpack_step).collect();
        let dirs = dirs.map_err(|invalid| invalid.under("step_dirs"))?;
        assemble_steps(parts, dirs, options, settings, locate_error)
    }
}

impl Family for TerminalBenchConfig {
    const OPERATOR_KEYS: &[&str] = OPTION_KEYS;

    fn build(mut self, settings: &mut TaskSettings) -> Result<Box<dyn Task>, Invalid> {
        let parts = read_metadata(&settings.metadata).map_err(|it| it.under("metadata"))?;
        let locate_error = |invalid: Invalid| {
            let key = match invalid.key.split_once('.') {
                Some(("environment", key)) => format!("environment_json.{key}"),
                Some((table, key)) => format!("{table}_{}", key.replacen("env.", "env_json.", 1)),
                None => invalid.key,
            };
            Invalid::new(key, invalid.problem).under("metadata")
        };
        assemble(parts, self.take_options(), settings, locate_error)
    }
}

fn read_metadata(metadata: &Mapping) -> Result<TaskParts, Invalid> {
    let mut manifest =
        TaskToml { environment: read(metadata, "environment_json")?, ..TaskToml::default() };
    manifest.agent.timeout_sec = read(metadata, "agent_timeout")?;
    manifest.verifier.timeout_sec = read(metadata, "verifier_timeout")?;
    manifest.verifier.env = read(metadata, "verifier_env_json")?;
    manifest.solution.env = read(metadata, "solution_env_json")?;
    let dir = |key| unpack(key, read(metadata, key)?);
    let tests = dir("tests_archive")?;
    let solution = dir("solution_archive")?;
    Ok(TaskParts {
        manifest,
        environment: Files::new(),
        tests,
        solution,
        has_trajectory: false,
        step: None,
    })
}

/// Reads one metadata key. A key that ends in `_json` holds JSON text, which Parquet can't reshape.
fn read<T: DeserializeOwned + Default>(metadata: &Mapping, key: &str) -> Result<T, Invalid> {
    let mut value = match metadata.get(key) {
        None => return Ok(T::default()),
        Some(Value::String(text)) if key.ends_with("_json") => serde_json::from_str(text)
            .map_err(|error| Invalid::new(key, format!("the value is not JSON: {error}")))?,
        Some(value) => value.clone(),
    };
    drop_nulls(&mut value);
    typed::parse(value).map_err(|invalid| invalid.under(key))
}
