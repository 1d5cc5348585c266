//! The layout of a native sandbox's file system.

use crate::guest::protocol::HOSTS;
use crate::sandbox::config::{Spec, tmpfs_options};
use anyhow::{Context, Result};
use std::collections::HashSet;
use std::ffi::CString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const USER: &str = "agent";
pub const HOME: &str = "/home/agent";
/// The uid and gid inside the sandbox.
pub const ID: u32 = 1000;

/// The path of the OOM kill counter in the sandbox.
pub const OOM_COUNTER: &str = "/.unirun/oom";

const SYSTEM: [&str; 7] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"];
/// The parts of the host's `/etc` that its programs need. None contains a secret.
const SYSTEM_ETC: [&str; 5] =
    ["/etc/alternatives", "/etc/ld.so.cache", "/etc/protocols", "/etc/services", "/etc/mime.types"];
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];

/// One step in building the root. Paths are relative to it.
pub enum Node {
    Dir,
    File(Vec<u8>),
    Link(CString),
    /// A read-only view of a path on the host.
    Bind(CString),
    Mount {
        kind: &'static std::ffi::CStr,
        options: CString,
    },
    /// Hides a path inside a bind mount.
    Mask {
        is_dir: bool,
    },
}

#[derive(Default)]
pub struct Layout {
    pub nodes: Vec<(CString, Node)>,
    dirs: HashSet<PathBuf>,
}

fn c_string(path: impl AsRef<Path>) -> Result<CString> {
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

    fn mount(
        &mut self,
        path: impl AsRef<Path>,
        kind: &'static std::ffi::CStr,
        options: &str,
    ) -> Result<()> {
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
}

pub fn plan(spec: &Spec, hidden: &[PathBuf], oom_counter: Option<&Path>) -> Result<Layout> {
    let mut layout = Layout::default();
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

    for path in SYSTEM_ETC.map(Path::new).into_iter().filter(|path| path.exists()) {
        layout.bind(path, path)?;
    }
    let nobody = "nobody:x:65534:65534::/:/bin/false";
    for (path, text) in [
        (
            "/etc/passwd",
            format!("root:x:0:0::/:/bin/sh\n{USER}:x:{ID}:{ID}::{HOME}:/bin/sh\n{nobody}\n"),
        ),
        ("/etc/group", format!("root:x:0:\n{USER}:x:{ID}:\nnogroup:x:65534:\n")),
        ("/etc/hosts", HOSTS.into()),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n".into()),
        ("/etc/os-release", fs::read_to_string("/etc/os-release").unwrap_or_default()),
    ] {
        layout.add(path, Node::File(text.into()))?;
    }

    for device in
        DEVICES.map(|name| Path::new("/dev").join(name)).iter().filter(|path| path.exists())
    {
        layout.bind(device, device)?;
    }
    for (path, target) in [
        ("/dev/fd", "/proc/self/fd"),
        ("/dev/stdin", "/proc/self/fd/0"),
        ("/dev/stdout", "/proc/self/fd/1"),
        ("/dev/stderr", "/proc/self/fd/2"),
        ("/dev/ptmx", "pts/ptmx"),
        ("/var/tmp", "/tmp"),
    ] {
        layout.add(path, Node::Link(c_string(target)?))?;
    }
    layout.mount("/dev/pts", c"devpts", "newinstance,ptmxmode=0666,mode=620,max=64")?;
    layout.mount("/dev/mqueue", c"mqueue", "")?;
    layout.mount("/dev/shm", c"tmpfs", &tmpfs_options(spec.limits.shared_memory_bytes()))?;
    layout.mount("/proc", c"proc", "")?;
    for (path, bytes) in spec.writable_dirs(HOME.as_ref()) {
        layout.mount(path, c"tmpfs", &tmpfs_options(bytes))?;
    }
    if let Some(counter) = oom_counter {
        layout.bind(counter, OOM_COUNTER.as_ref())?;
    }
    for mount in &spec.mounts {
        layout.bind(&mount.source, mount.target())?;
    }
    Ok(layout)
}
