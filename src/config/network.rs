//! The operator's limits on a task's networks: `--no-network`, and allow-lists in the config.

use crate::base::typed::{self, Invalid, Mapping, find_key};
use crate::sandbox::{Network, SandboxConfig};
use crate::task::TaskSettings;
use std::sync::Arc;

const GRADING_KEY: &str = "grading_network";

pub fn disable(settings: &mut TaskSettings, warnings: &mut Vec<String>) {
    let networks = [&settings.sandbox.network, &settings.grading_network];
    if networks.into_iter().flatten().any(Network::is_enabled) {
        warnings.push("the task asks for a network, and gets none under --no-network".into());
        Arc::make_mut(&mut settings.sandbox).network = Some(Network::Disabled);
        settings.grading_network = Some(Network::Disabled);
    }
}

/// Keeps a row, a task and a family from widening an allow-list of the config. The list in
/// `sandbox.network` also limits the grader, unless the config gives that a network of its own.
pub fn restrict_to_allow_lists(
    settings: &mut TaskSettings,
    default_sandbox: &SandboxConfig,
    defaults: &Mapping,
    warnings: &mut Vec<String>,
) -> Result<(), Invalid> {
    let agent_limit = default_sandbox.network.as_ref();
    if let Some(narrower) = narrowed(settings.sandbox.network.as_ref(), agent_limit) {
        warnings.push(warning("sandbox.network"));
        Arc::make_mut(&mut settings.sandbox).network = Some(narrower);
    }

    let configured = find_key(defaults, GRADING_KEY).cloned().map(typed::parse::<Network>);
    let configured = configured.transpose().map_err(|invalid| invalid.under(GRADING_KEY))?;
    let grading_limit = configured.as_ref().filter(|it| it.is_enabled()).or(agent_limit);
    if let Some(narrower) = narrowed(settings.grading_network.as_ref(), grading_limit) {
        warnings.push(warning(GRADING_KEY));
        settings.grading_network = Some(narrower);
    }
    Ok(())
}

/// What is left of `wanted`, if `limit` is an allow-list that excludes some of it.
fn narrowed(wanted: Option<&Network>, limit: Option<&Network>) -> Option<Network> {
    let (wanted, limit) = (wanted?, limit.filter(|limit| limit.is_allow_list())?);
    Some(wanted.intersection(limit)).filter(|narrower| narrower != wanted)
}

fn warning(key: &str) -> String {
    format!("the task's `{key}` is limited to the hosts in the config's allow-list")
}
