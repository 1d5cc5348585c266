//! Resets a sandbox whose only state is in known directories, and verifies that nothing remains.

use super::archive::Unpacker;
use super::host_oom::HostOom;
use super::proc_state::ProcState;
use super::protocol::WritableDir;
use super::user::User;
use super::{files, processes, sys};
use std::collections::BTreeMap;
use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Writable in every container, in addition to the directories that the provider names.
const KERNEL_DIRS: [&str; 2] = [SHARED_MEMORY, MESSAGE_QUEUES];
const SHARED_MEMORY: &str = "/dev/shm";
const MESSAGE_QUEUES: &str = "/dev/mqueue";

/// A description of each thing that a wipe does not restore.
type Fingerprint = BTreeMap<PathBuf, String>;

pub struct WritableDirs {
    dirs: Vec<WritableDir>,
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
        let mut prepared =
            Self { dirs, at_start: Fingerprint::new(), host_oom: HostOom::new(), proc_state };
        if !prepared.dirs.is_empty() {
            prepared.wipe(user)?;
            prepared.at_start = prepared.fingerprint()?;
        }
        Ok(prepared)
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
    pub fn reset(&self, user: &User) -> io::Result<()> {
        if self.dirs.is_empty() {
            return Err(io::Error::other("the whole image is writable"));
        }
        // The counters can't be cleared, and would hide the cause of the next episode's kills.
        if self.host_oom.has_reached_limit() {
            return Err(io::Error::other("the sandbox has reached its memory limit"));
        }
        self.wipe(user)?;
        if processes::is_init() {
            remove_ipc_objects()?;
            self.remove_added_devices()?;
        }
        let now = self.fingerprint()?;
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
            let _ = files::set_mode(&dir.path, if dir.shared { 0o1777 } else { 0o755 });
            if !dir.shared {
                user.chown(&dir.path)?;
            }
            Unpacker::default().write(&dir.path, &dir.seed, user)?;
        }
        Ok(())
    }

    fn remove_added_devices(&self) -> io::Result<()> {
        for entry in fs::read_dir("/dev")? {
            let path = entry?.path();
            if !self.at_start.contains_key(&path) {
                files::remove_tree(&path)?;
            }
        }
        Ok(())
    }

    fn fingerprint(&self) -> io::Result<Fingerprint> {
        let mut fingerprint = Fingerprint::new();
        let mut dirs = self.paths();
        if processes::is_init() {
            dirs.push("/dev".into());
            files::walk("/dev".as_ref(), |path, entry| {
                let identity = (entry.ino(), entry.mode(), entry.ctime(), entry.ctime_nsec());
                fingerprint.insert(path.into(), format!("{identity:?}"));
                Ok(path == Path::new("/dev/pts"))
            })?;
            fingerprint.extend(self.proc_state.iter().flat_map(ProcState::describe));
            fingerprint.insert("/proc/net/sockstat".into(), time_wait_count());
        }
        for path in dirs {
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

/// The count of connections in TIME_WAIT, which outlive their processes and keep their ports.
fn time_wait_count() -> String {
    let counts = fs::read_to_string("/proc/net/sockstat").unwrap_or_default();
    let mut words = counts.split_whitespace().skip_while(|word| *word != "tw");
    words.nth(1).unwrap_or_default().into()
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
