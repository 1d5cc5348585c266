//! Suspends and resumes all processes without the shell of a terminal noticing.
//!
//! A shell that sees its foreground job stop takes the terminal away from that job. So on a
//! terminal, a parent stops before its children, and resumes after them.

use super::command::GRACE;
use super::processes::{self, Process};
use super::sys;
use std::collections::HashSet;
use std::time::{Duration, Instant};

const RECHECK_INTERVAL: Duration = Duration::from_micros(200);

/// The default resumes every process.
#[derive(Default)]
pub struct Suspension {
    /// The jobs that were already stopped on a terminal, as by Ctrl-Z.
    stopped_jobs: HashSet<i32>,
}

impl Suspension {
    pub fn begin() -> Self {
        let running = processes::descendants();
        let parents: HashSet<i32> = running.iter().map(|process| process.parent).collect();
        let on_terminals = || running.iter().filter(|process| process.has_terminal);
        let until = Instant::now() + GRACE;
        for Process { pid, .. } in on_terminals().filter(|it| parents.contains(&it.pid)) {
            let was_signalled = sys::kill(*pid, sys::SIGSTOP) == 0;
            while was_signalled && processes::is_unstopped(*pid) && Instant::now() < until {
                std::thread::sleep(RECHECK_INTERVAL);
            }
        }
        processes::signal_all(sys::SIGSTOP);
        Self { stopped_jobs: on_terminals().filter(|it| it.is_stopped).map(|it| it.pid).collect() }
    }

    pub fn end(self) {
        let mut suspended = processes::descendants();
        if suspended.iter().any(|process| process.has_terminal) {
            suspended.retain(|process| !self.stopped_jobs.contains(&process.pid));
            resume(&suspended);
        } else {
            processes::signal_all(sys::SIGCONT);
        }
    }
}

/// Resumes processes that are listed each after its parent.
pub fn resume(suspended: &[Process]) {
    for process in suspended.iter().rev() {
        sys::kill(process.pid, sys::SIGCONT);
    }
}
