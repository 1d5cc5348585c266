//! Networks that change in the course of an episode.

use super::grading::GradingMode;
use super::settings::TaskSettings;
use crate::sandbox::Network;

/// A part of an episode that can have a network of its own.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    /// The agent's sandbox starts, or is prepared for a step.
    Setup,
    Agent,
    /// The agent has ended, and its work is being stored.
    Collect,
    /// The sandbox for clean grading starts.
    GradingSetup,
    Tests,
}

/// The networks that replace a sandbox's own during a phase.
#[derive(Debug, Clone, Default)]
pub struct PhaseNetworks {
    pub agent: Option<Network>,
    pub collect: Option<Network>,
    pub tests: Option<Network>,
}

impl TaskSettings {
    pub(crate) fn network_in(&self, phase: Phase) -> Network {
        let own = self.phase_networks.as_ref();
        let grading =
            self.grading_network.as_ref().filter(|_| self.grading() == GradingMode::Clean);
        let replacement = match phase {
            Phase::Setup => None,
            Phase::Agent => own.and_then(|own| own.agent.as_ref()),
            Phase::Collect => own.and_then(|own| own.collect.as_ref()),
            Phase::GradingSetup => grading,
            Phase::Tests => own.and_then(|own| own.tests.as_ref()).or(grading),
        };
        replacement.or(self.sandbox.network.as_ref()).cloned().unwrap_or_default()
    }

    /// The networks that the agent's sandbox has, in order.
    pub(crate) fn agent_sandbox_networks(&self) -> Vec<Network> {
        let tests = (self.grading() == GradingMode::InPlace).then_some(Phase::Tests);
        let phases = [Phase::Setup, Phase::Agent, Phase::Collect].into_iter().chain(tests);
        phases.map(|phase| self.network_in(phase)).collect()
    }

    /// The networks that the sandbox for clean grading has, in order.
    pub(crate) fn grading_sandbox_networks(&self) -> [Network; 2] {
        [Phase::GradingSetup, Phase::Tests].map(|phase| self.network_in(phase))
    }
}

/// The network with which to start a sandbox that will have all of these.
///
/// If they differ it is an empty allow-list: every provider leaves that to the runner, which can
/// change it, and the sandbox reaches nothing until its first phase begins.
pub fn initial_network(networks: &[Network]) -> Network {
    match networks {
        [first, rest @ ..] if rest.iter().all(|other| other == first) => first.clone(),
        _ => Network::AllowList([].into()),
    }
}
