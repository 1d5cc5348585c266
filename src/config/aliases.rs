//! Resolves key aliases in each layer, so that layers merge whichever names they use.

use super::{Registries, hosted};
use crate::base::merge::merge;
use crate::base::typed::{Invalid, Mapping, find_key, remove_key};
use serde_json::{Value, json};

struct Alias {
    /// Whether the alias is in the `agent` block. The key that it stands for never is.
    in_agent: bool,
    alias: &'static str,
    key: &'static str,
}

const ALIASES: [Alias; 5] = [
    Alias { in_agent: true, alias: "max_steps", key: "max_turns" },
    Alias { in_agent: true, alias: "max_turns", key: "max_turns" },
    Alias { in_agent: true, alias: "step_limit", key: "max_turns" },
    Alias { in_agent: true, alias: "run_timeout", key: "timeout" },
    Alias { in_agent: false, alias: "eval_timeout", key: "verify_timeout" },
];
const ORACLE_FLAGS: [&str; 2] = ["run_gold_patch", "run_oracle_solution"];
const PROVIDER_KEY: &str = "harbor_env";
const SAMPLING_BLOCK: &str = "sampling_params_override";

pub fn top_level() -> impl Iterator<Item = &'static str> {
    ALIASES
        .iter()
        .filter(|entry| !entry.in_agent)
        .map(|entry| entry.alias)
        .chain(ORACLE_FLAGS)
        .chain([PROVIDER_KEY])
}

pub fn in_agent() -> impl Iterator<Item = &'static str> {
    ALIASES.iter().filter(|entry| entry.in_agent).map(|entry| entry.alias).chain([SAMPLING_BLOCK])
}

/// The schemas of the aliases in a task and in its `agent` block, copied from those of the task's
/// keys, `agent.model` and `sandbox.provider`.
pub fn schemas(task: &Mapping, model: &Value, provider: &Value) -> [Mapping; 2] {
    let mut task_aliases = Mapping::new();
    let mut agent_aliases = Mapping::new();
    for Alias { in_agent, alias, key } in ALIASES {
        let block = if in_agent { &mut agent_aliases } else { &mut task_aliases };
        block.insert(alias.into(), task[key].clone());
    }
    task_aliases.extend(ORACLE_FLAGS.map(|flag| (flag.into(), json!({"type": "boolean"}))));
    task_aliases.insert(PROVIDER_KEY.into(), provider.clone());
    agent_aliases.insert(SAMPLING_BLOCK.into(), model.clone());
    [task_aliases, agent_aliases]
}

fn agent_value(layer: &mut Mapping) -> Option<&mut Value> {
    layer.iter_mut().find(|(key, _)| *key == "agent").map(|(_, value)| value)
}

fn agent(layer: &mut Mapping) -> Option<&mut Mapping> {
    agent_value(layer)?.as_object_mut()
}

pub fn normalise(layer: &mut Mapping) -> Result<(), Invalid> {
    if let Some(name @ Value::String(_)) = agent_value(layer) {
        *name = json!({"name": name.take()});
    }
    for Alias { in_agent, alias, key } in ALIASES {
        let block = if in_agent { agent(layer) } else { Some(&mut *layer) };
        let Some(block) = block else { continue };
        let Some(value) = remove_key(block, alias) else { continue };
        if layer.get(key).is_some_and(|given| given.as_f64() != value.as_f64()) {
            let alias = if in_agent { format!("agent.{alias}") } else { alias.into() };
            return Err(Invalid::new(
                alias,
                format!("this key is an alias of `{key}`, which has a different value; keep one"),
            ));
        }
        layer.insert(key.into(), value);
    }
    if let Some(agent) = agent(layer)
        && let Some(sampling) = agent.shift_remove(SAMPLING_BLOCK).filter(|block| !block.is_null())
    {
        merge(agent, Mapping::from_iter([("model".into(), sampling)]));
    }
    if let Some(provider) = remove_key(layer, PROVIDER_KEY).filter(|name| !name.is_null()) {
        merge(layer, Mapping::from_iter([("sandbox".into(), json!({"provider": provider}))]));
    }
    for flag in ORACLE_FLAGS {
        match remove_key(layer, flag) {
            Some(Value::Bool(true)) => {
                layer.insert("agent".into(), json!({"name": "oracle"}));
            }
            None | Some(Value::Null | Value::Bool(false)) => {}
            Some(_) => return Err(Invalid::new(flag, "expected true or false")),
        }
    }
    Ok(())
}

pub const DEFAULT_AGENT: &str = "react";

pub fn agent_name(layer: &Mapping) -> Option<&str> {
    layer.get("agent")?.get("name")?.as_str()
}

/// Merges a layer of task settings. Naming a different agent drops the old agent's keys except
/// `model`, and naming a provider drops an unsupported hosted service's options.
pub fn merge_layer(base: &mut Mapping, layer: Mapping, registries: &Registries) {
    if agent_name(&layer).is_some_and(|name| name != agent_name(base).unwrap_or(DEFAULT_AGENT))
        && let Some(old) = agent(base)
    {
        old.retain(|key, _| key == "model");
    }
    if find_key(&layer, "sandbox").is_some_and(|sandbox| sandbox.get("provider").is_some()) {
        hosted::remove_unsupported(base, registries);
    }
    merge(base, layer);
}
