//! Turns a spec into a running guest, with the limits that this machine can enforce.

use super::instance::{MountedImage, NativeInstance};
use super::launch::{Launch, Users};
use super::layout::{self, Accounting, Layout};
use super::writable_root::{TopLayer, WritableRoot};
use crate::guest::protocol::{PolledLimits, Setup, WritableDir};
use crate::guest::seccomp;
use crate::image::store::{Identity, StoredImage};
use crate::sandbox::cgroup::{self, Cgroup, Cgroups, Hierarchy};
use crate::sandbox::config::Spec;
use crate::sandbox::guest_binary;
use crate::sandbox::images::ImageMetadata;
use crate::sandbox::provider::{DEFAULT_PATH, Started};
use crate::sandbox::read_only::Writable;
use anyhow::{Result, ensure};
use rustix::thread::CpuSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use tokio::net::UnixStream;

pub struct Launcher {
    guest: Arc<File>,
    hidden: Vec<PathBuf>,
    /// Without them, the guest polls the limits.
    pub cgroups: Option<Arc<Cgroups>>,
    cpus: Vec<usize>,
    next_cpu: AtomicUsize,
    oom_counter: Option<PathBuf>,
    top_layer: Mutex<Option<Arc<TopLayer>>>,
}

/// What differs between a sandbox of the host's programs and one of an image.
struct Contents {
    layout: Layout,
    users: Users,
    setup: Setup,
    image: Option<MountedImage>,
}

/// Fails if the commands of a task would silently run as root instead of as `user`.
pub fn check_user(identity: Identity, user: &str) -> Result<()> {
    let is_root = user.split(':').all(|name| matches!(name, "" | "0" | "root"));
    ensure!(
        is_root || identity != Identity::SingleUid,
        "the task runs as {user:?}, but this account can use only one uid; install `uidmap` and \
         add a range for the account to /etc/subuid and /etc/subgid, or use the docker provider"
    );
    Ok(())
}

