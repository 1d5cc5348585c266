//! Tracks one `Exec` or `Shell` request until its command ends, and stops the command if needed.

use super::processes::{self, StartStamp};
use super::protocol::RequestId;
use super::sys;
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// The longest time that each step of stopping a command may take.
pub const GRACE: Duration = Duration::from_millis(500);
pub const RECHECK_INTERVAL: Duration = Duration::from_millis(20);
const SWEEP_INTERVAL: Duration = Duration::from_millis(1);

/// A command goes past `Running` only if it times out or is cancelled.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// Its processes got `SIGINT`, and may exit by themselves.
    Interrupted,
    /// Its processes get `SIGKILL` repeatedly, except for the shell.
    Killing,
    /// The job itself got `SIGKILL`, even if it is the shell.
    KillingJob,
    /// The command has ended, and its remaining processes are being killed.
    Sweeping,
    /// Every process in the sandbox got `SIGKILL`.
    KilledAll,
}

pub struct RunningCommand {
    pub id: RequestId,
    pub is_shell: bool,
    pub was_cancelled: bool,
    /// The command's exit code. For the shell, that is not the job's.
    pub exit_code: Option<i32>,
    /// A limit that was hit while this command ran, and that another command reported first.
    pub limit_hit: Option<String>,
    /// The sessions of the other jobs, which stopping this command must not affect.
    pub other_sessions: HashSet<i32>,
    pid: i32,
    start: StartStamp,
    phase: Phase,
    /// When the current phase ends.
    deadline: Instant,
    /// When `advance` next has work to do.
    due: Instant,
}

impl RunningCommand {
    /// `start` must precede the command's first process.
    pub fn new(
        id: RequestId,
        pid: i32,
        is_shell: bool,
        start: StartStamp,
        timeout: Duration,
    ) -> Self {
        let deadline = Instant::now() + timeout;
        Self {
            id,
            is_shell,
            was_cancelled: false,
            exit_code: None,
            limit_hit: None,
            other_sessions: HashSet::new(),
            pid,
            start,
            phase: Phase::Running,
            deadline,
            due: deadline,
        }
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    pub fn was_stopped(&self) -> bool {
        self.phase != Phase::Running
    }

    /// Makes the command time out now.
    pub fn cancel(&mut self) {
        self.was_cancelled = true;
        if self.phase == Phase::Running {
            self.enter(Phase::Running, Duration::ZERO);
        }
    }

    /// Takes the step that is due, and returns whether the request can be answered.
    pub fn advance(&mut self) -> bool {
        if self.exit_code.is_some() {
            match self.phase {
                Phase::Running => return true,
                Phase::Interrupted | Phase::Killing | Phase::KillingJob => self.start_sweeping(),
                Phase::Sweeping | Phase::KilledAll => {}
            }
        }
        let now = Instant::now();
        if now < self.due {
            return false;
        }
        let is_overdue = now >= self.deadline;
        match self.phase {
            Phase::Running => {
                self.interrupt_shell();
                self.signal(sys::SIGINT);
                self.enter(Phase::Interrupted, GRACE);
            }
            Phase::Interrupted => {
                self.enter(Phase::Killing, GRACE);
                self.due = now;
            }
            Phase::Killing if is_overdue => {
                sys::kill(self.pid, sys::SIGKILL);
                self.enter(Phase::KillingJob, GRACE);
            }
            Phase::Killing => {
                self.interrupt_shell();
                self.signal(sys::SIGKILL);
                self.due = Instant::now() + RECHECK_INTERVAL;
            }
            Phase::KillingJob => self.start_sweeping(),
            Phase::Sweeping => {
                if self.signal(sys::SIGKILL) == 0 {
                    return true;
                }
                if is_overdue {
                    // The processes fork faster than they can be killed one by one.
                    processes::signal_all(sys::SIGKILL);
                    self.enter(Phase::KilledAll, RECHECK_INTERVAL);
                } else {
                    self.due = Instant::now() + SWEEP_INTERVAL;
                }
            }
            Phase::KilledAll => return true,
        }
        false
    }

    fn enter(&mut self, phase: Phase, duration: Duration) {
        self.phase = phase;
        self.deadline = Instant::now() + duration;
        self.due = self.deadline;
    }

    fn start_sweeping(&mut self) {
        self.enter(Phase::Sweeping, GRACE);
        self.due = Instant::now();
    }

    fn interrupt_shell(&self) {
        if self.is_shell {
            sys::kill(self.pid, sys::SIGINT);
        }
    }

    /// Signals the command's processes, except for the shell, and returns their number.
    fn signal(&self, signal: i32) -> usize {
        let shell = self.is_shell.then_some(self.pid);
        processes::signal_since(self.start, shell, &self.other_sessions, signal)
    }
}
