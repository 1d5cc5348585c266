//! Configs of other runners often name a sandbox service. One flag moves them to Docker.

use crate::base::typed::{Invalid, Mapping};
use serde_json::Value;

/// Uni-Agent's, and those of Harbor's that it passes on as `harbor_env`.
const SERVICES: [&str; 7] = ["modal", "vefaas", "openyuanrong", "e2b", "daytona", "runloop", "gke"];

pub fn refusal(provider: &str) -> Option<Invalid> {
    let problem = format!(
        "`{provider}` is a hosted service, which unirun does not use; \
         add `--set sandbox.provider=docker` to run these tasks in containers"
    );
    SERVICES.contains(&provider).then(|| Invalid::new("provider", problem))
}

/// If the layer names a service, removes that and its options, and tells so.
pub fn drop_from(layer: &mut Mapping) -> bool {
    let Some(Value::Object(sandbox)) = layer.get_mut("sandbox") else { return false };
    let provider = sandbox.get("provider").and_then(Value::as_str);
    let is_hosted = provider.is_some_and(|name| SERVICES.contains(&name));
    sandbox.retain(|key, _| !(is_hosted && matches!(key.as_str(), "provider" | "sandbox_kwargs")));
    is_hosted
}
