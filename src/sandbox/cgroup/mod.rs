//! A cgroup for each `native` sandbox, where the runner may create them.

mod delegation;
mod hierarchy;
mod own;

pub use hierarchy::Hierarchy;
pub use own::{lowest_limit, oom_counter};

use super::config::Limits;
use anyhow::{Context, Result, anyhow};
use std::fs::{self, File};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

/// The start of the name of the group that holds one runner's sandboxes.
const PREFIX: &str = "unirun-sandboxes-";

static BASE: LazyLock<Result<Hierarchy, String>> =
    LazyLock::new(|| delegation::acquire().map_err(|error| format!("{error:#}")));

/// Creates cgroups below a parent of its own, and reuses them. A removed memory cgroup stays in the
/// kernel for as long as any cached page is charged to it, so thousands of them would slow the host.
pub struct Cgroups {
    base: Hierarchy,
    parent: Hierarchy,
    /// A lock on the parent, which shows other runners that it is not an orphan.
    _lock: File,
    has_cpu_quota: bool,
    free: Mutex<Vec<(Hierarchy, Limits)>>,
    created: AtomicUsize,
}

impl Cgroups {
    /// Fails with the reason if this process can't limit memory and processes with cgroups.
    pub fn open() -> Result<Arc<Self>> {
        let base = BASE.clone().map_err(|reason| anyhow!(reason))?;
        let parent = base.child(&format!("{PREFIX}{}", uuid::Uuid::new_v4().simple()));
        let create = || -> Result<File> {
            // Orphans are removed under an exclusive lock, so this one is not taken for one.
            let creating = File::open(base.main_dir())?;
            creating.lock_shared()?;
            parent.create()?;
            let lock = File::open(parent.main_dir())?;
            lock.lock()?;
            creating.unlock()?;
            if let Hierarchy::V2(dir) = &parent {
                delegation::enable_controllers(dir)?;
            }
            Ok(lock)
        };
        let lock = create()
            .inspect_err(|_| parent.remove())
            .with_context(|| format!("can't create a group in {}", base.main_dir().display()))?;
        Ok(Arc::new(Self {
            has_cpu_quota: parent.has_cpu_quota(),
            base,
            parent,
            _lock: lock,
            free: Mutex::default(),
            created: AtomicUsize::new(0),
        }))
    }

    pub fn version(&self) -> u8 {
        match self.parent {
            Hierarchy::V1 { .. } => 1,
            Hierarchy::V2(_) => 2,
        }
    }

    pub fn has_cpu_quota(&self) -> bool {
        self.has_cpu_quota
    }

    /// An empty cgroup with these limits.
    pub fn acquire(self: &Arc<Self>, limits: Limits) -> Result<Cgroup> {
        let hierarchy = match self.take_free(limits) {
            Some(hierarchy) => hierarchy,
            None => {
                let new =
                    self.parent.child(&self.created.fetch_add(1, Ordering::Relaxed).to_string());
                new.create()
                    .and_then(|()| new.set_limits(&limits))
                    .inspect_err(|_| new.remove())
                    .context("can't create the sandbox's cgroup")?;
                new
            }
        };
        Ok(Cgroup { hierarchy, limits, owner: self.clone(), is_empty: false })
    }

    /// If no free group has these limits, this removes one, so that the free ones stay few.
    fn take_free(&self, limits: Limits) -> Option<Hierarchy> {
        let mut free = self.free.lock().unwrap();
        if let Some(index) = free.iter().rposition(|(_, has)| *has == limits) {
            return Some(free.remove(index).0);
        }
        if !free.is_empty() {
            free.remove(0).0.remove();
        }
        None
    }

    /// Removes the groups of dead runners.
    pub fn remove_orphans(&self) {
        let Ok(removing) = File::open(self.base.main_dir()) else { return };
        if removing.try_lock().is_err() {
            return;
        }
        for entry in fs::read_dir(self.base.main_dir()).into_iter().flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let is_unlocked = || File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok());
            if name.starts_with(PREFIX) && is_unlocked() {
                self.base.child(&name).remove();
            }
        }
        let _ = removing.unlock();
    }

    /// Removes the groups. Stop every sandbox first.
    pub fn close(&self) {
        self.free.lock().unwrap().clear();
        self.parent.remove();
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.close();
    }
}

/// The cgroup of one sandbox.
pub struct Cgroup {
    pub hierarchy: Hierarchy,
    limits: Limits,
    owner: Arc<Cgroups>,
    is_empty: bool,
}

impl Cgroup {
    /// Whether the kernel has killed one of its processes at its own memory limit.
    pub fn ran_out_of_memory(&self) -> bool {
        matches!(self.hierarchy.memory_events(&self.limits), Some((1.., true)))
    }

    /// Records that all of its processes have ended, so that it can be reused.
    pub fn mark_empty(&mut self) {
        self.is_empty = true;
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if self.is_empty && self.hierarchy.memory_events(&self.limits) == Some((0, false)) {
            self.owner.free.lock().unwrap().push((self.hierarchy.clone(), self.limits));
        } else {
            self.hierarchy.remove();
        }
    }
}
