//! Starts children and moves bytes through their pipes without ever blocking.

use super::capture::Capture;
use super::sys::{self, PollFd};
use super::user::User;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

fn nonblocking(fd: impl Into<OwnedFd>) -> io::Result<File> {
    let file = File::from(fd.into());
    sys::set_nonblocking(&file)?;
    Ok(file)
}

fn poll_fd(file: Option<&File>, events: i16) -> PollFd {
    PollFd { fd: file.map_or(-1, File::as_raw_fd), events, returned: 0 }
}

/// The reading end of a child's output.
#[derive(Default)]
pub struct Tap {
    pipe: Option<File>,
    pub kept: Capture,
}

impl Tap {
    fn reading(end: impl Into<OwnedFd>) -> io::Result<Self> {
        Ok(Self { pipe: Some(nonblocking(end)?), kept: Capture::default() })
    }

    /// A tap, and the end for the child.
    pub fn pipe() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = io::pipe()?;
        Ok((Self::reading(ours)?, theirs.into()))
    }

    pub fn socket() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self::reading(ours)?, theirs.into()))
    }

    fn read_some(&mut self) -> usize {
        let Some(pipe) = &mut self.pipe else { return 0 };
        let mut buffer = [0; 1 << 16];
        match pipe.read(&mut buffer) {
            Ok(count @ 1..) => {
                self.kept.push(&buffer[..count]);
                return count;
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.pipe = None,
        }
        0
    }

    /// Reads what has been written so far, and no more: a background process may never stop.
    pub fn catch_up(&mut self) {
        let mut left = self.pipe.as_ref().map_or(0, sys::bytes_waiting);
        while left > 0 {
            match self.read_some() {
                0 => break,
                count => left = left.saturating_sub(count),
            }
        }
    }
}

/// The writing end of a child's input.
pub struct Feed {
    pipe: Option<File>,
    pending: Vec<u8>,
    sent: usize,
    stays_open: bool,
}

impl Feed {
    /// A feed, and the end for the child.
    pub fn pipe(stays_open: bool) -> io::Result<(Self, OwnedFd)> {
        let (theirs, ours) = io::pipe()?;
        let feed =
            Self { pipe: Some(nonblocking(ours)?), pending: Vec::new(), sent: 0, stays_open };
        Ok((feed, theirs.into()))
    }

    pub fn send(&mut self, bytes: Vec<u8>) {
        (self.pending, self.sent) = (bytes, 0);
        self.write_some();
    }

    fn is_waiting(&self) -> bool {
        self.sent < self.pending.len()
    }

    fn write_some(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        match pipe.write(&self.pending[self.sent..]) {
            Ok(count) => self.sent += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.pipe = None,
        }
        if !self.is_waiting() && !self.stays_open {
            self.pipe = None;
        }
    }
}

pub struct Job {
    pub pid: i32,
    pub exit_code: Option<i32>,
    pub stdin: Feed,
    pub stdout: Tap,
    pub stderr: Tap,
    /// Where the shell says that a command has ended.
    pub status: Tap,
}

impl Job {
    pub fn poll_fds(&self) -> [PollFd; 4] {
        let stdin = self.stdin.pipe.as_ref().filter(|_| self.stdin.is_waiting());
        let reading = |tap: &Tap| poll_fd(tap.pipe.as_ref(), sys::POLLIN);
        [
            poll_fd(stdin, sys::POLLOUT),
            reading(&self.stdout),
            reading(&self.stderr),
            reading(&self.status),
        ]
    }

    /// Serves the pipes that polling `poll_fds` found ready.
    pub fn pump(&mut self, polled: &[PollFd]) {
        if polled[0].returned != 0 {
            self.stdin.write_some();
        }
        let taps = [&mut self.stdout, &mut self.stderr, &mut self.status];
        for (tap, _) in taps.into_iter().zip(&polled[1..]).filter(|(_, fd)| fd.returned != 0) {
            tap.read_some();
        }
    }

    pub fn keep_output(&mut self, bytes: u64) {
        self.stdout.kept.set_limit(bytes);
        self.stderr.kept.set_limit(bytes);
    }

    pub fn is_silent(&self) -> bool {
        self.stdout.pipe.is_none() && self.stderr.pipe.is_none()
    }
}

/// Starts children as the sandbox's user, with the sandbox's variables.
pub struct Spawner {
    pub user: User,
    pub env: Vec<(String, String)>,
    /// The guest's own `oom_score_adj`, opened while it still could be, and what it was.
    pub oom_score: Option<(File, Vec<u8>)>,
    /// Only the guest stands in the way of a fork bomb, so it must get its turn among thousands.
    pub lowers_priority: bool,
}

impl Spawner {
    pub fn variable(&self, name: &str) -> Option<&str> {
        let found = self.env.iter().rfind(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }

    /// `other` is a user to run as in place of the sandbox's.
    pub fn command(
        &self,
        program: &Path,
        cwd: &Path,
        env: &[(String, String)],
        other: Option<&User>,
    ) -> Command {
        let mut command = Command::new(program);
        let variables = self.env.iter().chain(env).map(|(key, value)| (key, value));
        let user = other.unwrap_or(&self.user);
        command.current_dir(cwd).env_clear().env("HOME", &user.home).envs(variables);
        let (ids, groups) = (user.other_ids, other.map(|user| user.groups.clone()));
        // SAFETY: the guest has one thread, so the child may call anything.
        unsafe { command.pre_exec(move || sys::become_user(ids, groups.as_deref())) };
        command
    }

    /// Starts the command with the further descriptors `moves`, and returns its pid.
    pub fn spawn(&self, mut command: Command, moves: Vec<(RawFd, RawFd)>) -> io::Result<i32> {
        // SAFETY: the guest has one thread, so the child may call anything.
        unsafe { command.pre_exec(move || sys::enter_child(&moves)) };
        if self.lowers_priority {
            // SAFETY: as above.
            unsafe { command.pre_exec(sys::take_lowest_priority) };
        }
        // The child inherits the score, which makes it the OOM killer's choice before the guest.
        self.set_oom_score(Some(b"1000"));
        let child = command.spawn();
        self.set_oom_score(None);
        let program = command.get_program().display();
        match child {
            Ok(child) => Ok(child.id() as i32),
            Err(error) => {
                Err(io::Error::new(error.kind(), format!("can't start {program}: {error}")))
            }
        }
    }

    /// `None` restores it: in a pod it starts above 0, and can go no lower.
    fn set_oom_score(&self, score: Option<&[u8]>) {
        if let Some((file, own)) = &self.oom_score {
            let _ = file.write_at(score.unwrap_or(own), 0);
        }
    }
}
