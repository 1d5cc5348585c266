//! The services of a Compose file, as the settings of sandboxes and as steps of an episode.

use super::mounts::LogMount;
use super::service::Settings;
use crate::base::typed::Variables;
use crate::files::{Destination, MemorySink, Selection};
use crate::sandbox::group::{GroupConfig, Member, ServicePlan, SidecarConfig};
use crate::sandbox::{Sandbox, SandboxConfig, SandboxError, unless_refused};
use crate::task::harbor::environment::ImageSource;
use std::path::Path;
use std::sync::Arc;

const MAX_LOG_MOUNT_BYTES: u64 = 64 << 20;
/// The directory among an episode's artifacts that has each sidecar's output.
const OUTPUT_DIR: &str = "services";

pub(super) struct Service {
    pub image: ImageSource,
    pub member: Member,
    pub settings: Settings,
}

/// What a Compose file describes. Main comes first.
pub struct Project {
    pub(super) services: Vec<Service>,
    pub plans: Vec<ServicePlan>,
    pub(super) log_mounts: Vec<LogMount>,
}

impl Project {
    pub fn main_image(&self) -> &ImageSource {
        &self.services[0].image
    }

    pub fn has_service(&self, name: &str) -> bool {
        self.services.iter().any(|service| service.member.name == name)
    }

    /// Applies the file to main's sandbox. `defaults` has the limits of a sidecar that sets none.
    pub fn configure(&self, main: &mut SandboxConfig, defaults: &SandboxConfig) {
        let sidecar = |service: &Service| {
            let mut sandbox = SandboxConfig {
                image_is_required: true,
                runs_entrypoint: true,
                pids: main.pids,
                gpus: None,
                build_timeout: main.build_timeout,
                // The operator's variables and files are meant for the agent.
                env: Variables::default(),
                mounts: Vec::new(),
                ..defaults.clone()
            };
            service.image.apply(&mut sandbox, defaults);
            service.settings.apply(&mut sandbox);
            SidecarConfig { member: service.member.clone(), sandbox }
        };
        let sidecars = self.services[1..].iter().map(sidecar).collect();
        self.services[0].settings.apply(main);
        main.group =
            Some(Arc::new(GroupConfig { main: self.services[0].member.clone(), sidecars }));
    }

    /// Adds what sidecars wrote in their log mounts to main's, and stores their output. The
    /// verifier's directory is left out, since only the verifier may write a reward.
    pub async fn collect_logs(&self, main: &Sandbox, artifacts: &Path) -> Result<(), SandboxError> {
        for mount in self.log_mounts.iter().filter(|it| !it.path_in_main.ends_with("verifier")) {
            let Some(sidecar) = main.sidecar(&mount.service) else { continue };
            let selection = Selection::dir(&mount.path, MAX_LOG_MOUNT_BYTES);
            if let Ok(files) = sidecar.sandbox.download(selection, MemorySink::default()).await {
                let destination = Destination::dir(mount.path_in_main).protected();
                unless_refused(main.upload(&files, destination).await)?;
            }
        }
        for sidecar in main.sidecars() {
            let log = sidecar.log();
            if !log.is_empty() {
                std::fs::create_dir_all(artifacts.join(OUTPUT_DIR))?;
                std::fs::write(
                    artifacts.join(OUTPUT_DIR).join(format!("{}.log", sidecar.name)),
                    log,
                )?;
            }
        }
        Ok(())
    }
}
