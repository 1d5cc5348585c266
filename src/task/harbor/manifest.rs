//! Parses `task.toml`, and rejects unsupported features, since ignoring one would change scores.

use super::extensions::McpServerTable;
use super::network::{self, NetworkMode};
use crate::base::typed::{self, AtLeast, Count, Invalid, Mapping, Seconds, Variables};
use crate::sandbox::Network;
use crate::task::steps::RewardStrategy;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Mutex;

/// Top-level keys that describe a task and do not affect how it runs.
const DESCRIPTIVE_KEYS: [&str; 4] = ["schema_version", "version", "source", "task"];

#[derive(Default, Clone, Deserialize)]
#[serde(default)]
pub struct TaskToml {
    pub metadata: Mapping,
    pub artifacts: Vec<Value>,
    pub agent: AgentTable,
    pub verifier: VerifierTable,
    pub solution: SolutionTable,
    pub environment: EnvironmentTable,
    pub steps: Vec<StepTable>,
    pub multi_step_reward_strategy: RewardStrategy,
}

#[derive(Default, Clone, Deserialize)]
#[serde(default)]
pub struct StepTable {
    pub name: String,
    pub agent: AgentTable,
    pub verifier: VerifierTable,
    pub healthcheck: Option<HealthTable>,
    pub artifacts: Vec<Value>,
    /// A number, or a table of numbers.
    pub min_reward: Option<Value>,
}

#[derive(Default, Clone, Deserialize)]
#[serde(default)]
pub struct AgentTable {
    pub timeout_sec: Option<Seconds>,
    pub user: Option<UserName>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Vec<String>,
}

#[derive(Default, Clone, Deserialize)]
#[serde(default)]
pub struct VerifierTable {
    pub timeout_sec: Option<Seconds>,
    pub user: Option<UserName>,
    pub env: Variables,
    pub environment_mode: Option<EnvironmentMode>,
    pub environment: Option<EnvironmentTable>,
    pub collect: Vec<CollectHook>,
    pub network_mode: Option<NetworkMode>,
    pub allowed_hosts: Vec<String>,
}

#[derive(Default, Clone, Deserialize)]
#[serde(default)]
pub struct SolutionTable {
    pub env: Variables,
}

#[derive(Default, Clone, Deserialize)]
#[serde(default)]
pub struct EnvironmentTable {
    pub docker_image: Option<String>,
    pub build_timeout_sec: Option<Seconds>,
    pub workdir: Option<String>,
    pub env: Variables,
    pub healthcheck: Option<HealthTable>,
    pub cpus: Option<f64>,
    memory_mb: Option<AtLeast<32>>,
    memory: Value,
    storage_mb: Option<Count>,
    storage: Value,
    network_mode: Option<NetworkMode>,
    allow_internet: Option<bool>,
    allowed_hosts: Vec<String>,
    pub gpus: Option<AtLeast<0>>,
    pub gpu_types: Vec<String>,
    tpu: Option<Value>,
    os: Option<String>,
    pub mcp_servers: Vec<McpServerTable>,
    pub skills_dir: Option<String>,
}

#[derive(Clone, Deserialize)]
pub struct HealthTable {
    pub command: String,
    pub timeout_sec: Option<Seconds>,
    pub interval_sec: Option<f64>,
    pub start_period_sec: Option<f64>,
    pub retries: Option<AtLeast<0>>,
}

#[derive(Clone, Deserialize)]
pub struct CollectHook {
    pub command: String,
    pub service: Option<String>,
    pub timeout_sec: Option<Seconds>,
    pub user: Option<UserName>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvironmentMode {
    Shared,
    Separate,
}

/// A name or a uid.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct UserName(pub String);

impl TryFrom<Value> for UserName {
    type Error = &'static str;

    fn try_from(written: Value) -> Result<Self, Self::Error> {
        match written {
            Value::String(name) if !name.is_empty() => Ok(Self(name)),
            _ if written.is_u64() => Ok(Self(written.to_string())),
            _ => Err("expected a user name or a uid"),
        }
    }
}

pub fn unsupported(key: &str, feature: &str) -> Invalid {
    Invalid::new(key, format!("{feature} are not supported; run this task with Harbor itself"))
}

impl AgentTable {
    pub fn network(&self) -> Result<Option<Network>, Invalid> {
        network::read(self.network_mode, &self.allowed_hosts)
    }
}

impl VerifierTable {
    pub fn network(&self) -> Result<Option<Network>, Invalid> {
        network::read(self.network_mode, &self.allowed_hosts)
    }
}

impl TaskToml {
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.as_bytes().iter().take(error.span().map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| **byte == b'\n').count();
            Invalid::new("", format!("line {line}: {}", error.message()))
        })?;
        let written =
            serde_json::to_value(table).map_err(|error| Invalid::new("", error.to_string()))?;
        warn_about_unknown_keys(&written);
        typed::parse(written)
    }
}

