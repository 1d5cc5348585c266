//! Placeholders for `native` and `local` on systems other than Linux, where the guest can't run on
//! the host. They stay registered so that a list of providers can skip them.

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
        bail!("this provider requires Linux; use `docker`")
    }
}
