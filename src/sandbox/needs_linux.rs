//! `native` and `local` on another system. Both run the guest, a Linux program, on the runner's own
//! machine. They keep their names, so that a list of providers passes over them.

use super::provider::{Host, Provider, ProviderConfig};
use anyhow::{Result, bail};
use std::sync::Arc;

pub mod local {
    pub type LocalConfig = super::NeedsLinux;
}

pub mod native {
    pub type NativeConfig = super::NeedsLinux;
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NeedsLinux {}

#[async_trait::async_trait]
impl ProviderConfig for NeedsLinux {
    async fn open(&self, _: &Host) -> Result<Arc<dyn Provider>> {
        bail!("it needs Linux; use `docker`")
    }
}
