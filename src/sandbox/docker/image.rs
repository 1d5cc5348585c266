//! The metadata of an image on the daemon.

use crate::sandbox::startup::{HealthCheck, Startup};
use anyhow::{Context, Result, ensure};
use bollard::models::{HealthConfig, ImageInspect};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub struct Image {
    /// The image's name on the daemon.
    pub tag: String,
    /// Containers are created by id, so that moving a tag can't change a run midway.
    pub id: String,
    pub bytes: u64,
    pub env: Vec<(String, String)>,
    pub has_volumes: bool,
    pub startup: Startup,
    /// The base images, held so that they are not evicted while this one is in use.
    pub _bases: Vec<Arc<Image>>,
}

/// The architectures whose images may run.
#[derive(Clone)]
pub struct Platform {
    /// The `platform` option.
    pub named: Option<String>,
    /// The daemon's own architecture.
    pub daemon: String,
}

impl Platform {
    fn architecture(&self) -> &str {
        self.named.as_ref().map_or(&self.daemon, |named| named.split('/').nth(1).unwrap_or(named))
    }

    /// Rejects an image for another architecture. It would start, because the guest is native, and
    /// then fail every command.
    pub fn check<'a>(&self, offered: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let is_named = |name: &&String| !matches!(name.as_str(), "" | "unknown");
        let offered: Vec<_> = offered.into_iter().filter(is_named).map(String::as_str).collect();
        let wanted = self.architecture();
        ensure!(
            offered.is_empty()
                || offered.iter().any(|name| *name == wanted || *name == self.daemon),
            "the image is for {}, not {wanted}; select another with `sandbox.image_map`, or if the \
             daemon can emulate it, set `sandbox.sandbox_kwargs.platform: linux/{}`",
            offered.join(" and "),
            offered[0]
        );
        Ok(())
    }
}

impl Image {
    pub fn read(tag: &str, found: ImageInspect, platform: &Platform) -> Result<Self> {
        platform.check(&found.architecture)?;
        let config = found.config.unwrap_or_default();
        let variable =
            |text: &String| text.split_once('=').map(|(name, value)| (name.into(), value.into()));
        Ok(Self {
            tag: tag.into(),
            id: found.id.context("the image has no id")?,
            bytes: found.size.unwrap_or(0).unsigned_abs(),
            env: config.env.iter().flatten().filter_map(variable).collect(),
            has_volumes: config.volumes.is_some_and(|volumes| !volumes.is_empty()),
            startup: Startup {
                user: config.user.unwrap_or_default(),
                entrypoint: config.entrypoint.filter(|argv| *argv != [""]).unwrap_or_default(),
                workdir: Path::new("/").join(config.working_dir.unwrap_or_default()),
                health: config.healthcheck.and_then(|check| read_health(check, config.shell)),
            },
            _bases: Vec::new(),
        })
    }
}

/// Converts a health check, with Docker's defaults for values that are absent or 0.
fn read_health(config: HealthConfig, shell: Option<Vec<String>>) -> Option<HealthCheck> {
    let argv = match config.test?.split_first()? {
        (kind, argv) if kind == "CMD" => argv.to_vec(),
        (kind, [text]) if kind == "CMD-SHELL" => {
            [shell.unwrap_or(vec!["/bin/sh".into(), "-c".into()]), vec![text.clone()]].concat()
        }
        _ => return None,
    };
    let given = |number: Option<i64>| number.filter(|number| *number > 0).map(i64::unsigned_abs);
    let time = |nanoseconds, default| {
        given(nanoseconds).map_or(Duration::from_secs(default), Duration::from_nanos)
    };
    Some(HealthCheck {
        argv,
        timeout: time(config.timeout, 30),
        start_period: time(config.start_period, 0),
        interval: time(config.interval, 30),
        retries: given(config.retries).map_or(3, |count| count.min(100_000) as u32),
    })
}
