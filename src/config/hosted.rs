//! Handles configs written for other runners, which often name a hosted sandbox service.

use super::Registries;
use crate::base::typed::{Invalid, Mapping};
use serde_json::Value;

/// The services of Uni-Agent, and those that it passes to Harbor as `harbor_env`.
const SERVICES: [&str; 7] = ["modal", "vefaas", "openyuanrong", "e2b", "daytona", "runloop", "gke"];

/// Whether `provider` is a known hosted service for which no provider is registered.
fn is_unsupported(provider: &str, registries: &Registries) -> bool {
    SERVICES.contains(&provider) && registries.providers.find(provider).is_none()
}

/// Rejects an unsupported service, naming the flag that runs the config on Docker instead.
pub fn check(provider: &str, registries: &Registries) -> Result<(), Invalid> {
    if !is_unsupported(provider, registries) {
        return Ok(());
    }
    let problem = format!(
        "`{provider}` is a hosted service, which unirun does not use; \
         add `--set sandbox.provider=docker` to run these tasks in containers"
    );
    Err(Invalid::new("provider", problem))
}

/// Removes an unsupported service and its options from a layer. Returns whether there was one.
pub fn remove_unsupported(layer: &mut Mapping, registries: &Registries) -> bool {
    let Some(Value::Object(sandbox)) = layer.get_mut("sandbox") else { return false };
    let provider = sandbox.get("provider").and_then(Value::as_str);
    if !provider.is_some_and(|name| is_unsupported(name, registries)) {
        return false;
    }
    sandbox.shift_remove("provider");
    sandbox.shift_remove("sandbox_kwargs");
    true
}