/// Warns once about each unknown key. Harbor ignores such keys, so the task is valid, but the key
/// may be a typo or a feature of a later Harbor.
fn warn_about_unknown_keys(written: &Value) {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let tables = [
        ("", typed::keys_of::<TaskToml>()),
        ("/agent", typed::keys_of::<AgentTable>()),
        ("/solution", typed::keys_of::<SolutionTable>()),
        ("/verifier", typed::keys_of::<VerifierTable>()),
        ("/verifier/environment", typed::keys_of::<EnvironmentTable>()),
        ("/environment", typed::keys_of::<EnvironmentTable>()),
    ];
    let step_tables = [
        ("", "/steps", typed::keys_of::<StepTable>()),
        ("/agent", "/steps/agent", typed::keys_of::<AgentTable>()),
        ("/verifier", "/steps/verifier", typed::keys_of::<VerifierTable>()),
    ];
    let steps = written["steps"].as_array().into_iter().flatten();
    let in_steps =
        steps.flat_map(|step| step_tables.map(|(at, name, known)| (step.pointer(at), name, known)));
    let in_task = tables.map(|(at, known)| (written.pointer(at), at, known));
    for (table, pointer, known) in in_task.into_iter().chain(in_steps) {
        let keys = table.and_then(Value::as_object).into_iter().flatten();
        for key in keys.map(|(key, _)| key.as_str()).filter(|key| !known.contains(key)) {
            let dotted = format!("{pointer}/{key}")[1..].replace('/', ".");
            if DESCRIPTIVE_KEYS.contains(&&*dotted) {
                continue;
            }
            let is_new = WARNED.lock().unwrap().insert(dotted.clone());
            if is_new {
                let unknown = Invalid::unknown_key(key, known.iter().copied());
                let unknown = Invalid::new(dotted, unknown.problem).to_string();
                let unknown = crate::base::text::one_line(&unknown);
                tracing::warn!("ignoring a key in task.toml, as Harbor 0.25 does: {unknown}");
            }
        }
    }
}

impl EnvironmentTable {
    pub fn reject_unsupported(&self) -> Result<(), Invalid> {
        let features = [
            (self.tpu.is_some(), "tpu", "TPUs"),
            (self.os.as_ref().is_some_and(|os| os != "linux"), "os", "systems other than Linux"),
        ];
        let used = features.into_iter().filter(|(is_used, ..)| *is_used);
        Invalid::all(used.map(|(_, key, feature)| unsupported(key, feature)))
    }

    pub fn network(&self) -> Result<Option<Network>, Invalid> {
        Ok(network::read(self.network_mode, &self.allowed_hosts)?
            .or(self.allow_internet.map(Network::from)))
    }

    pub fn memory_mb(&self) -> Result<Option<AtLeast<32>>, Invalid> {
        size("memory", &self.memory, self.memory_mb)
    }

    pub fn storage_mb(&self) -> Result<Option<Count>, Invalid> {
        size("storage", &self.storage, self.storage_mb)
    }
}

/// Returns a size in megabytes, from the `_mb` key or from the older key, which holds text such as
/// `2G`.
fn size<const MIN: u32>(
    older_key: &str,
    older: &Value,
    newer: Option<AtLeast<MIN>>,
) -> Result<Option<AtLeast<MIN>>, Invalid> {
    // Harbor discards a bare number.
    let Some(text) = older.as_str().map(|text| text.trim().to_uppercase()) else {
        return Ok(newer);
    };
    let megabytes = [('G', 1024.0), ('M', 1.0), ('K', 1.0 / 1024.0)]
        .into_iter()
        .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale))
        .ok_or_else(|| Invalid::new(older_key, "expected a size such as \"2G\" or \"512M\""))?;
    let older = typed::parse(megabytes.trunc()).map_err(|invalid| invalid.under(older_key))?;
    match newer {
        Some(newer) if newer != older => Err(Invalid::new(
            older_key,
            format!("the size conflicts with `{older_key}_mb`; keep one"),
        )),
        _ => Ok(Some(older)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn older_sizes_are_read_as_harbor_reads_them() {
        let memory = |keys: &str| {
            let manifest = TaskToml::parse(&format!("[environment]\n{keys}")).unwrap();
            manifest.environment.memory_mb().map(|size| size.map(|size| size.0)).ok()
        };
        assert_eq!(memory("memory = '1.5g'"), Some(Some(1536)));
        assert_eq!(memory("memory = '65536K'"), Some(Some(64)));
        assert_eq!(memory("memory = '2G'\nmemory_mb = 2048"), Some(Some(2048)));
        assert_eq!(memory("memory = 2048"), Some(None));
        assert_eq!(memory("memory = '2GB'"), None);
        assert_eq!(memory("memory = '2G'\nmemory_mb = 1024"), None);
    }
}
