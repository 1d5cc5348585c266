//! Resolves a config file, flags and a dataset row into one typed task.

mod aliases;
mod blocks;
mod defaults;
mod explain;
mod file;
mod hosted;
mod network;
mod options;
mod origin;
mod policy;
mod resolve;
mod row;
mod schema;
mod template;

pub use blocks::AgentSetup;
pub use explain::{Sourced, explain, normalise};
pub use file::{Config, FamilyDefaults, Flags};
pub use options::{DataOptions, JudgeOptions, PoolOptions, RunOptions, UserOptions, finite};
pub use resolve::{Resolved, RowError, TaskConfig, read_id, resolve, resolve_with_agent};
pub use row::{is_nested, override_keys};

use crate::agent::AgentEntry;
use crate::base::registry::Registry;
use crate::sandbox::ProviderEntry;
use crate::task::FamilyEntry;

/// The task families, agents and sandbox providers that a config can name.
///
/// The default holds the built-in ones. Add your own, and pass the result to
/// [`cli::main`](crate::cli::main) to get the whole command line.
pub struct Registries {
    /// The task families, by the `name` of a config entry.
    pub(crate) families: Registry<FamilyEntry>,
    /// The agents, by `agent.name`.
    pub(crate) agents: Registry<AgentEntry>,
    /// The sandbox providers, by `sandbox.provider`.
    pub(crate) providers: Registry<ProviderEntry>,
}

impl Default for Registries {
    fn default() -> Self {
        Self {
            families: crate::task::built_in(),
            agents: crate::agent::built_in(),
            providers: crate::sandbox::built_in(),
        }
    }
}

impl Registries {
    /// Registers a task family, replacing any of the same name.
    pub fn with_family<F: crate::task::Family>(self, name: &'static str) -> Self {
        Self { families: self.families.with(name, FamilyEntry::of::<F>()), ..self }
    }

    /// Like [`with_family`](Self::with_family), and adds the types of the family's keys to `unirun
    /// schema`.
    pub fn with_described_family<F>(self, name: &'static str) -> Self
    where
        F: crate::task::Family + schemars::JsonSchema,
    {
        Self { families: self.families.with(name, FamilyEntry::described::<F>()), ..self }
    }

    /// Registers an agent, replacing any of the same name.
    pub fn with_agent(self, name: &'static str, entry: AgentEntry) -> Self {
        Self { agents: self.agents.with(name, entry), ..self }
    }

    /// Registers a sandbox provider, replacing any of the same name.
    pub fn with_provider(self, name: &'static str, entry: ProviderEntry) -> Self {
        Self { providers: self.providers.with(name, entry), ..self }
    }

    /// Returns the JSON Schema of a config file, as `unirun schema` prints it.
    pub fn schema(&self) -> schemars::Schema {
        schema::build(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_built_in_is_described() {
        let Registries { families, agents, providers } = Registries::default();
        let families = families.iter().map(|(name, entry)| (name, entry.schema));
        let agents = agents.iter().map(|(name, entry)| (name, entry.schema));
        let providers = providers.iter().map(|(name, entry)| (name, entry.schema));
        for (name, schema) in families.chain(agents).chain(providers) {
            assert!(schema.is_some(), "register `{name}` with `described`");
        }
    }
}
