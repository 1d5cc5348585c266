//! Starts children and moves bytes through their pipes without ever blocking.

use super::capture::Capture;
use super::command::RunningCommand;
use super::protocol::Output;
use super::streams::Streams;
use super::sys::{self, PollFd};
use super::transport::Transport;
use super::user::User;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

pub const READ_BYTES: usize = 1 << 16;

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
pub struct OutputPipe {
    pipe: Option<File>,
    pub capture: Capture,
}

impl OutputPipe {
    pub fn reading(end: impl Into<OwnedFd>) -> io::Result<Self> {
        Ok(Self { pipe: Some(nonblocking(end)?), capture: Capture::default() })
    }

    /// Returns our end and the child's.
    pub fn pipe() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = io::pipe()?;
        Ok((Self::reading(ours)?, theirs.into()))
    }

    pub fn socket() -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) = UnixStream::pair()?;
        Ok((Self::reading(ours)?, theirs.into()))
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    /// Reads into a non-empty buffer without blocking. The pipe closes at its end or on an error.
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        let Some(pipe) = &mut self.pipe else { return 0 };
        match pipe.read(buffer) {
            Ok(count @ 1..) => return count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.pipe = None,
        }
        0
    }

    fn capture_some(&mut self) -> usize {
        let mut buffer = [0; READ_BYTES];
        let count = self.read(&mut buffer);
        self.capture.push(&buffer[..count]);
        count
    }

    /// Captures only what has been written so far, since a background process may never stop.
    pub fn read_available(&mut self) {
        let mut left = self.pipe.as_ref().map_or(0, sys::bytes_waiting);
        while left > 0 {
            match self.capture_some() {
                0 => break,
                count => left = left.saturating_sub(count),
            }
        }
    }
}

/// The writing end of a child's input.
pub struct InputPipe {
    pipe: Option<File>,
    pending: Vec<u8>,
    sent: usize,
    stays_open: bool,
}

impl InputPipe {
    pub fn writing(end: impl Into<OwnedFd>, stays_open: bool) -> io::Result<Self> {
        Ok(Self { pipe: Some(nonblocking(end)?), pending: Vec::new(), sent: 0, stays_open })
    }

    /// Returns our end and the child's. Unless `stays_open`, the pipe closes after one `send`.
    pub fn pipe(stays_open: bool) -> io::Result<(Self, OwnedFd)> {
        let (theirs, ours) = io::pipe()?;
        Ok((Self::writing(ours, stays_open)?, theirs.into()))
    }

    /// Queues the bytes, and writes as many as the pipe accepts now.
    pub fn send(&mut self, bytes: Vec<u8>) {
        if self.unwritten() == 0 {
            self.pending = bytes;
        } else {
            self.pending.drain(..self.sent);
            self.pending.extend(bytes);
        }
        self.sent = 0;
        self.write_some();
    }

    /// Drops the queued bytes.
    pub fn clear(&mut self) {
        self.sent = self.pending.len();
    }

    /// Closes the pipe once the queued bytes are written.
    pub fn close(&mut self) {
        self.stays_open = false;
        self.write_some();
    }

    pub fn is_open(&self) -> bool {
        self.pipe.is_some()
    }

    pub fn unwritten(&self) -> usize {
        self.pending.len() - self.sent
    }

    fn write_some(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        match pipe.write(&self.pending[self.sent..]) {
            Ok(count) => self.sent += count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.pipe = None,
        }
        if self.unwritten() == 0 && !self.stays_open {
            self.pipe = None;
        }
    }
}

/// A child of the guest, which leads its own session.
pub struct Job {
    pub pid: i32,
    pub exit_code: Option<i32>,
    pub stdin: InputPipe,
    /// Standard output and standard error.
    pub outputs: [OutputPipe; 2],
    /// The pipe on which the shell reports the end of a command.
    pub status: OutputPipe,
    /// The `Exec` or `Shell` request that is waiting for this job.
    pub command: Option<RunningCommand>,
    /// Present while the runner holds a handle to this job. Output is then streamed, not captured.
    pub streams: Option<Streams>,
    /// Whether `stdin` and the first output are a terminal's master.
    pub is_terminal: bool,
}

