//! A sandbox provider that starts the guest under a wrapper command, such as `nice`.
//!
//! The guest is a static program that serves requests on its standard input and output. A provider
//! only has to start it somewhere and connect those two streams.
//!
//! cargo run --example custom_provider -- run --config examples/custom_provider.yaml

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tempfile::{TempDir, TempPath};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::Mutex;
use unirun::sandbox::{
    ExitInfo, GuestOptions, Host, Instance, Provider, ProviderConfig, ProviderEntry, Spec, Started,
    guest_for,
};

/// The provider's options, from `sandbox.sandbox_kwargs`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrapperConfig {
    /// The wrapper and its arguments. The path of the guest is appended.
    command: Vec<String>,
}

#[unirun::async_trait]
impl ProviderConfig for WrapperConfig {
    async fn open(&self, _: &Host) -> Result<Arc<dyn Provider>> {
        ensure!(!self.command.is_empty(), "`sandbox.sandbox_kwargs.command` is empty");
        let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let guest = tempfile::NamedTempFile::new()?.into_temp_path();
        fs::write(&guest, guest_for(architecture)?)?;
        fs::set_permissions(&guest, Permissions::from_mode(0o700))?;
        Ok(Arc::new(Wrapper { command: self.command.clone(), guest }))
    }
}

struct Wrapper {
    command: Vec<String>,
    guest: TempPath,
}

#[unirun::async_trait]
impl Provider for Wrapper {
    fn runs_images(&self) -> bool {
        false
    }

    // An arbitrary wrapper protects nothing: commands run on the host, as the current user.
    fn is_isolated(&self) -> bool {
        false
    }

    fn supports_mounts(&self) -> bool {
        false
    }

    fn accepts(&self, spec: &Spec) -> Result<()> {
        ensure!(spec.mounts.is_empty(), "the wrapper provider does not support mounts");
        Ok(())
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let dir = tempfile::tempdir()?;
        let workspace = dir.path().join("workspace");
        let temp_dir = dir.path().join("tmp");
        let mut env = vec![
            ("PATH".into(), "/usr/local/bin:/usr/bin:/bin".into()),
            ("HOME".into(), temp_dir.display().to_string()),
            ("TMPDIR".into(), temp_dir.display().to_string()),
        ];
        env.extend(spec.env.0.clone());
        let options = GuestOptions {
            env,
            reset_dirs: vec![workspace.clone(), temp_dir.clone()],
            workspace,
            temp_dir,
            memory_limit_bytes: Some(spec.limits.memory_bytes),
            process_limit: Some(spec.limits.processes),
            storage_limit: Some((dir.path().into(), spec.limits.storage_bytes)),
            ..GuestOptions::default()
        };

        let mut child = Command::new(&self.command[0])
            .args(&self.command[1..])
            .arg(&self.guest)
            // The runner's environment holds API keys.
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("can't run `{}`", self.command[0]))?;
        let stdin = child.stdin.take().expect("stdin is piped");
        let stdout = child.stdout.take().expect("stdout is piped");
        let stderr = Mutex::new(child.stderr.take().expect("stderr is piped"));
        Ok(Started::new(stdout, stdin, options, WrapperProcess { child, stderr, _dir: dir }))
    }
}

/// Dropping it kills the process and removes the sandbox's directory.
struct WrapperProcess {
    child: Child,
    stderr: Mutex<ChildStderr>,
    _dir: TempDir,
}

#[unirun::async_trait]
impl Instance for WrapperProcess {
    async fn exit_info(&self, _last_seen: Instant) -> ExitInfo {
        ExitInfo::from_stderr(&mut *self.stderr.lock().await).await
    }

    async fn stop(&mut self) {
        // The stream is closed, so the guest kills its commands and exits.
        let _ = tokio::time::timeout(Duration::from_secs(30), self.child.wait()).await;
    }
}

fn main() -> std::process::ExitCode {
    let wrapper = ProviderEntry::of::<WrapperConfig>()
        .with_hint("Check that the program in `sandbox.sandbox_kwargs.command` is installed.");
    unirun::cli::main(unirun::Registries::default().with_provider("wrapper", wrapper))
}
