//! The layout of a native sandbox's file system.

use super::writable_root::Overlay;
use crate::guest::protocol::{HOSTS, RESOLV_CONF};
use crate::image::store::Store;
use crate::sandbox::cgroup::Hierarchy;
use crate::sandbox::config::{Spec, tmpfs_options};
use anyhow::{Context, Result};
use rustix::mount::MountFlags;
use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The user of a sandbox with no image.
pub const USER: &str = "agent";
pub const HOME: &str = "/home/agent";
/// That user's uid and gid inside the sandbox.
pub const ID: u32 = 1000;

/// The path of the OOM kill counter in a sandbox that shares the runner's cgroup.
pub const OOM_COUNTER: &str = "/dev/.oom-counter";

const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// The parts of the host's `/etc` that its programs need. None contains a secret.
const SYSTEM_ETC: [&str; 5] =
    ["/etc/alternatives", "/etc/ld.so.cache", "/etc/protocols", "/etc/services", "/etc/mime.types"];
/// Where distributions keep the certificates that TLS clients trust.
const CERTIFICATES: [&str; 6] = [
    "/etc/ssl/certs",
    "/etc/ssl/cert.pem",
    "/etc/pki/tls/certs",
    "/etc/pki/tls/cert.pem",
    "/etc/pki/ca-trust/extracted",
    "/etc/ca-certificates/extracted",
];
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// The parts of `/proc` that the host's root can write without any capability.
const PROC_OF_HOST_ROOT: [&str; 4] = ["/proc/sysrq-trigger", "/proc/irq", "/proc/bus", "/proc/fs"];

/// One step in building the root. Paths are relative to it.
pub enum Node {
    /// Mounts the new root, at a path outside it.
    Root {
        kind: &'static CStr,
        flags: MountFlags,
        options: CString,
    },
    /// Detaches the host's files. From here on, a link in an image can't lead to them.
    Pivot,
    ReadOnlyRoot {
        flags: MountFlags,
    },
    Dir,
    /// A file, unless one exists.
    File(Vec<u8>),
    Link(CString),
    /// A read-only view of a path on the host.
    Bind(CString),
    Mount {
        kind: &'static CStr,
        options: CString,
    },
    Sysfs,
    /// Makes a path read-only, if it exists.
    ReadOnly,
    /// Hides a path inside a bind mount.
    Mask {
        is_dir: bool,
    },
}

