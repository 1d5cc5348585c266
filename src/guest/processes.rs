//! Finds and kills the guest's descendants.

use super::suspension::{self, Suspension};
use super::sys::{self, Reaped};
use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::Duration;

pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    pub threads: u64,
    pub resident_bytes: u64,
    pub has_terminal: bool,
    pub is_stopped: bool,
    started: StartStamp,
}

/// Orders process starts: by clock tick, then by pid within a tick.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct StartStamp(u64, i32);

impl StartStamp {
    pub fn now() -> Self {
        let ticks = sys::boot_ticks();
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let last_pid = load.split_whitespace().nth(4).and_then(|pid| pid.parse().ok());
        Self(ticks, last_pid.unwrap_or(0))
    }
}

/// Whether the guest is the first process of a PID namespace, and so may kill every process in it.
pub fn is_init() -> bool {
    std::process::id() == 1
}

fn read_process(pid: i32) -> Option<Process> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name comes first, in parentheses, and may contain any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let fields: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    let threads = number(17)?;
    let is_zombie = fields[0] == "Z" && threads == 1;
    (!is_zombie).then_some(Process {
        pid,
        parent: number(1)? as i32,
        session: number(3)? as i32,
        threads,
        resident_bytes: number(21)? * sys::page_bytes(),
        has_terminal: fields[4] != "0",
        is_stopped: matches!(fields[0], "T" | "t"),
        started: StartStamp(number(19)?, pid),
    })
}

/// The guest's living descendants, each after its parent.
pub fn descendants() -> Vec<Process> {
    let mut children: HashMap<i32, Vec<Process>> = HashMap::new();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    for process in pids.filter_map(read_process) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&(std::process::id() as i32)).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Whether the process, or one of its ancestors, is in one of these sessions.
pub fn descends_from_session(mut pid: i32, sessions: &HashSet<i32>) -> bool {
    while let Some(process) = read_process(pid) {
        if sessions.contains(&process.session) {
            return true;
        }
        pid = process.parent;
    }
    false
}

pub fn is_running(pid: i32) -> bool {
    read_process(pid).is_some()
}

/// Whether the process exists and is not stopped.
pub fn is_unstopped(pid: i32) -> bool {
    read_process(pid).is_some_and(|process| !process.is_stopped)
}

pub fn has_argv(pid: i32, argv: &[&str]) -> bool {
    let wanted: String = argv.iter().flat_map(|word| [word, "\0"]).collect();
    fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == wanted.as_bytes())
}

pub fn is_any_running(argv: &[&str]) -> bool {
    descendants().iter().any(|process| has_argv(process.pid, argv))
}

/// The threads that are running, or waiting for a CPU or the disk.
pub fn busy_threads(processes: &[Process]) -> impl Iterator<Item = i32> {
    let threads = |process: &Process| fs::read_dir(format!("/proc/{}/task", process.pid)).ok();
    processes.iter().filter_map(threads).flatten().flatten().filter_map(|thread| {
        let stat = fs::read(thread.path().join("stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next();
        let id = thread.file_name().to_str()?.parse().ok();
        id.filter(|_| matches!(after_name, Some([_, b'R' | b'D', ..])))
    })
}

pub fn is_any_busy() -> bool {
    busy_threads(&descendants()).next().is_some()
}

/// Signals the processes that one command started, and returns their number. It skips `shell`,
/// older processes, processes in `other_sessions`, and the descendants of the last two.
pub fn signal_since(
    start: StartStamp,
    shell: Option<i32>,
    other_sessions: &HashSet<i32>,
    signal: i32,
) -> usize {
    let mut skipped = HashSet::new();
    let mut count = 0;
    for process in descendants().iter().filter(|process| Some(process.pid) != shell) {
        if process.started <= start
            || other_sessions.contains(&process.session)
            || skipped.contains(&process.parent)
        {
            skipped.insert(process.pid);
        } else {
            sys::kill(process.pid, signal);
            count += 1;
        }
    }
    count
}

/// Kills the processes in a session and their descendants, and returns their number.
pub fn kill_session(session: i32) -> usize {
    let mut killed = HashSet::new();
    for process in descendants() {
        if process.session == session || killed.contains(&process.parent) {
            sys::kill(process.pid, sys::SIGKILL);
            killed.insert(process.pid);
        }
    }
    killed.len()
}

pub fn signal_all(signal: i32) {
    if is_init() {
        // One atomic step, which a fork bomb can't outrun.
        sys::kill(-1, signal);
    } else {
        for process in descendants() {
            sys::kill(process.pid, signal);
        }
    }
}

/// Kills all of the guest's descendants, and returns when they are gone.
pub fn end_all() {
    loop {
        match sys::reap(false) {
            Reaped::NoChildren => return,
            Reaped::Child { .. } => {}
            Reaped::NoneEnded if is_init() => {
                signal_all(sys::SIGKILL);
                sys::reap(true);
            }
            // A process may have forked since the scan, so a blocking wait could hang.
            Reaped::NoneEnded => {
                signal_all(sys::SIGKILL);
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }
}

/// The processes that a task's `setup` left running. They are identified by their sessions, which
/// no later command can join.
#[derive(Clone, Default)]
pub struct Services {
    sessions: HashSet<i32>,
}

impl Services {
    /// Takes every process that is running now for a service.
    pub fn running_now() -> Self {
        Self { sessions: descendants().iter().map(|process| process.session).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.sessions.is_empty()
    }

    pub fn contains(&self, pid: i32) -> bool {
        descends_from_session(pid, &self.sessions)
    }

    /// The processes that are neither services nor their descendants.
    fn others(&self) -> Vec<Process> {
        let mut services = HashSet::new();
        let mut others = Vec::new();
        for process in descendants() {
            if self.sessions.contains(&process.session) || services.contains(&process.parent) {
                services.insert(process.pid);
            } else {
                others.push(process);
            }
        }
        others
    }

    /// Resumes all other processes.
    pub fn resume_others(&self) {
        if self.is_empty() {
            return Suspension::default().end();
        }
        suspension::resume(&self.others());
    }

    /// Kills all other processes, and returns when they have ended.
    pub fn kill_others(&self) {
        loop {
            // Suspended processes can't fork faster than they are killed.
            signal_all(sys::SIGSTOP);
            let others = self.others();
            if others.is_empty() {
                break;
            }
            for process in others {
                sys::kill(process.pid, sys::SIGKILL);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        signal_all(sys::SIGCONT);
    }
}
