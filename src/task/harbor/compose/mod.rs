//! Reads a task's `docker-compose.yaml`. Only listed keys are accepted, and none of them reaches
//! the host.

mod directory;
mod images;
mod interpolate;
mod keys;
mod mounts;
mod networks;
mod order;
mod project;
mod service;
mod tables;
mod values;

pub use project::Project;

use super::config::HarborOptions;
use super::manifest::EnvironmentTable;
use super::variables;
use crate::base::typed::Invalid;
use crate::base::{text, yaml};
use crate::files::Files;
use crate::sandbox::group::{MAIN, MAX_MEMBERS};
use directory::{Directory, TASK_ROOT};
use interpolate::Scope;
use project::Service;
use serde_json::Value;
use tables::{Errors, FileTable, ServiceTable};

pub const FILE_NAME: &str = "docker-compose.yaml";
const MAX_BYTES: usize = 1 << 20;
const MAX_ERRORS: usize = 50;
/// Episodes share no network, so unlike Harbor's this name need not be unique.
const PROJECT_NAME: &str = "task";

struct Reader<'a> {
    dir: Directory<'a>,
    scope: Scope,
    errors: Errors,
    /// The size of the mounts so far.
    copied_bytes: usize,
}

fn key_of(service: &str, key: &str) -> String {
    format!("services.{service}.{key}")
}

/// Reads the Compose file among `files`, the contents of the task's directory `dir`. Fails with
/// every reason to refuse it.
pub fn read(
    dir: &str,
    files: &Files,
    table: &EnvironmentTable,
    options: &HarborOptions,
) -> Result<Project, Invalid> {
    let dir = Directory { name: dir, files };
    let in_file =
        |name: &str, problem: String| Invalid::new("", format!("{}/{name}: {problem}", dir.name));
    let read_text = |name| match dir.text(name) {
        Ok(Some(text)) if text.len() > MAX_BYTES => {
            Err(in_file(name, "the file is over 1 MB".into()))
        }
        text => text.map_err(|invalid| in_file(name, invalid.problem)),
    };
    let text =
        read_text(FILE_NAME)?.ok_or_else(|| in_file(FILE_NAME, "it is not a file".into()))?;
    let mut written =
        yaml::parse(&text).map_err(|error| in_file(FILE_NAME, format!("{error:#}")))?;
    if written.is_null() {
        return Err(in_file(FILE_NAME, "the file is empty; add `services`, or remove it".into()));
    }
    let mut scope = scope(dir, table, options);
    let defaults = scope.read_env_file(&read_text(".env")?.unwrap_or_default());
    scope.add_defaults(defaults.map_err(|problem| in_file(".env", problem))?);

    let errors = Errors(scope.expand_all(&mut written));
    let mut reader = Reader { dir, scope, errors, copied_bytes: 0 };
    let is_forced = options.force_build && files.contains_key("Dockerfile");
    let project = reader.project(written, table.docker_image.as_deref().filter(|_| !is_forced));
    let locate = |invalid: Invalid| {
        let line = yaml::line_of(&text, &invalid.key).map(|line| format!(" line {line}"));
        Invalid::new("", format!("{}/{FILE_NAME}{}: {invalid}", dir.name, line.unwrap_or_default()))
    };
    Invalid::all(reader.errors.0.into_iter().take(MAX_ERRORS).map(locate))?;
    Ok(project)
}

/// The variables of `task.toml`, then the host's that the operator lists, then Harbor's own.
fn scope(dir: Directory<'_>, table: &EnvironmentTable, options: &HarborOptions) -> Scope {
    // A missing variable of the table is reported as an error of `task.toml`.
    let mut values = variables::resolve(&table.env, &options.host_env).unwrap_or_default();
    let on_host = |name: &String| Some((name.clone(), std::env::var(name).ok()?));
    values.extend(options.host_env.iter().filter_map(on_host));
    let memory_mb = options.override_memory_mb.or(table.memory_mb().ok().flatten());
    let own = [
        ("COMPOSE_PROJECT_NAME", Some(PROJECT_NAME.into())),
        ("CONTEXT_DIR", Some(format!("{TASK_ROOT}/{}", dir.name))),
        ("MAIN_IMAGE_NAME", Some(images::MAIN_IMAGE.into())),
        ("PREBUILT_IMAGE_NAME", table.docker_image.clone()),
        ("CPUS", options.override_cpus.or(table.cpus).map(|cpus| cpus.to_string())),
        ("MEMORY", memory_mb.map(|size| format!("{}M", size.0))),
    ];
    values.extend(own.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));
    for (name, path) in mounts::LOG_MOUNTS {
        values.push((format!("HOST_{name}_PATH"), format!("{TASK_ROOT}{path}")));
        values.push((format!("ENV_{name}_PATH"), path.into()));
    }
    Scope::new(values)
}

impl Reader<'_> {
    /// The project is complete only if there are no errors.
    fn project(&mut self, written: Value, prebuilt: Option<&str>) -> Project {
        let mut file: FileTable = self.errors.read("", written, &keys::TOP_LEVEL);
        let tables = self.services(&mut file);
        let mut plans = Vec::new();
        let mut settings = Vec::new();
        for (index, (name, table)) in tables.iter().enumerate() {
            settings.push(self.settings(name, table));
            plans.push(self.plan(name, table));
            plans[index].depends_on = self.dependencies(&tables, index);
        }
        self.reject_cycles(&tables, &plans);
        let log_mounts = self.mounts(&tables, &file, &mut plans);
        let members = self.members(&tables, file.networks);
        let parts = self.images(&tables, prebuilt).into_iter().zip(members).zip(settings);
        let services = parts.map(|((image, member), settings)| Service { image, member, settings });
        Project { services: services.collect(), plans, log_mounts }
    }

    /// The services that are started, with main first.
    fn services(&mut self, file: &mut FileTable) -> Vec<(String, ServiceTable)> {
        let main = (MAIN.into(), file.services.shift_remove(MAIN).unwrap_or_default());
        let mut tables = Vec::new();
        for (name, written) in std::iter::once(main).chain(std::mem::take(&mut file.services)) {
            // Harbor selects no profile.
            if name != MAIN && !keys::asks_for_nothing(&written["profiles"]) {
                continue;
            }
            if tables.len() == MAX_MEMBERS {
                self.errors.add("services", format!("the limit is {MAX_MEMBERS} services"));
                break;
            }
            let key = format!("services.{name}");
            if !text::regex!("^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,99}$").is_match(&name) {
                self.errors
                    .add(&key, "a service's name has only letters, digits, `_`, `.` and `-`");
            }
            let resets_build = written.get("build").is_some_and(Value::is_null);
            let table = self.errors.read(&key, written, &keys::SERVICE);
            tables.push((name, ServiceTable { resets_build, ..table }));
        }
        tables
    }
}
