//! The operator's limits on a task's networks: `--no-network`, and allow-lists in the config.

use crate::base::typed::{self, Invalid, Mapping, find_key};
use crate::sandbox::{Network, SandboxConfig};
use crate::task::{GradingMode, PhaseNetworks, TaskSettings};
use std::sync::Arc;

const AGENT_KEY: &str = "sandbox.network";
const GRADING_KEY: &str = "grading_network";

pub fn disable(settings: &mut TaskSettings, warnings: &mut Vec<String>) {
    let PhaseNetworks { agent, collect, tests } =
        settings.phase_networks.take().unwrap_or_default();
    let networks = [&settings.sandbox.network, &settings.grading_network, &agent, &collect, &tests];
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
    let configured = find_key(defaults, GRADING_KEY).cloned().map(typed::parse::<Network>);
    let configured = configured.transpose().map_err(|invalid| invalid.under(GRADING_KEY))?;
    let agent_limit = default_sandbox.network.as_ref();
    let grading_limit = configured.as_ref().filter(|it| it.is_enabled()).or(agent_limit);
    let mut restrict = |network: &mut Option<Network>, limit, key: &str| {
        let Some(narrower) = narrowed(network.as_ref(), limit) else { return false };
        *network = Some(narrower);
        let warning =
            format!("the task's `{key}` is limited to the hosts in the config's allow-list");
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
        true
    };

    let mut network = settings.sandbox.network.clone();
    if restrict(&mut network, agent_limit, AGENT_KEY) {
        Arc::make_mut(&mut settings.sandbox).network = network;
    }
    restrict(&mut settings.grading_network, grading_limit, GRADING_KEY);
    let grading = settings.grading();
    if let Some(PhaseNetworks { agent, collect, tests }) = &mut settings.phase_networks {
        restrict(agent, agent_limit, AGENT_KEY);
        restrict(collect, agent_limit, AGENT_KEY);
        match grading {
            GradingMode::Clean => restrict(tests, grading_limit, GRADING_KEY),
            // The agent's processes share this network.
            GradingMode::InPlace => restrict(tests, agent_limit, AGENT_KEY),
        };
    }
    Ok(())
}

/// What is left of `wanted`, if `limit` is an allow-list that excludes some of it.
fn narrowed(wanted: Option<&Network>, limit: Option<&Network>) -> Option<Network> {
    let (wanted, limit) = (wanted?, limit.filter(|limit| limit.is_allow_list())?);
    Some(wanted.intersection(limit)).filter(|narrower| narrower != wanted)
}
