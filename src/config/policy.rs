//! Restricts what a dataset row may set. Datasets are untrusted, and must not control the
//! operator's machine.

use super::Registries;
use super::aliases::{DEFAULT_AGENT, agent_name};
use crate::base::typed::{self, Invalid, Mapping, find_key};
use crate::model::ModelConfig;
use crate::sandbox::SandboxConfig;
use crate::task::FamilyEntry;
use serde_json::Value;

const OPERATOR_KEYS: [&str; 2] = ["log_dir", "run"];

fn operator_key_error(key: String) -> Invalid {
    Invalid::new(key, "a row can't set this; move it to the config file")
}

/// Rejects an operator-only key in a block, unless it only repeats the default.
fn check_block(
    name: &str,
    block: Option<&Value>,
    default: Option<&Value>,
    is_operator_key: impl Fn(&str) -> bool,
) -> Result<(), Invalid> {
    let mut entries = block.and_then(Value::as_object).into_iter().flatten();
    match entries.find(|(key, value)| {
        is_operator_key(key) && default.and_then(|it| it.get(key)) != Some(value)
    }) {
        Some((key, _)) => Err(operator_key_error(format!("{name}.{key}"))),
        None => Ok(()),
    }
}

/// Removes a row's endpoint and unsupported hosted provider with a warning, and rejects all other
/// operator-only keys.
pub fn enforce(
    layer: &mut Mapping,
    defaults: &Mapping,
    family: &FamilyEntry,
    registries: &Registries,
    warnings: &mut Vec<String>,
) -> Result<(), Invalid> {
    if let Some(key) =
        OPERATOR_KEYS.iter().chain(family.operator_keys).find(|key| find_key(layer, key).is_some())
    {
        return Err(operator_key_error(key.to_string()));
    }
    if find_key(layer, "sandbox").or(find_key(layer, "agent")).is_none() {
        return Ok(());
    }
    if super::hosted::remove_unsupported(layer, registries) {
        warnings.push("`sandbox.provider` is ignored: it names a hosted service".into());
    }
    // Unknown keys pass here, and are reported as misspellings later.
    let only_known = |known: &'static [&str], allowed: &'static [&str]| {
        move |key: &str| known.contains(&key) && !allowed.contains(&key)
    };
    let is_operator_key = only_known(typed::keys_of::<SandboxConfig>(), SandboxConfig::ROW_KEYS);
    check_block("sandbox", layer.get("sandbox"), defaults.get("sandbox"), is_operator_key)?;

    let Some(agent) = layer.get_mut("agent") else { return Ok(()) };
    if let Some(model) = agent.get_mut("model").and_then(Value::as_object_mut) {
        for key in ModelConfig::ENDPOINT_KEYS {
            if model.shift_remove(key).is_some() {
                warnings.push(format!(
                    "`agent.model.{key}` is ignored: a row never chooses the endpoint"
                ));
            }
        }
    }
    let default_agent = defaults.get("agent");
    let is_operator_key = only_known(typed::keys_of::<ModelConfig>(), ModelConfig::ROW_KEYS);
    check_block(
        "agent.model",
        agent.get("model"),
        default_agent.and_then(|it| it.get("model")),
        is_operator_key,
    )?;

    let name = agent_name(layer).or(agent_name(defaults)).unwrap_or(DEFAULT_AGENT);
    let entry = registries.agents.get(name).map_err(|invalid| invalid.under("agent.name"))?;
    if entry.is_operator_only && agent_name(layer).is_some() {
        return Err(Invalid::new(
            "agent.name",
            format!("a row can't choose `{name}`, which knows the answer; use --agent {name}"),
        ));
    }
    check_block("agent", layer.get("agent"), default_agent, |key| {
        entry.operator_keys.contains(&key)
    })
}
