//! The parts of an image's config that determine how its sandboxes run.

use crate::guest::protocol::{PolledLimits, Setup};
use crate::sandbox::config::Spec;
use crate::sandbox::provider::DEFAULT_PATH;
use crate::sandbox::read_only::Writable;
use crate::sandbox::startup::{HealthCheck, Startup};
use bollard::models::{HealthConfig, ImageConfig};
use std::path::Path;
use std::time::Duration;

pub struct ImageMetadata {
    pub env: Vec<(String, String)>,
    pub has_volumes: bool,
    pub startup: Startup,
}

impl ImageMetadata {
    pub fn read(config: ImageConfig) -> Self {
        let variable =
            |text: &String| text.split_once('=').map(|(name, value)| (name.into(), value.into()));
        Self {
            env: config.env.iter().flatten().filter_map(variable).collect(),
            has_volumes: config.volumes.is_some_and(|volumes| !volumes.is_empty()),
            startup: Startup {
                user: config.user.unwrap_or_default(),
                entrypoint: config.entrypoint.filter(|argv| *argv != [""]).unwrap_or_default(),
                command: config.cmd.unwrap_or_default(),
                workdir: Path::new("/").join(config.working_dir.unwrap_or_default()),
                health: config.healthcheck.and_then(|check| read_health(check, config.shell)),
            },
        }
    }

    /// The guest's setup for a sandbox of this image. `writable` is present if it is read-only.
    pub fn setup(&self, spec: &Spec, writable: Option<&Writable>, polled: PolledLimits) -> Setup {
        let mut env = vec![("PATH".into(), DEFAULT_PATH.into())];
        env.extend(self.env.clone());
        env.extend(writable.map(|writable| ("HOME".into(), writable.home.display().to_string())));
        env.extend(spec.env.0.clone());
        Setup {
            user: spec.user.as_ref().unwrap_or(&self.startup.user).clone(),
            env,
            workspace: self.startup.workdir.join(&spec.workspace).components().collect(),
            places: writable.map(|writable| writable.places.clone()).unwrap_or_default(),
            polled: PolledLimits {
                // Few file systems have quotas.
                storage: writable.is_none().then(|| ("/".into(), spec.limits.storage_bytes)),
                ..polled
            },
            inherited: spec.snapshot.as_ref().and_then(|it| it.root_state.as_deref().cloned()),
            needs_filter: false,
        }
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
    let time = |nanoseconds, default| given(nanoseconds).map_or(default, Duration::from_nanos);
    let check = HealthCheck::with_defaults(argv);
    Some(HealthCheck {
        timeout: time(config.timeout, check.timeout),
        start_period: time(config.start_period, check.start_period),
        interval: time(config.interval, check.interval),
        retries: given(config.retries).map_or(check.retries, |count| count.min(100_000) as u32),
        ..check
    })
}
