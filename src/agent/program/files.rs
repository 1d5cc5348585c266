//! `agent.files`: host files that are mounted read-only for the agent.

use crate::base::typed;
use crate::sandbox::Mount;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// The base for relative paths in the sandbox.
const DIR: &str = "/opt/agent";

/// A mapping from sandbox paths to host paths, or a list of host paths to mount at the same path.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct AgentFiles(pub Vec<Mount>);

crate::base::schema::describe!(AgentFiles, |_| {
    "type": ["object", "array", "string"], "items": {"type": "string"},
    "additionalProperties": {"type": "string"}
});

impl TryFrom<Value> for AgentFiles {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let pairs: Vec<(Option<PathBuf>, PathBuf)> = match value {
            Value::Object(_) => typed::parse::<BTreeMap<_, _>>(value).map(|files| {
                files.into_iter().map(|(target, source)| (Some(target), source)).collect()
            }),
            _ => typed::parse::<typed::OneOrMany<_>>(value)
                .map(|files| files.0.into_iter().map(|source| (None, source)).collect()),
        }
        .map_err(|invalid| invalid.to_string())?;
        pairs.into_iter().map(mount).collect::<Result<_, _>>().map(Self)
    }
}

fn mount((target, source): (Option<PathBuf>, PathBuf)) -> Result<Mount, String> {
    let real = source.canonicalize().map_err(|error| {
        let path = crate::base::text::excerpt(&source.to_string_lossy(), 200);
        format!("can't find {path:?} on this machine ({error}); the format is {{sandbox path: host path}}")
    })?;
    let target = target.map_or(real.clone(), |target| Path::new(DIR).join(target));
    let mount = Mount::for_agent(real, target);
    mount.check().map_err(|problem| format!("{}: {problem}", mount.target().display()))?;
    Ok(mount)
}
