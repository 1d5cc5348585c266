//! Gives each setting one spelling, layer by layer, so that layers merge whichever they used.

use super::{Registries, hosted};
use crate::base::merge::merge;
use crate::base::typed::{Invalid, Mapping, peek, pluck};
use serde_json::{Value, json};

/// Other spellings: whether the key is in the `agent` block, the key, and the key it stands for.
const OTHER_SPELLINGS: [(bool, &str, &str); 5] = [
    (true, "max_steps", "max_turns"),
    (true, "max_turns", "max_turns"),
    (true, "step_limit", "max_turns"),
    (true, "run_timeout", "timeout"),
    (false, "eval_timeout", "verify_timeout"),
];
const ORACLE_FLAGS: [&str; 2] = ["run_gold_patch", "run_oracle_solution"];
const PROVIDER_KEY: &str = "harbor_env";
const SAMPLING_BLOCK: &str = "sampling_params_override";

pub fn top_level() -> impl Iterator<Item = &'static str> {
    OTHER_SPELLINGS
        .iter()
        .filter(|(in_agent, ..)| !in_agent)
        .map(|(_, key, _)| *key)
        .chain(ORACLE_FLAGS)
        .chain([PROVIDER_KEY])
}

pub fn in_agent() -> impl Iterator<Item = &'static str> {
    OTHER_SPELLINGS
        .iter()
        .filter(|(in_agent, ..)| *in_agent)
        .map(|(_, key, _)| *key)
        .chain([SAMPLING_BLOCK])
}

/// The schemas of the other spellings, in a task and in its `agent` block, from those of the
/// task's keys, of `agent.model` and of `sandbox.provider`.
pub fn schemas(task: &Mapping, model: &Value, provider: &Value) -> [Mapping; 2] {
    let [mut of_task, mut of_agent] = [Mapping::new(), Mapping::new()];
    for (in_agent, other, key) in OTHER_SPELLINGS {
        let block = if in_agent { &mut of_agent } else { &mut of_task };
        block.insert(other.into(), task[key].clone());
    }
    of_task.extend(ORACLE_FLAGS.map(|flag| (flag.into(), json!({"type": "boolean"}))));
    of_task.insert(PROVIDER_KEY.into(), provider.clone());
    of_agent.insert(SAMPLING_BLOCK.into(), model.clone());
    [of_task, of_agent]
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
    for (in_agent, other, key) in OTHER_SPELLINGS {
        let block = if in_agent { agent(layer) } else { Some(&mut *layer) };
        let Some(value) = block.and_then(|block| pluck(block, other)) else { continue };
        if layer.get(key).is_some_and(|given| given.as_f64() != value.as_f64()) {
            let other = if in_agent { format!("agent.{other}") } else { other.into() };
            return Err(Invalid::new(
                other,
                format!("it is another name for `{key}`, which has another value; keep one"),
            ));
        }
        layer.insert(key.into(), value);
    }
    if let Some(agent) = agent(layer)
        && let Some(sampling) = agent.shift_remove(SAMPLING_BLOCK).filter(|block| !block.is_null())
    {
        merge(agent, Mapping::from_iter([("model".into(), sampling)]));
    }
    if let Some(provider) = pluck(layer, PROVIDER_KEY).filter(|name| !name.is_null()) {
        merge(layer, Mapping::from_iter([("sandbox".into(), json!({"provider": provider}))]));
    }
    for flag in ORACLE_FLAGS {
        match pluck(layer, flag) {
            Some(Value::Bool(true)) => {
                drop(layer.insert("agent".into(), json!({"name": "oracle"})))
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

/// Merges a layer of task settings. An agent of another name replaces the old one's keys, `model`
/// aside, and a provider replaces a hosted service's options.
pub fn lay(base: &mut Mapping, layer: Mapping, registries: &Registries) {
    if agent_name(&layer).is_some_and(|name| name != agent_name(base).unwrap_or(DEFAULT_AGENT))
        && let Some(old) = agent(base)
    {
        old.retain(|key, _| key == "model");
    }
    if peek(&layer, "sandbox").is_some_and(|sandbox| sandbox.get("provider").is_some()) {
        hosted::remove_unsupported(base, registries);
    }
    merge(base, layer);
}
