//! Resets a sandbox whose only state is in known directories, and verifies that nothing remains.

use super::archive::Unpacker;
use super::host_oom::HostOom;
use super::proc_state::ProcState;
use super::protocol::WritableDir;
use super::user::User;
use super::{files, mounts, network_state, processes, sys};
use std::collections::BTreeMap;
use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Writable in every container, in addition to the directories that the provider names.
const KERNEL_DIRS: [&str; 2] = [SHARED_MEMORY, MESSAGE_QUEUES];
const SHARED_MEMORY: &str = "/dev/shm";
const MESSAGE_QUEUES: &str = "/dev/mqueue";
/// On cgroup v1, runc leaves a writable tmpfs here, with the controllers mounted in it.
const CGROUP_DIR: &str = "/sys/fs/cgroup";

/// A description of each thing that a wipe does not restore.
type Fingerprint = BTreeMap<PathBuf, String>;

pub struct WritableDirs {
    dirs: Vec<WritableDir>,
    /// Writable directories that the runtime has filled. Their entries must stay as they are.
    runtime_dirs: Vec<PathBuf>,
    /// A writable mount that a reset neither wipes nor compares.
    unexpected_mount: Option<PathBuf>,
    at_start: Fingerprint,
    host_oom: HostOom,
    proc_state: Option<ProcState>,
}

impl WritableDirs {
    pub fn prepare(mut dirs: Vec<WritableDir>, user: &User) -> io::Result<Self> {
        if processes::is_init() && !dirs.is_empty() {
            let present = KERNEL_DIRS.into_iter().filter(|path| Path::new(path).is_dir());
            dirs.extend(present.map(|path| WritableDir {
                path: path.into(),
                shared: true,
                seed: Vec::new(),
            }));
        }
        let proc_state = (processes::is_init() && !dirs.is_empty()).then(ProcState::list);
        let mut prepared = Self {
            dirs,
            runtime_dirs: Vec::new(),
            unexpected_mount: None,
            at_start: Fingerprint::new(),
            host_oom: HostOom::new(),
            proc_state,
        };
        if !prepared.dirs.is_empty() {
            prepared.wipe(user)?;
            if processes::is_init() {
                prepared.classify_mounts()?;
            }
            prepared.at_start = prepared.fingerprint(0)?;
        }
        Ok(prepared)
    }

    /// Commands can't mount anything, so once is enough.
    fn classify_mounts(&mut self) -> io::Result<()> {
        self.runtime_dirs.push("/dev".into());
        for mounts::WritableMount { path, is_tmpfs } in mounts::writable()? {
            if is_tmpfs && path == Path::new(CGROUP_DIR) {
                self.runtime_dirs.push(path);
            } else if !self.covers(&path) {
                self.unexpected_mount = Some(path);
            }
        }
        Ok(())
    }

    /// Whether a reset wipes or compares everything in this mount.
    fn covers(&self, mount: &Path) -> bool {
        let is_device =
            || fs::metadata(mount).is_ok_and(|entry| entry.file_type().is_char_device());
        // The mount table has no links in its paths.
        let is_linked = |dir: &WritableDir| dir.path.canonicalize().is_ok_and(|it| it == mount);
        ["/proc", "/dev", "/dev/pts"].iter().any(|path| mount == Path::new(path))
            || self.dirs.iter().any(|dir| dir.path == mount)
            || (mount.parent() == Some("/dev".as_ref()) && !mount.is_dir())
            // Runtimes mask files by mounting `/dev/null` over them.
            || is_device()
            || self.dirs.iter().any(is_linked)
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.dirs.iter().map(|dir| dir.path.clone()).collect()
    }

    /// The directories that hold files, and that no snapshot of the root covers.
    pub fn outside_root(&self) -> Vec<PathBuf> {
        let mut paths = self.paths();
        paths.retain(|path| path != Path::new(MESSAGE_QUEUES));
        if paths.is_empty() && processes::is_init() && Path::new(SHARED_MEMORY).is_dir() {
            paths.push(SHARED_MEMORY.into());
        }
        paths
    }