impl Launcher {
    /// No sandbox of the host's programs can see the `hidden` paths.
    pub fn new(hidden: Vec<PathBuf>) -> Result<Self> {
        let allowed = rustix::thread::sched_getaffinity(None)?;
        Ok(Self {
            guest: Arc::new(guest_binary::in_memory()?),
            hidden,
            cgroups: Cgroups::open()
                .inspect_err(|reason| tracing::debug!("limits are polled: {reason:#}"))
                .ok(),
            cpus: (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect(),
            next_cpu: AtomicUsize::new(0),
            oom_counter: cgroup::oom_counter(),
            top_layer: Mutex::default(),
        })
    }

    pub async fn start_on_host(&self, spec: &Spec) -> Result<Started> {
        let cgroup = self.acquire_cgroup(spec)?;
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
        let users = Users::Unprivileged { runner_is_root: rustix::process::geteuid().is_root() };
        let setup = Setup {
            user: String::new(),
            env,
            workspace: spec.workspace.clone(),
            places: spec.writable_dirs(layout::HOME.as_ref()).into_iter().map(place).collect(),
            polled: self.limits_to_poll(spec, users),
            inherited: None,
            needs_filter: false,
        };
        let layout = Layout::of_host(spec, &self.hidden, self.accounting(cgroup.as_ref()))?;
        self.start(spec, Contents { layout, users, setup, image: None }, cgroup).await
    }

    /// Starts a sandbox whose writes go to `root`. With `writable`, it is read-only except for
    /// those directories.
    pub async fn start_image(
        &self,
        spec: &Spec,
        image: &Arc<StoredImage>,
        root: &Arc<WritableRoot>,
        writable: Option<&Writable>,
    ) -> Result<Started> {
        let identity = root.store.identity();
        let users = Users::OfImage(identity);
        let metadata = ImageMetadata::read(image.config.clone());
        let setup = metadata.setup(spec, writable, self.limits_to_poll(spec, users));
        check_user(identity, &setup.user)?;

        let top = self.top_layer(root)?;
        let cgroup = self.acquire_cgroup(spec)?;
        let home = writable.map(|writable| writable.home.as_path());
        let accounting = self.accounting(cgroup.as_ref());
        let mut layout = Layout::of_image(spec, root.overlay(image, &top)?, home, accounting)?;
        if identity.host_ids(0, 0).is_some_and(|(uid, _)| uid == 0) {
            layout.protect_proc_from_host_root()?;
        }
        let image = Some(MountedImage {
            image: image.clone(),
            root: root.clone(),
            startup: metadata.startup,
            user: setup.user.clone(),
        });
        self.start(spec, Contents { layout, users, setup, image }, cgroup).await
    }

    async fn start(
        &self,
        spec: &Spec,
        contents: Contents,
        cgroup: Option<Cgroup>,
    ) -> Result<Started> {
        let Contents { layout, users, setup, image } = contents;
        let cpus = (!self.has_cpu_quota()).then(|| self.next_cpus(spec));
        let mut rules = seccomp::NO_MOUNTS.to_vec();
        if cgroup.is_none() {
            rules.extend(seccomp::NO_MEMORY_FILES);
        }
        if cpus.is_some() {
            rules.extend(seccomp::NO_AFFINITY);
        }
        if matches!(users, Users::OfImage(Identity::SingleUid)) {
            rules.extend(seccomp::FAKED_USERS);
        }
        let mut launch = Launch {
            layout,
            users,
            guest: self.guest.clone(),
            filter: seccomp::filter(&rules),
            has_network: spec.makes_connections(),
            cgroup_task_files: Vec::new(),
            cgroup_dir: None,
            cpus,
            process_rlimit: cgroup.is_none().then_some(spec.limits.processes),
        };
        match cgroup.as_ref().map(|cgroup| &cgroup.hierarchy) {
            Some(Hierarchy::V2(dir)) => launch.cgroup_dir = Some(File::open(dir)?),
            Some(version_1) => {
                for (_, dir) in version_1.dirs() {
                    launch.cgroup_task_files.push(layout::c_string(dir.join("tasks"))?);
                }
            }
            None => {}
        }

        let launched = super::STARTING.run(move || launch.run()).await?;
        let (from_guest, to_guest) = UnixStream::from_std(launched.stream)?.into_split();
        let stderr = UnixStream::from_std(launched.stderr)?.into();
        Ok(Started {
            from_guest: Box::pin(from_guest),
            to_guest: Box::pin(to_guest),
            setup,
            network: spec.network_rules(),
            temp_dir: "/tmp".into(),
            instance: Box::new(NativeInstance { guest: Some(launched.pid), stderr, cgroup, image }),
        })
    }

    fn top_layer(&self, root: &WritableRoot) -> Result<Arc<TopLayer>> {
        let mut known = self.top_layer.lock().unwrap();
        match &*known {
            Some(top) => Ok(top.clone()),
            None => Ok(known.insert(Arc::new(TopLayer::create(&root.store)?)).clone()),
        }
    }

    fn acquire_cgroup(&self, spec: &Spec) -> Result<Option<Cgroup>> {
        self.cgroups.as_ref().map(|cgroups| cgroups.acquire(spec.limits)).transpose()
    }

    fn accounting<'a>(&'a self, cgroup: Option<&'a Cgroup>) -> Accounting<'a> {
        match cgroup {
            Some(cgroup) => Accounting::Cgroup(&cgroup.hierarchy),
            None => Accounting::OomCounter(self.oom_counter.as_deref()),
        }
    }

    fn limits_to_poll(&self, spec: &Spec, users: Users) -> PolledLimits {
        if self.cgroups.is_some() {
            return PolledLimits::default();
        }
        // The rlimit counts each user's processes separately.
        let has_many_users = matches!(users, Users::OfImage(it) if it != Identity::SingleUid);
        PolledLimits {
            memory_bytes: Some(spec.limits.memory_bytes),
            processes: has_many_users.then_some(spec.limits.processes),
            oom_counter: self.oom_counter.as_ref().map(|_| layout::OOM_COUNTER.into()),
            ..PolledLimits::default()
        }
    }

    fn has_cpu_quota(&self) -> bool {
        self.cgroups.as_ref().is_some_and(|cgroups| cgroups.has_cpu_quota())
    }

    /// Assigns cores round-robin. Without a quota, affinity is the only way to limit CPU time.
    fn next_cpus(&self, spec: &Spec) -> CpuSet {
        let count = (spec.limits.cpu_thousandths.div_ceil(1000) as usize).min(self.cpus.len());
        let first = self.next_cpu.fetch_add(count, Ordering::Relaxed);
        let mut set = CpuSet::new();
        for index in first..first + count {
            set.set(self.cpus[index % self.cpus.len()]);
        }
        set
    }

    /// Removes the cgroups and the top layer. Stop every sandbox first.
    pub fn close(&self) {
        self.top_layer.lock().unwrap().take();
        if let Some(cgroups) = &self.cgroups {
            cgroups.close();
        }
    }
}
