//! An `[environment]` table: the sandbox that it specifies, and how that sandbox is started.

use super::compose::{self, Project};
use super::config::HarborOptions;
use super::manifest::{EnvironmentTable, HealthTable};
use super::variables;
use crate::base::outcome::Failure;
use crate::base::typed::{AtLeast, Invalid, Seconds};
use crate::files::Destination;
use crate::image::Dockerfile;
use crate::sandbox::{
    Entry, Files, HealthCheck, Sandbox, SandboxConfig, SandboxError, unless_refused,
};
use std::path::Path;
use std::sync::{Arc, Once};
use std::time::Duration;

/// These directories are world-writable from the start.
pub const LOG_DIRS: [&str; 4] = ["/logs", "/logs/agent", "/logs/artifacts", "/logs/verifier"];
const BUILD_TIMEOUT: Seconds = Seconds::new(600);
/// Harbor has no process limit, and tasks run compilers and servers with many threads.
const MAX_PROCESSES: u32 = 8192;

/// Where an environment's image comes from. `Files` are copied to the working directory after the
/// sandbox starts.
#[derive(Clone)]
pub enum ImageSource {
    Prebuilt(String, Files),
    Built(Dockerfile),
    /// The config's image.
    Unnamed(Files),
    /// That of the service `main`.
    Compose(Arc<Project>),
}

impl ImageSource {
    pub fn of(
        dir: &str,
        files: &Files,
        table: &EnvironmentTable,
        options: &HarborOptions,
    ) -> Result<Self, Invalid> {
        if files.contains_key(compose::FILE_NAME) {
            return Ok(Self::Compose(Arc::new(compose::read(dir, files, table, options)?)));
        }
        let to_copy = || if dir == "environment" { files.clone() } else { Files::new() };
        match (table.docker_image.clone(), files.get("Dockerfile")) {
            (Some(image), None) => Ok(Self::Prebuilt(image, to_copy())),
            (Some(image), Some(_)) if !options.force_build => {
                Ok(Self::Prebuilt(image, Files::new()))
            }
            (_, Some(Entry::File { content, .. })) => {
                let dockerfile = Dockerfile::new(&String::from_utf8_lossy(content), files);
                let invalid = |error| Invalid::new("", format!("{dir}/Dockerfile: {error:#}"));
                dockerfile.map(Self::Built).map_err(invalid)
            }
            (_, Some(_)) => Err(Invalid::new("", format!("{dir}/Dockerfile is not a file"))),
            (None, None) => Ok(Self::Unnamed(to_copy())),
        }
    }

    /// Whether the image is the config's.
    pub fn is_unnamed(&self) -> bool {
        match self {
            Self::Compose(project) => project.main_image().is_unnamed(),
            _ => matches!(self, Self::Unnamed(_)),
        }
    }

    /// Sets the image of a sandbox that was made from `defaults`. Returns the files to copy.
    pub fn apply(&self, sandbox: &mut SandboxConfig, defaults: &SandboxConfig) -> Files {
        match self {
            Self::Prebuilt(image, files) => {
                sandbox.image = Some(image.clone());
                sandbox.dockerfile = None;
                files.clone()
            }
            Self::Built(dockerfile) => {
                sandbox.image = None;
                sandbox.dockerfile = Some(dockerfile.clone());
                Files::new()
            }
            Self::Unnamed(files) => {
                // A task's own image overrides a Dockerfile, but the config's default image must not.
                if defaults.dockerfile.is_some() && !defaults.image_is_required {
                    sandbox.image = None;
                }
                files.clone()
            }
            Self::Compose(project) => project.main_image().apply(sandbox, defaults),
        }
    }
}

/// Whether a directory of a task says how to build an image.
pub fn defines_image(files: &Files) -> bool {
    files.contains_key("Dockerfile") || files.contains_key("docker-compose.yaml")
}

pub struct Environment {
    files: Files,
    runs_entrypoint: bool,
    health: Option<HealthCheck>,
    project: Option<Arc<Project>>,
    /// The time limit for the project's services to become ready.
    start_timeout: Duration,
}