impl Job {
    pub const POLL_FDS: usize = 4;

    pub fn new(pid: i32, stdin: InputPipe, outputs: [OutputPipe; 2], status: OutputPipe) -> Self {
        Self {
            pid,
            exit_code: None,
            stdin,
            outputs,
            status,
            command: None,
            streams: None,
            is_terminal: false,
        }
    }

    pub fn poll_fds(&self) -> [PollFd; Self::POLL_FDS] {
        let stdin = self.stdin.pipe.as_ref().filter(|_| self.stdin.unwritten() > 0);
        let output = |index: usize| {
            let may_read = self.streams.as_ref().is_none_or(|streams| streams.has_credit(index));
            poll_fd(self.outputs[index].pipe.as_ref().filter(|_| may_read), sys::POLLIN)
        };
        let status = poll_fd(self.status.pipe.as_ref(), sys::POLLIN);
        [poll_fd(stdin, sys::POLLOUT), output(0), output(1), status]
    }

    /// Reads and writes the pipes that are ready. `polled` is the result of polling `poll_fds`.
    pub fn pump(&mut self, polled: &[PollFd], transport: &mut Transport) {
        // A terminal that no process has open never takes its input, and is always ready.
        if polled[0].returned & sys::POLLHUP != 0 {
            self.stdin.clear();
        } else if polled[0].returned != 0 {
            self.stdin.write_some();
        }
        for (index, pipe) in self.outputs.iter_mut().enumerate() {
            if polled[1 + index].returned == 0 {
                continue;
            }
            if let Some(streams) = &mut self.streams {
                streams.forward_output(index, pipe, transport);
            } else {
                pipe.capture_some();
            }
        }
        if polled[3].returned != 0 {
            self.status.capture_some();
        }
    }

    pub fn set_output_limit(&mut self, bytes: u64) {
        for pipe in &mut self.outputs {
            pipe.capture.set_limit(bytes);
        }
    }

    /// The output that was captured since the last call.
    pub fn take_output(&mut self, exit_code: i32) -> Output {
        let [stdout, stderr] = self.outputs.each_mut().map(|pipe| {
            pipe.read_available();
            pipe.capture.take()
        });
        Output { exit_code, stdout, stderr, ..Output::default() }
    }

    /// Whether the job can be dropped. One that has exited is kept while its children hold its
    /// pipes, which would otherwise break.
    pub fn is_finished(&self) -> bool {
        self.exit_code.is_some()
            && self.command.is_none()
            && self.streams.is_none()
            && !self.outputs.iter().any(OutputPipe::is_open)
    }
}

/// Starts children as the sandbox's user, with the sandbox's environment variables.
pub struct Spawner {
    pub user: User,
    pub env: Vec<(String, String)>,
    /// The guest's own `oom_score_adj`, opened before `harden` prevents that, and its initial
    /// value.
    pub oom_score: Option<(File, Vec<u8>)>,
    /// Set if only the guest can stop a fork bomb, so that it is scheduled ahead of its children.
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
        let ids = user.other_ids;
        let groups = other.map(|user| user.groups.clone());
        // SAFETY: the guest has one thread, so the child may call anything.
        unsafe { command.pre_exec(move || sys::become_user(ids, groups.as_deref())) };
        command
    }

    /// Starts the command with the extra descriptors `moves`, and returns its pid.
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

    /// `None` restores the initial score. In a pod that is above 0, and can't be lowered.
    fn set_oom_score(&self, score: Option<&[u8]>) {
        if let Some((file, own)) = &self.oom_score {
            let _ = file.write_at(score.unwrap_or(own), 0);
        }
    }
}
