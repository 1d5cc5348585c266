//! Finds everything that a task needs and unirun lacks, so that the user sees all of it at once.

use super::artifacts;
use super::config::HarborOptions;
use super::extensions;
use super::manifest::TaskToml;
use super::variables;
use crate::base::typed::Invalid;

/// The keys are those of `task.toml`.
pub fn in_manifest(manifest: &TaskToml, options: &HarborOptions) -> Vec<Invalid> {
    let TaskToml { agent, verifier, .. } = manifest;
    let mut found = Vec::new();
    found.extend(artifacts::refusals(&manifest.artifacts));

    let mut add = |table, error: Option<Invalid>| found.extend(error.map(|it| it.under(table)));
    let own_environment = verifier.environment.iter().map(|it| ("verifier.environment", it));
    for (key, table) in [("environment", &manifest.environment)].into_iter().chain(own_environment)
    {
        add(key, table.reject_unsupported().err());
        add(key, table.network().err());
        add(key, variables::resolve(&table.env, &options.host_env).err());
    }
    add("environment", extensions::read(&manifest.environment, &options.host_env).err());
    add("agent", agent.network().err());
    add("verifier", verifier.network().err());
    add("verifier", variables::resolve(&verifier.env, &options.host_env).err());
    found.into_iter().flat_map(Invalid::into_reasons).collect()
}
