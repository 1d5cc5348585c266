//! From a config file, flags and a dataset row to one typed task.

mod blocks;
mod defaults;
mod explain;
mod file;
mod hosted;
mod options;
mod origin;
mod policy;
mod resolve;
mod row;
mod schema;
mod spellings;
mod template;

pub use blocks::AgentSetup;
pub use explain::Sourced;
pub use file::{Config, Entry, Flags};
pub use options::{DataOptions, JudgeOptions, PoolOptions, RunOptions, finite};
pub use resolve::{Resolved, RowError, TaskConfig};

use crate::agent::AgentEntry;
use crate::base::registry::Registry;
use crate::sandbox::ProviderEntry;
use crate::task::FamilyEntry;

/// All that a config can name. A program that adds its own gets the whole command line.
pub struct Registries {
    pub families: Registry<FamilyEntry>,
    pub agents: Registry<AgentEntry>,
    pub providers: Registry<ProviderEntry>,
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
    pub fn with_family<F: crate::task::Family>(self, name: &'static str) -> Self {
        Self { families: self.families.with(name, FamilyEntry::of::<F>()), ..self }
    }

    /// The same, and `unirun schema` then knows the types of its keys, and not only their names.
    pub fn with_described_family<F>(self, name: &'static str) -> Self
    where
        F: crate::task::Family + schemars::JsonSchema,
    {
        Self { families: self.families.with(name, FamilyEntry::described::<F>()), ..self }
    }

    pub fn with_agent(self, name: &'static str, entry: AgentEntry) -> Self {
        Self { agents: self.agents.with(name, entry), ..self }
    }

    pub fn with_provider(self, name: &'static str, entry: ProviderEntry) -> Self {
        Self { providers: self.providers.with(name, entry), ..self }
    }

    /// Returns the JSON Schema of a config file, as `unirun schema` prints it.
    pub fn schema(&self) -> schemars::Schema {
        schema::build(self)
    }
}