    /// Call it once no process is left. After an error the sandbox must not be used again.
    pub fn reset(&self, user: &User, tunnel_connections: u64) -> io::Result<()> {
        if self.dirs.is_empty() {
            return Err(io::Error::other("the whole image is writable"));
        }
        if let Some(mount) = &self.unexpected_mount {
            return Err(io::Error::other(format!("{} is writable", mount.display())));
        }
        // The counters can't be cleared, and would hide the cause of the next episode's kills.
        if self.host_oom.has_reached_limit() {
            return Err(io::Error::other("the sandbox has reached its memory limit"));
        }
        self.wipe(user)?;
        if processes::is_init() {
            remove_ipc_objects()?;
        }
        self.remove_added_entries()?;
        let now = self.fingerprint(tunnel_connections)?;
        let mut paths = self.at_start.keys().chain(now.keys());
        match paths.find(|path| self.at_start.get(*path) != now.get(*path)) {
            Some(path) => Err(io::Error::other(format!("{} has changed", path.display()))),
            None => Ok(()),
        }
    }

    fn wipe(&self, user: &User) -> io::Result<()> {
        for dir in &self.dirs {
            files::make_empty(&dir.path)?;
            // A guest that is not root may not own the directory. The fingerprint catches that.
            if let Err(error) = files::set_mode(&dir.path, if dir.shared { 0o1777 } else { 0o755 })
                && error.kind() == io::ErrorKind::ReadOnlyFilesystem
                && !KERNEL_DIRS.iter().any(|path| dir.path == Path::new(path))
            {
                let path = dir.path.display();
                let advice = "set `sandbox.read_only: false`";
                return Err(io::Error::other(format!("a read-only mount hides {path}; {advice}")));
            }
            if !dir.shared {
                user.chown(&dir.path)?;
            }
            Unpacker::default().write(&dir.path, &dir.seed, user)?;
        }
        Ok(())
    }

    fn remove_added_entries(&self) -> io::Result<()> {
        for dir in &self.runtime_dirs {
            for entry in fs::read_dir(dir)? {
                let path = entry?.path();
                if !self.at_start.contains_key(&path) {
                    files::remove_tree(&path)?;
                }
            }
        }
        Ok(())
    }

    fn fingerprint(&self, tunnel_connections: u64) -> io::Result<Fingerprint> {
        let mut fingerprint = Fingerprint::new();
        for dir in &self.runtime_dirs {
            let device = fs::metadata(dir)?.dev();
            files::walk(dir, |path, entry| {
                let identity = (entry.ino(), entry.mode(), entry.ctime(), entry.ctime_nsec());
                fingerprint.insert(path.into(), format!("{identity:?}"));
                Ok(entry.dev() == device || path == Path::new("/dev/pts"))
            })?;
        }
        if let Some(proc_state) = &self.proc_state {
            fingerprint.extend(proc_state.describe());
            fingerprint.insert("/proc/net".into(), network_state::describe(tunnel_connections));
        }
        for path in [self.paths(), self.runtime_dirs.clone()].concat() {
            fingerprint.insert(path.clone(), describe_and_touch(&path)?);
        }
        Ok(fingerprint)
    }
}

/// Describes a directory's own attributes, and resets its times, which could leak information.
fn describe_and_touch(path: &Path) -> io::Result<String> {
    let dir = File::open(path)?;
    let now = SystemTime::now();
    let _ = dir.set_times(FileTimes::new().set_accessed(now).set_modified(now));
    let metadata = dir.metadata()?;
    let owner = (metadata.mode(), metadata.uid(), metadata.gid());
    Ok(format!("{owner:?} {:?}", sys::hidden_attributes(&dir)))
}

fn remove_ipc_objects() -> io::Result<()> {
    for kind in ["shm", "msg", "sem"] {
        let table = fs::read_to_string(format!("/proc/sysvipc/{kind}")).unwrap_or_default();
        let ids = table.lines().filter_map(|line| line.split_whitespace().nth(1)?.parse().ok());
        for id in ids {
            sys::remove_ipc_object(kind, id)?;
        }
    }
    Ok(())
}
