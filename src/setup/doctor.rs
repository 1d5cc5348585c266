//! Checks that a config can run on this machine.

use super::finding::Finding;
use super::{endpoint, limits, providers};
use crate::config::Config;
use anyhow::Result;
use tokio_util::sync::CancellationToken;

/// An error is a fault in the config. It reads no dataset, and leaves no sandbox.
pub async fn examine(config: &Config, cancel: &CancellationToken) -> Result<Vec<Finding>> {
    let entries = config.entries()?;
    let mut findings = providers::check(config, &entries, cancel).await;
    findings.extend(limits::check(config));
    let asked = cancel.run_until_cancelled(endpoint::check(config, &entries)).await;
    findings.extend(asked.into_iter().flatten());
    Ok(findings)
}
