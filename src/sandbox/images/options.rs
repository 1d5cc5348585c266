//! The `sandbox_kwargs` that say which images to fetch, and how many to keep.

use crate::base::typed::AtLeast;
use crate::image::PullPolicy;
use anyhow::{Result, ensure};
use serde::Deserialize;

const IMAGE_BUDGET_MB: u32 = 50 << 10;

#[derive(Clone, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImageOptions {
    pub pull_policy: PullPolicy,
    /// A platform such as `linux/amd64`, for a machine that emulates another architecture.
    platform: Option<String>,
    /// The disk budget for the images that unirun itself pulled or built.
    image_budget_mb: Option<AtLeast<0>>,
}

impl ImageOptions {
    pub fn platform(&self, machine: String) -> Platform {
        Platform { named: self.platform.clone(), machine }
    }

    pub fn budget_bytes(&self) -> u64 {
        u64::from(self.image_budget_mb.map_or(IMAGE_BUDGET_MB, |size| size.0)) << 20
    }
}

/// The architectures whose images may run.
#[derive(Clone)]
pub struct Platform {
    /// The `platform` option.
    pub named: Option<String>,
    /// The architecture of the machine that runs the sandboxes.
    pub machine: String,
}

impl Platform {
    fn architecture(&self) -> &str {
        self.named.as_ref().map_or(&self.machine, |named| named.split('/').nth(1).unwrap_or(named))
    }

    /// Rejects an image for another architecture. It would start, because the guest is native, and
    /// then fail every command.
    pub fn check<'a>(&self, offered: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let is_named = |name: &&String| !matches!(name.as_str(), "" | "unknown");
        let offered: Vec<_> = offered.into_iter().filter(is_named).map(String::as_str).collect();
        let wanted = self.architecture();
        ensure!(
            offered.is_empty()
                || offered.iter().any(|name| *name == wanted || *name == self.machine),
            "the image is for {}, not {wanted}; select another with `sandbox.image_map`, or if the \
             machine can emulate it, set `sandbox.sandbox_kwargs.platform: linux/{}`",
            offered.join(" and "),
            offered[0]
        );
        Ok(())
    }
}