/// The files through which the guest and programs see the memory and CPU limits.
pub enum Accounting<'a> {
    Cgroup(&'a Hierarchy),
    OomCounter(Option<&'a Path>),
}

#[derive(Default)]
pub struct Layout {
    pub nodes: Vec<(CString, Node)>,
    /// The directory that an image's root is mounted from.
    pub store_dir: Option<Arc<OwnedFd>>,
    dirs: HashSet<PathBuf>,
}

pub fn c_string(path: impl AsRef<Path>) -> Result<CString> {
    Ok(CString::new(path.as_ref().as_os_str().as_bytes())?)
}

impl Layout {
    fn push(&mut self, path: &Path, node: Node) -> Result<()> {
        self.nodes.push((c_string(path.strip_prefix("/")?)?, node));
        Ok(())
    }

    fn dir(&mut self, path: &Path) -> Result<()> {
        match path.parent() {
            Some(parent) if self.dirs.insert(path.into()) => {
                self.dir(parent)?;
                self.push(path, Node::Dir)
            }
            _ => Ok(()),
        }
    }

    fn add(&mut self, path: impl AsRef<Path>, node: Node) -> Result<()> {
        self.dir(path.as_ref().parent().unwrap_or(Path::new("/")))?;
        self.push(path.as_ref(), node)
    }

    fn mount(&mut self, path: impl AsRef<Path>, kind: &'static CStr, options: &str) -> Result<()> {
        self.dir(path.as_ref())?;
        self.push(path.as_ref(), Node::Mount { kind, options: CString::new(options)? })
    }

    fn bind(&mut self, source: &Path, target: &Path) -> Result<()> {
        let metadata =
            fs::metadata(source).with_context(|| format!("can't mount {}", source.display()))?;
        if metadata.is_dir() {
            self.dir(target)?;
        } else {
            self.add(target, Node::File(Vec::new()))?;
        }
        self.push(target, Node::Bind(c_string(source)?))
    }

    fn bind_each_present(
        &mut self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<()> {
        let mut present = paths.into_iter().filter(|path| path.as_ref().exists());
        present.try_for_each(|path| self.bind(path.as_ref(), path.as_ref()))
    }

    fn step(&mut self, node: Node) {
        self.nodes.push((CString::default(), node));
    }

    /// A read-only root with the host's programs.
    pub fn of_host(spec: &Spec, hidden: &[PathBuf], accounting: Accounting) -> Result<Self> {
        let mut layout = Self::default();
        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        let root = Node::Root { kind: c"tmpfs", flags, options: c"mode=755".into() };
        layout.nodes.push((c"/tmp".into(), root));
        layout.add_kernel_files(spec, accounting)?;
        layout.step(Node::Pivot);

        for path in SYSTEM.map(Path::new) {
            match fs::read_link(path) {
                Ok(target) => layout.add(path, Node::Link(c_string(target)?))?,
                Err(_) if path.is_dir() => layout.bind(path, path)?,
                Err(_) => {}
            }
        }
        // Projects are often checked out under /usr/src, with their datasets and results.
        for path in hidden.iter().map(PathBuf::as_path).chain([Path::new("/usr/src")]) {
            let is_shown =
                SYSTEM.iter().any(|system| path.starts_with(system) && path != Path::new(system));
            if is_shown && path.exists() {
                layout.push(path, Node::Mask { is_dir: path.is_dir() })?;
            }
        }
        layout.add_host_etc(spec)?;
        layout.add("/var/tmp", Node::Link(c"/tmp".into()))?;
        layout.add_writable_dirs(spec, HOME.as_ref())?;
        layout.add_mounts(spec)?;
        layout.step(Node::ReadOnlyRoot { flags });
        Ok(layout)
    }

    /// An image. With a `read_only_home`, only the writable directories are.
    pub fn of_image(
        spec: &Spec,
        overlay: Overlay,
        read_only_home: Option<&Path>,
        accounting: Accounting,
    ) -> Result<Self> {
        let mut layout = Self { store_dir: Some(overlay.store_dir), ..Self::default() };
        let flags = MountFlags::NODEV;
        let root = Node::Root { kind: c"overlay", flags, options: CString::new(overlay.options)? };
        layout.nodes.push((c_string(overlay.mount_point)?, root));
        // The top layer has these, so no link in the image is followed before the pivot.
        layout.dirs.extend(["/dev", "/proc", "/sys"].map(PathBuf::from));
        layout.mount("/dev", c"tmpfs", "size=64m,nr_inodes=4096,mode=755")?;
        layout.push("/sys".as_ref(), Node::Sysfs)?;
        if matches!(accounting, Accounting::Cgroup(Hierarchy::V1 { .. })) {
            layout.mount("/sys/fs/cgroup", c"tmpfs", "size=4k,nr_inodes=16,mode=755")?;
        }
        layout.add_kernel_files(spec, accounting)?;
        layout.push("/proc/sys".as_ref(), Node::ReadOnly)?;
        layout.step(Node::Pivot);

        if let Some(home) = read_only_home {
            layout.add_writable_dirs(spec, home)?;
        }
        layout.add_mounts(spec)?;
        if read_only_home.is_some() {
            layout.push("/sys/fs/cgroup".as_ref(), Node::ReadOnly)?;
            layout.step(Node::ReadOnlyRoot { flags });
        }
        Ok(layout)
    }

    /// For a sandbox whose root is the host's.
    pub fn protect_proc_from_host_root(&mut self) -> Result<()> {
        PROC_OF_HOST_ROOT.iter().try_for_each(|path| self.push(path.as_ref(), Node::ReadOnly))
    }

    fn add_kernel_files(&mut self, spec: &Spec, accounting: Accounting) -> Result<()> {
        self.bind_each_present(DEVICES.map(|name| Path::new("/dev").join(name)))?;
        for (path, target) in [
            ("/dev/fd", c"/proc/self/fd"),
            ("/dev/stdin", c"/proc/self/fd/0"),
            ("/dev/stdout", c"/proc/self/fd/1"),
            ("/dev/stderr", c"/proc/self/fd/2"),
            ("/dev/ptmx", c"pts/ptmx"),
        ] {
            self.add(path, Node::Link(target.into()))?;
        }
        self.mount("/dev/pts", c"devpts", "newinstance,ptmxmode=0666,mode=620,max=64")?;
        self.mount("/dev/mqueue", c"mqueue", "")?;
        self.mount("/dev/shm", c"tmpfs", &tmpfs_options(spec.limits.shared_memory_bytes()))?;
        self.mount("/proc", c"proc", "")?;
        match accounting {
            Accounting::Cgroup(cgroup) => cgroup.dirs().into_iter().try_for_each(|(name, dir)| {
                self.bind(dir, &Path::new("/sys/fs/cgroup").join(name))
            }),
            Accounting::OomCounter(Some(counter)) => self.bind(counter, OOM_COUNTER.as_ref()),
            Accounting::OomCounter(None) => Ok(()),
        }
    }

    fn add_host_etc(&mut self, spec: &Spec) -> Result<()> {
        self.bind_each_present(SYSTEM_ETC)?;
        let mut host_sources = "files";
        if spec.network.is_enabled() {
            host_sources = "files dns";
            self.bind_each_present(CERTIFICATES)?;
            self.add("/etc/resolv.conf", Node::File(RESOLV_CONF.into()))?;
        }
        let nobody = "nobody:x:65534:65534::/:/bin/false";
        for (path, text) in [
            (
                "/etc/passwd",
                format!("root:x:0:0::/:/bin/sh\n{USER}:x:{ID}:{ID}::{HOME}:/bin/sh\n{nobody}\n"),
            ),
            ("/etc/group", format!("root:x:0:\n{USER}:x:{ID}:\nnogroup:x:65534:\n")),
            ("/etc/hosts", HOSTS.into()),
            ("/etc/nsswitch.conf", format!("passwd: files\ngroup: files\nhosts: {host_sources}\n")),
            ("/etc/os-release", fs::read_to_string("/etc/os-release").unwrap_or_default()),
        ] {
            self.add(path, Node::File(text.into()))?;
        }
        Ok(())
    }

    fn add_writable_dirs(&mut self, spec: &Spec, home: &Path) -> Result<()> {
        let mut dirs = spec.writable_dirs(home).into_iter();
        dirs.try_for_each(|(path, bytes)| self.mount(path, c"tmpfs", &tmpfs_options(bytes)))
    }

    /// The image store is masked in a mount that contains it, since it holds graders' files.
    fn add_mounts(&mut self, spec: &Spec) -> Result<()> {
        for mount in &spec.mounts {
            self.bind(&mount.source, mount.target())?;
            let store = Store::location().ok().and_then(|it| it.canonicalize().ok());
            let source = mount.source.canonicalize()?;
            if let Some(inside) = store.as_ref().and_then(|it| it.strip_prefix(source).ok()) {
                self.push(&mount.target().join(inside), Node::Mask { is_dir: true })?;
            }
        }
        Ok(())
    }
}
