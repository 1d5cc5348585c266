//! Parses the `agent` and `sandbox` blocks, whose types come from the registries.

use super::options::DataOptions;
use super::{Registries, aliases, hosted};
use crate::agent::{Agent, React, Submission};
use crate::base::typed::{self, Invalid, Mapping};
use crate::model::ModelConfig;
use crate::sandbox::SandboxConfig;
use serde_json::Value;
use std::sync::Arc;

pub struct AgentSetup {
    pub name: String,
    pub agent: Arc<dyn Agent>,
    pub model: ModelConfig,
    /// Whether a caller of the service takes the agent's place, and so sets the pace.
    pub is_caller: bool,
}

impl AgentSetup {
    /// A caller who gets the tools of this agent if it is `react`, and otherwise the default ones.
    pub fn for_session(&self) -> Self {
        let is_react = self.name == aliases::DEFAULT_AGENT;
        let agent = if is_react { self.agent.clone() } else { Arc::new(React::default()) };
        Self::caller("session", agent)
    }

    pub fn for_submission(submission: Arc<Submission>) -> Self {
        Self::caller("submission", submission)
    }

    fn caller(name: &str, agent: Arc<dyn Agent>) -> Self {
        Self { name: name.into(), agent, model: ModelConfig::default(), is_caller: true }
    }

    /// Parses the block, and applies `--agent` as the last layer.
    pub(super) fn read(
        block: Option<Value>,
        data: &DataOptions,
        registries: &Registries,
    ) -> Result<Self, Invalid> {
        let read = || {
            let mut block: Mapping = block.map_or_else(|| Ok(Mapping::new()), typed::parse)?;
            let model = typed::take(&mut block, "model")?.unwrap_or_default();
            let mut name = typed::take(&mut block, "name")?
                .unwrap_or_else(|| aliases::DEFAULT_AGENT.to_string());
            if let Some(forced) = data.agent.as_ref().filter(|forced| **forced != name) {
                name = forced.clone();
                block = Mapping::new();
            }
            let entry = registries.agents.get(&name).map_err(|invalid| invalid.under("name"))?;
            if let Some(key) = block.keys().find(|key| !entry.keys.contains(&key.as_str())) {
                let known =
                    entry.keys.iter().copied().chain(["name", "model"]).chain(aliases::in_agent());
                return Err(Invalid::unknown_key(key, known));
            }
            Ok(Self { agent: (entry.parse)(block)?, name, model, is_caller: false })
        };
        read().map_err(|invalid| invalid.under("agent"))
    }
}

pub(super) fn read_sandbox(
    block: Option<Value>,
    registries: &Registries,
) -> Result<SandboxConfig, Invalid> {
    let read = || {
        let sandbox: SandboxConfig =
            block.map_or_else(|| Ok(SandboxConfig::default()), typed::parse)?;
        sandbox.check()?;
        for provider in &sandbox.provider.0 {
            hosted::check(provider, registries)?;
        }
        sandbox.validate_providers(&registries.providers)?;
        Ok(sandbox)
    };
    read().map_err(|invalid: Invalid| invalid.under("sandbox"))
}
