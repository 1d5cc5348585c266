//! The directories that hold what one sandbox of an image writes.

use super::frozen::FrozenLayer;
use crate::guest::protocol::{HOSTNAME, HOSTS, RESOLV_CONF};
use crate::image::store::{Identity, Store, StoredImage, TempDir};
use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use std::fs::{self, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// With one uid, apt can't switch to its own user, and checks that it has.
const APT_AS_ROOT: &str = "APT::Sandbox::User \"root\";\n";
/// The kernel silently ignores whatever follows this many bytes of mount options.
const MAX_OPTION_BYTES: usize = 4095;
const MOUNT_POINTS: [&str; 3] = ["dev", "proc", "sys"];

/// An overlay's upper and work directories. They are deleted in the background when this is dropped.
pub struct WritableRoot {
    pub store: Arc<Store>,
    /// For a fork, the layers between the image and this one. The oldest comes first.
    pub(super) frozen: Vec<Arc<FrozenLayer>>,
    dir: TempDir,
    disk_used_at_start: u64,
}

impl WritableRoot {
    pub fn create(store: &Arc<Store>) -> Result<Arc<Self>> {
        Self::create_above(store, Vec::new())
    }

    pub(super) fn create_above(
        store: &Arc<Store>,
        frozen: Vec<Arc<FrozenLayer>>,
    ) -> Result<Arc<Self>> {
        let dir = store.temp_dir()?;
        for name in ["upper", "work"] {
            create_dir(store, &dir.path().join(name))?;
        }
        let disk_used_at_start = disk_used(store)?;
        Ok(Arc::new(Self { store: store.clone(), frozen, dir, disk_used_at_start }))
    }

    pub fn upper(&self) -> PathBuf {
        self.dir.path().join("upper")
    }

    /// Whether it is certain that the sandbox has written nothing.
    pub(super) fn is_empty(&self) -> bool {
        fs::read_dir(self.upper()).is_ok_and(|mut entries| entries.next().is_none())
    }

    /// How much the whole disk has grown since the sandbox started.
    pub(super) fn disk_growth(&self) -> Result<u64> {
        Ok(disk_used(&self.store)?.saturating_sub(self.disk_used_at_start))
    }

    /// `volatile` skips every sync, since nothing here has to survive a crash.
    pub(super) fn overlay(&self, image: &StoredImage, top: &TopLayer) -> Result<Overlay> {
        let mut lower = top.dir.relative().display().to_string();
        for layer in &self.frozen {
            lower = format!("{}/upper:{lower}", layer.root.dir.relative().display());
        }
        if !self.frozen.is_empty() {
            lower = format!("{}:{lower}", top.mount_points.relative().display());
        }
        let of_image = self.store.lower_dirs(image);
        if !of_image.is_empty() {
            lower = format!("{lower}:{of_image}");
        }
        let dir = self.dir.relative().display();
        let options =
            format!("lowerdir={lower},upperdir={dir}/upper,workdir={dir}/work,userxattr,volatile");
        ensure!(options.len() <= MAX_OPTION_BYTES, "the image and its forks have too many layers");
        Ok(Overlay {
            store_dir: top.store_dir.clone(),
            mount_point: self.dir.relative().into(),
            options,
        })
    }
}

fn disk_used(store: &Store) -> Result<u64> {
    let disk = rustix::fs::statvfs(store.dir())?;
    Ok((disk.f_blocks - disk.f_bfree) * disk.f_frsize)
}

/// How a sandbox mounts its root. The paths are relative to the store's directory.
pub struct Overlay {
    pub store_dir: Arc<OwnedFd>,
    pub mount_point: PathBuf,
    pub options: String,
}

/// The layer above every image, with the mount points and the files that a runtime provides.
pub struct TopLayer {
    dir: TempDir,
    /// Only the mount points. It goes above the layers of a fork, where one could have become a link.
    mount_points: TempDir,
    store_dir: Arc<OwnedFd>,
}

impl TopLayer {
    pub fn create(store: &Store) -> Result<Self> {
        let dir = store.temp_dir()?;
        let mount_points = store.temp_dir()?;
        for name in MOUNT_POINTS {
            create_dir(store, &dir.path().join(name))?;
            create_dir(store, &mount_points.path().join(name))?;
        }
        let mut dirs = vec!["etc"];
        let hostname = format!("{HOSTNAME}\n");
        let mut files = vec![
            ("etc/hosts", HOSTS),
            ("etc/resolv.conf", RESOLV_CONF),
            ("etc/hostname", &hostname),
        ];
        if store.identity() == Identity::SingleUid {
            dirs.extend(["etc/apt", "etc/apt/apt.conf.d"]);
            files.push(("etc/apt/apt.conf.d/99-unirun-single-uid", APT_AS_ROOT));
        }
        for name in dirs {
            create_dir(store, &dir.path().join(name))?;
        }
        for (name, text) in files {
            let path = dir.path().join(name);
            fs::write(&path, text)?;
            fs::set_permissions(&path, Permissions::from_mode(0o644))?;
            give_to_root(store, &path)?;
        }
        let mtab = dir.path().join("etc/mtab");
        symlink("/proc/mounts", &mtab)?;
        give_to_root(store, &mtab)?;

        let opened = rustix::fs::open(store.dir(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        // The child replaces its lowest descriptors.
        let store_dir = Arc::new(rustix::io::fcntl_dupfd_cloexec(opened, 10)?);
        Ok(Self { dir, mount_points, store_dir })
    }
}

/// The mode is set explicitly, since the sandbox sees it, and the runner's umask may be anything.
fn create_dir(store: &Store, path: &Path) -> Result<()> {
    fs::create_dir(path).with_context(|| format!("can't create {}", path.display()))?;
    give_to_root(store, path)?;
    Ok(fs::set_permissions(path, Permissions::from_mode(0o755))?)
}

fn give_to_root(store: &Store, path: &Path) -> Result<()> {
    let (uid, gid) = store.identity().host_ids(0, 0).context("root is not mapped")?;
    Ok(lchown(path, Some(uid), Some(gid))?)
}
