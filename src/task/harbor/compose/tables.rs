//! The keys of a Compose file that are read.

use super::keys::Rules;
use super::values::{Argv, Flag, Megabytes, Named, Number, Pairs, Text, Time};
use crate::base::typed::{self, AtLeast, Invalid, Mapping, OneOrMany};
use crate::sandbox::group::Condition;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Collects a file's errors, so that the user sees all of them at once.
#[derive(Default)]
pub struct Errors(pub Vec<Invalid>);

impl Errors {
    pub fn add(&mut self, key: &str, problem: impl Into<String>) {
        self.0.push(Invalid::new(key, problem));
    }

    /// Records the error, if there is one, under `key`.
    pub fn keep<T>(&mut self, key: &str, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|invalid| self.0.push(invalid.under(key))).ok()
    }

    /// Reads the mapping at `key`. What is refused or invalid is recorded, and left out.
    pub fn read<T: DeserializeOwned + Default>(
        &mut self,
        key: &str,
        value: Value,
        rules: &Rules,
    ) -> T {
        let mut mapping =
            self.keep(key, typed::parse::<Option<Mapping>>(value)).flatten().unwrap_or_default();
        let mut found = Vec::new();
        rules.filter(&mut mapping, typed::keys_of::<T>(), &mut found);
        let table = loop {
            match typed::parse(mapping.clone()) {
                Ok(table) => break table,
                Err(invalid) => {
                    let removed =
                        invalid.key.split(['.', '[']).next().and_then(|it| mapping.remove(it));
                    found.push(invalid);
                    if removed.is_none() {
                        break T::default();
                    }
                }
            }
        };
        self.0.extend(found.into_iter().map(|it| if key.is_empty() { it } else { it.under(key) }));
        table
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FileTable {
    pub services: Mapping,
    pub networks: Mapping,
    pub volumes: Mapping,
    pub configs: Mapping,
    pub secrets: Mapping,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceTable {
    pub image: Option<String>,
    pub build: Option<Value>,
    /// The file has `build: !reset null`, which drops the build that Harbor gives main.
    #[serde(skip)]
    pub resets_build: bool,
    pub entrypoint: Option<Argv>,
    pub command: Option<Argv>,
    pub environment: Pairs,
    pub env_file: OneOrMany<Value>,
    pub user: Option<Text>,
    pub working_dir: Option<String>,
    pub healthcheck: Option<HealthTable>,
    pub depends_on: Named,
    pub restart: Option<Text>,
    pub stdin_open: Flag,
    pub tty: Flag,
    pub volumes: Vec<Value>,
    pub tmpfs: OneOrMany<String>,
    pub configs: Vec<Value>,
    pub secrets: Vec<Value>,
    pub networks: Named,
    pub network_mode: Option<String>,
    pub hostname: Option<Text>,
    pub container_name: Option<Text>,
    pub links: Vec<String>,
    pub expose: Vec<Value>,
    pub ports: Vec<Value>,
    pub cpus: Option<Number>,
    pub mem_limit: Option<Megabytes>,
    pub pids_limit: Option<Number>,
    pub deploy: Value,
    pub cap_drop: Value,
    pub read_only: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct BuildTable {
    pub context: Option<String>,
    pub dockerfile: Option<String>,
    pub dockerfile_inline: Option<String>,
    pub args: Pairs,
    pub target: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HealthTable {
    pub test: Option<Value>,
    pub disable: Flag,
    pub interval: Option<Time>,
    pub timeout: Option<Time>,
    pub start_period: Option<Time>,
    pub retries: Option<AtLeast<0>>,
    #[serde(rename = "start_interval")]
    _start_interval: Option<Time>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DependencyTable {
    pub condition: Condition,
    pub required: Option<Flag>,
    #[serde(rename = "restart")]
    _restart: Flag,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DeployTable {
    pub replicas: Option<Number>,
    pub resources: ResourcesTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResourcesTable {
    pub limits: LimitsTable,
    pub reservations: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsTable {
    pub cpus: Option<Number>,
    pub memory: Option<Megabytes>,
    pub pids: Option<Number>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NetworkTable {
    pub internal: Flag,
    pub driver: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AttachmentTable {
    pub aliases: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct VolumeTable {
    pub driver: Option<String>,
}

/// An entry of the top-level `configs` or `secrets`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SecretTable {
    pub file: Option<String>,
    pub content: Option<String>,
    pub environment: Option<String>,
}