pub fn configure(
    table: &EnvironmentTable,
    source: &ImageSource,
    options: &HarborOptions,
    defaults: &SandboxConfig,
) -> Result<(SandboxConfig, Environment), Invalid> {
    if table.workdir.as_ref().is_some_and(|path| !path.starts_with('/') || path.contains('\0')) {
        return Err(Invalid::new("workdir", "expected an absolute path"));
    }
    let build_timeout = table.build_timeout_sec.or(defaults.build_timeout).unwrap_or(BUILD_TIMEOUT);
    let mut sandbox = SandboxConfig {
        image_is_required: true,
        runs_entrypoint: !options.skip_entrypoint,
        workdir: table.workdir.clone().map(Into::into),
        network: table.network()?.or(defaults.network.clone()).or(Some(true.into())),
        cpus: table.cpus.or(defaults.cpus),
        memory_mb: table.memory_mb()?.or(defaults.memory_mb),
        storage_mb: table.storage_mb()?.or(defaults.storage_mb),
        gpus: options.override_gpus.or(table.gpus).or(defaults.gpus),
        pids: defaults.pids.or(Some(AtLeast(MAX_PROCESSES))),
        build_timeout: Some(options.scale(build_timeout)),
        ..defaults.clone()
    };
    if !table.gpu_types.is_empty() && sandbox.gpus.is_some_and(|count| count.0 > 0) {
        static WARNED: Once = Once::new();
        WARNED.call_once(|| {
            tracing::warn!("a task's `gpu_types` is ignored, so it gets any NVIDIA GPU")
        });
    }
    let project = match source {
        ImageSource::Compose(project) => Some(project.clone()),
        _ => None,
    };
    if let Some(project) = &project {
        project.configure(&mut sandbox, defaults);
    }
    sandbox.cpus = options.override_cpus.or(sandbox.cpus);
    sandbox.memory_mb = options.override_memory_mb.or(sandbox.memory_mb);
    sandbox.env.0.extend(variables::resolve(&table.env, &options.host_env)?);
    let files = source.apply(&mut sandbox, defaults);
    sandbox
        .check()
        .map_err(|it| Invalid::new(it.key.replace("image", "docker_image"), it.problem))?;
    let health = table.healthcheck.as_ref().map(read_health).transpose()?;
    let (runs_entrypoint, start_timeout) =
        (!options.skip_entrypoint, options.scale(build_timeout).0);
    Ok((sandbox, Environment { files, runs_entrypoint, health, project, start_timeout }))
}

pub fn read_health(table: &HealthTable) -> Result<HealthCheck, Invalid> {
    let time = |key, seconds: f64| {
        if !(0.0..=86_400.0).contains(&seconds) {
            return Err(Invalid::new(key, "expected seconds, from 0 to 86400").under("healthcheck"));
        }
        Ok(Duration::from_secs_f64(seconds))
    };
    Ok(HealthCheck {
        argv: in_shell(&table.command),
        timeout: table.timeout_sec.unwrap_or(Seconds::new(30)).0,
        start_period: time("start_period_sec", table.start_period_sec.unwrap_or(0.0))?,
        interval: time("interval_sec", table.interval_sec.unwrap_or(5.0))?,
        retries: table.retries.map_or(3, |count| count.0),
    })
}

/// Returns the arguments that run `command` in a new bash, as Harbor does.
pub fn in_shell(command: &str) -> Vec<String> {
    ["bash", "-c", command].map(String::from).into()
}

impl Environment {
    pub fn has_sidecar(&self, name: &str) -> bool {
        self.project.as_ref().is_some_and(|project| project.has_service(name))
    }

    /// After the agent: stores the sidecars' logs, and restores what it must not have changed.
    pub async fn collect(&self, sandbox: &Sandbox, artifacts: &Path) -> Result<(), SandboxError> {
        let Some(project) = &self.project else { return Ok(()) };
        unless_refused(sandbox.restore_read_only(&project.plans[0].volumes).await)?;
        project.collect_logs(sandbox, artifacts).await
    }

    pub async fn start(&self, sandbox: &Sandbox) -> Result<(), Failure> {
        sandbox.create_world_writable_dirs(&LOG_DIRS).await?;
        if let Some(project) = &self.project {
            let start =
                sandbox.start_services(&project.plans, self.runs_entrypoint, self.start_timeout);
            Box::pin(start).await?;
        } else if self.runs_entrypoint {
            sandbox.start_entrypoint().await?;
        }
        sandbox.upload(&self.files, Destination::dir(sandbox.workspace())).await?;
        match &self.health {
            Some(check) => sandbox.wait_until_healthy(check, sandbox.workspace()).await,
            None => Ok(()),
        }
    }
}
