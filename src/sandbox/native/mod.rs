//! The `native` provider: Linux namespaces over the host's programs, with no daemon, image or root.

mod launch;
mod layout;

use super::config::{ReadOnly, Spec};
use super::guest_binary;
use super::provider::{
    Capacity, DEFAULT_PATH, ExitInfo, Host, Instance, Provider, ProviderConfig, Started,
};
use crate::guest::protocol::{PolledLimits, Setup, WritableDir};
use crate::guest::seccomp;
use crate::guest::sys::Instruction;
use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use launch::Launch;
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::thread::CpuSet;
use serde::Deserialize;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

const STOP_TIMEOUT: Duration = Duration::from_secs(30);
/// System calls that are denied in addition to those denied in a pod.
const ALSO_DENIED: [libc::c_long; 7] = [
    // New mounts.
    libc::SYS_mount,
    libc::SYS_fsopen,
    libc::SYS_open_tree,
    libc::SYS_open_by_handle_at,
    // Calls that would bypass the memory and CPU limits.
    libc::SYS_memfd_create,
    libc::SYS_memfd_secret,
    libc::SYS_sched_setaffinity,
];

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NativeConfig {}

#[async_trait]
impl ProviderConfig for NativeConfig {
    async fn open(&self, host: &Host) -> Result<Arc<dyn Provider>> {
        launch::check_namespaces().context(
            "this user can't create user namespaces on this machine \
             (see the sysctls user.max_user_namespaces and \
             kernel.apparmor_restrict_unprivileged_userns)",
        )?;
        let allowed = rustix::thread::sched_getaffinity(None)?;
        Ok(Arc::new(Native {
            guest: Arc::new(guest_binary::in_memory()?),
            filter: seccomp::filter(&ALSO_DENIED.map(|call| call as u32)).into(),
            hidden: host.hidden.iter().cloned().chain(std::env::home_dir()).collect(),
            cpus: (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect(),
            next_cpu: AtomicUsize::new(0),
            oom_counter: super::cgroup::oom_counter(),
        }))
    }
}

struct Native {
    guest: Arc<File>,
    filter: Arc<[Instruction]>,
    hidden: Vec<PathBuf>,
    cpus: Vec<usize>,
    next_cpu: AtomicUsize,
    oom_counter: Option<PathBuf>,
}

impl Native {
    /// Assigns cores round-robin. Without cgroups, affinity is the only way to limit CPU time.
    fn next_cpus(&self, spec: &Spec) -> CpuSet {
        let count = (spec.limits.cpu_thousandths.div_ceil(1000) as usize).min(self.cpus.len());
        let first = self.next_cpu.fetch_add(count, Ordering::Relaxed);
        let mut set = CpuSet::new();
        for index in first..first + count {
            set.set(self.cpus[index % self.cpus.len()]);
        }
        set
    }
}

#[async_trait]
impl Provider for Native {
    fn runs_images(&self) -> bool {
        false
    }

    async fn capacity(&self) -> Option<Capacity> {
        Some(Capacity::of_this_machine())
    }

    fn accepts(&self, spec: &Spec) -> Result<()> {
        ensure!(
            spec.read_only != ReadOnly::No,
            "the native provider does not support a writable root (`sandbox.read_only`)"
        );
        Ok(())
    }

    async fn start(&self, spec: &Spec) -> Result<Started> {
        let launch = Launch {
            layout: layout::plan(spec, &self.hidden, self.oom_counter.as_deref())?,
            guest: self.guest.clone(),
            filter: self.filter.clone(),
            cpus: self.next_cpus(spec),
            processes: spec.limits.processes,
        };
        let launched = tokio::task::spawn_blocking(move || launch.run()).await??;
        let (from_guest, to_guest) = UnixStream::from_std(launched.stream)?.into_split();

        let mut env = vec![
            ("PATH".into(), DEFAULT_PATH.into()),
            ("USER".into(), layout::USER.into()),
            ("LANG".into(), "C.UTF-8".into()),
        ];
        env.extend(spec.env.0.clone());
        let place = |(path, _): (PathBuf, u64)| WritableDir {
            shared: path == Path::new("/tmp"),
            path,
            seed: Vec::new(),
        };
        let setup = Setup {
            user: String::new(),
            env,
            workspace: spec.workspace.clone(),
            places: spec.writable_dirs(layout::HOME.as_ref()).into_iter().map(place).collect(),
            polled: PolledLimits {
                memory_bytes: Some(spec.limits.memory_bytes),
                oom_counter: self.oom_counter.as_ref().map(|_| layout::OOM_COUNTER.into()),
                ..PolledLimits::default()
            },
        };
        Ok(Started {
            from_guest: Box::pin(from_guest),
            to_guest: Box::pin(to_guest),
            setup,
            network: spec.network_rules(),
            temp_dir: "/tmp".into(),
            instance: Box::new(NativeInstance {
                guest: launched.pid,
                stderr: Mutex::new(UnixStream::from_std(launched.stderr)?),
            }),
        })
    }
}

struct NativeInstance {
    guest: Pid,
    stderr: Mutex<UnixStream>,
}

#[async_trait]
impl Instance for NativeInstance {
    async fn exit_info(&self, _: Instant) -> ExitInfo {
        ExitInfo::from_stderr(&mut *self.stderr.lock().await).await
    }

    fn attach_argv(&self) -> Option<Vec<String>> {
        let user = if rustix::process::geteuid().is_root() {
            format!("-S {0} -G {0}", layout::ID)
        } else {
            "--preserve-credentials".into()
        };
        let line = format!("env -i nsenter -t {} -U -m -p -i -n -u {user}", self.guest);
        Some(line.split(' ').map(String::from).collect())
    }

    /// Killing the first process makes the kernel remove all other processes and mounts.
    async fn stop(&mut self) {
        let guest = self.guest;
        let _ = rustix::process::kill_process(guest, Signal::KILL);
        let reap = move || rustix::process::waitpid(Some(guest), WaitOptions::empty());
        let _ = tokio::time::timeout(STOP_TIMEOUT, tokio::task::spawn_blocking(reap)).await;
    }
}
