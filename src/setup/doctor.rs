//! Checks that a config can run on this machine.

use super::finding::Finding;
use super::{endpoint, limits, providers};
use crate::config::Config;
use anyhow::Result;
use tokio_util::sync::CancellationToken;

/// Runs all checks. Fails only if the config is invalid. Reads no dataset, and leaves no sandbox.
pub async fn run_checks(config: &Config, cancel: &CancellationToken) -> Result<Vec<Finding>> {
    let entries = config.entries()?;
    let mut findings = providers::check(config, &entries, cancel).await;
    findings.extend(limits::check(config));
    #[cfg(target_os = "linux")]
    findings.extend(super::cgroup_limits::check(config, &entries));
    if let Some(endpoints) = cancel.run_until_cancelled(endpoint::check(config, &entries)).await {
        findings.extend(endpoints);
    }
    Ok(findings)
}
