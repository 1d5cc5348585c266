//! Describes what commands can change under `/proc`, so that a reset notices it: the guest's own
//! settings, which its children inherit, and the owners, modes and times of the entries.

use super::{files, sys};
use std::fs::{self, File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

/// The guest's settings that another process can write.
const SETTINGS: [&str; 7] = [
    "autogroup",
    "comm",
    "coredump_filter",
    "limits",
    "loginuid",
    "oom_score_adj",
    "timerslack_ns",
];
/// Directories to skip: their entries are read-only, or change with the guest's open files.
const SKIPPED_DIRS: [&str; 7] = ["sys", "bus", "fs", "irq", "fd", "fdinfo", "map_files"];

/// Only an entry's owner can change it. These are all that a guest owns if it is not root.
const OWN_DIRS: [&str; 7] = [
    "/proc/1",
    "/proc/1/attr",
    "/proc/1/net",
    "/proc/1/task",
    "/proc/1/task/1",
    "/proc/1/task/1/attr",
    "/proc/1/task/1/net",
];

/// The entries to check. Commands can't add any, so they are listed once.
pub struct ProcState {
    /// Looking each up at every reset would take several times as long.
    open: Vec<File>,
    /// The network's entries get a new inode at each lookup.
    by_path: Vec<PathBuf>,
}

/// Every entry that root could change.
fn all_entries() -> Vec<PathBuf> {
    let mut entries = vec![PathBuf::from("/proc")];
    let _ = files::walk("/proc".as_ref(), |path, _| {
        entries.push(path.into());
        // The thread's `net` has the same entries as the process's.
        Ok(!SKIPPED_DIRS.iter().any(|name| path.ends_with(name)) && !path.ends_with("task/1/net"))
    });
    entries
}

impl ProcState {
    /// Call it only in the first process of a PID namespace, before it starts any other.
    pub fn list() -> Self {
        let entries =
            if sys::geteuid() == 0 { all_entries() } else { OWN_DIRS.map(PathBuf::from).into() };
        let mut state = Self { open: Vec::new(), by_path: Vec::new() };
        for path in entries {
            let is_of_network = path.parent().is_some_and(|it| it.starts_with("/proc/1/net"));
            match File::options().read(true).custom_flags(sys::O_PATH | sys::O_NOFOLLOW).open(&path)
            {
                Ok(file) if !is_of_network => state.open.push(file),
                _ => state.by_path.push(path),
            }
        }
        state
    }

    pub fn describe(&self) -> Vec<(PathBuf, String)> {
        let setting = |name| {
            let path = Path::new("/proc/1").join(name);
            let value = fs::read_to_string(&path).unwrap_or_default();
            (path, value)
        };
        let mut state = Vec::from(SETTINGS.map(setting));
        state.push(("/proc/1/stat".into(), scheduling()));
        state.push(("/proc".into(), self.entries_digest().to_string()));
        state
    }

    fn entries_digest(&self) -> u64 {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        let mut hasher = DefaultHasher::new();
        let by_path = self.by_path.iter().map(fs::symlink_metadata);
        for entry in self.open.iter().map(File::metadata).chain(by_path).flatten() {
            (entry.mode(), entry.uid(), entry.gid(), has_set_times(&entry, now)).hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn scheduling() -> String {
    /// Niceness, real-time priority and policy, counted from the field after the name.
    const FIELDS: [usize; 3] = [16, 37, 38];
    let stat = fs::read_to_string("/proc/1/stat").unwrap_or_default();
    let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    let scheduling = FIELDS.map(|index| fields.get(index));
    format!("{scheduling:?} {} {:?}", sys::io_priority(), sys::allowed_cores())
}

/// Whether a process has set the entry's times. They can't be compared with earlier ones, since a
/// new inode has new times, so they are compared with the change time, which can't be set.
fn has_set_times(entry: &Metadata, now: i64) -> bool {
    (entry.mtime(), entry.mtime_nsec()) != (entry.ctime(), entry.ctime_nsec())
        || !(entry.ctime()..=now + 1).contains(&entry.atime())
}
