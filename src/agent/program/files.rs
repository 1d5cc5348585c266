//! `agent.files`: what an agent brings from the host, read-only.

use crate::base::typed;
use crate::sandbox::Mount;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Where a relative path in the sandbox starts.
const DIR: &str = "/opt/agent";

/// A mapping from a path in the sandbox to one on the host, or a list of host paths that stay.
#[derive(Default, Deserialize)]
#[serde(try_from = "Value")]
pub struct AgentFiles(pub Vec<Mount>);

crate::base::schema::describe!(AgentFiles, |_| {
    "type": ["object", "array", "string"], "items": {"type": "string"},
    "additionalProperties": {"type": "string"}
});

impl TryFrom<Value> for AgentFiles {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let pairs: Vec<(Option<PathBuf>, PathBuf)> = match written {
            Value::Object(_) => typed::parse::<BTreeMap<_, _>>(written).map(|files| {
                files.into_iter().map(|(target, source)| (Some(target), source)).collect()
            }),
            _ => typed::parse::<typed::OneOrMany<_>>(written)
                .map(|files| files.0.into_iter().map(|source| (None, source)).collect()),
        }
        .map_err(|invalid| invalid.to_string())?;
        pairs.into_iter().map(mount).collect::<Result<_, _>>().map(Self)
    }
}

fn mount((target, source): (Option<PathBuf>, PathBuf)) -> Result<Mount, String> {
    let real = source.canonicalize().map_err(|error| {
        let path = crate::base::text::excerpt(&source.to_string_lossy(), 200);
        format!("can't find {path:?} on this machine ({error}); write {{path in the sandbox: path here}}")
    })?;
    let target = target.map_or(real.clone(), |target| Path::new(DIR).join(target));
    let mount = Mount::of_agent(real, target);
    mount.check().map_err(|problem| format!("{}: {problem}", mount.target().display()))?;
    Ok(mount)
}
