//! What a dataset row may set. A dataset is data: it gets no say over the operator's machine.

use super::Registries;
use super::spellings::{DEFAULT_AGENT, agent_name};
use crate::base::typed::{self, Invalid, Mapping, peek};
use crate::model::ModelConfig;
use crate::sandbox::SandboxConfig;
use crate::task::FamilyEntry;
use serde_json::Value;

const OPERATOR_KEYS: [&str; 2] = ["log_dir", "run"];

fn refusal(key: String) -> Invalid {
    Invalid::new(key, "a row can't set this; move it to the config file")
}

/// Refuses a key of the block for which `is_operators` holds, unless it only repeats the default.
fn check_block(
    name: &str,
    block: Option<&Value>,
    default: Option<&Value>,
    is_operators: impl Fn(&str) -> bool,
) -> Result<(), Invalid> {
    let mut entries = block.and_then(Value::as_object).into_iter().flatten();
    match entries
        .find(|(key, value)| is_operators(key) && default.and_then(|it| it.get(key)) != Some(value))
    {
        Some((key, _)) => Err(refusal(format!("{name}.{key}"))),
        None => Ok(()),
    }
}

/// Drops the row's endpoint and hosted provider, with a warning, and refuses all else that is the operator's.
pub fn enforce(
    layer: &mut Mapping,
    defaults: &Mapping,
    family: &FamilyEntry,
    registries: &Registries,
    warnings: &mut Vec<String>,
) -> Result<(), Invalid> {
    if let Some(key) =
        OPERATOR_KEYS.iter().chain(family.operator_keys).find(|key| peek(layer, key).is_some())
    {
        return Err(refusal(key.to_string()));
    }
    if peek(layer, "sandbox").or(peek(layer, "agent")).is_none() {
        return Ok(());
    }
    if super::hosted::remove_unsupported(layer, registries) {
        warnings.push("`sandbox.provider` is ignored: it names a hosted service".into());
    }
    // Unknown keys pass, to be named as misspellings later.
    let only_known = |known: &'static [&str], allowed: &'static [&str]| {
        move |key: &str| known.contains(&key) && !allowed.contains(&key)
    };
    let is_operators = only_known(typed::keys_of::<SandboxConfig>(), SandboxConfig::ROW_KEYS);
    check_block("sandbox", layer.get("sandbox"), defaults.get("sandbox"), is_operators)?;

    let Some(agent) = layer.get_mut("agent") else { return Ok(()) };
    if let Some(model) = agent.get_mut("model").and_then(Value::as_object_mut) {
        for key in
            ModelConfig::ENDPOINT_KEYS.into_iter().filter(|key| model.shift_remove(*key).is_some())
        {
            warnings
                .push(format!("`agent.model.{key}` is ignored: a row never chooses the endpoint"));
        }
    }
    let default_agent = defaults.get("agent");
    let is_operators = only_known(typed::keys_of::<ModelConfig>(), ModelConfig::ROW_KEYS);
    check_block(
        "agent.model",
        agent.get("model"),
        default_agent.and_then(|it| it.get("model")),
        is_operators,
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
