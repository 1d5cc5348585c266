//! The guest's event loop. It runs commands and processes, drains their pipes, and enforces limits.

use super::command::{GRACE, RECHECK_INTERVAL, RunningCommand};
use super::file_watch::FileWatch;
use super::jobs::{InputPipe, Job, OutputPipe, Spawner};
use super::limits::Watchdog;
use super::processes::{self, StartStamp};
use super::protocol::{
    Exec, ExecLimits, IDLE_COMMAND, NO_REQUEST, Output, ProcessControl, ProcessSpec, Reply,
    Request, RequestId, RootState, ShellState, TerminalSpec,
};
use super::root_state;
use super::shell_state::{self, Answer};
use super::storage::Storage;
use super::streams::Streams;
use super::suspension::Suspension;
use super::sys::{self, PollFd, Reaped};
use super::transport::Transport;
use super::tunnel::Tunnel;
use super::user::User;
use super::{shell, terminal};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The least time that a launched program's background servers get to start. Tasks rely on the
/// seconds that other runners take to start an agent.
const MIN_LAUNCH_TIME: Duration = Duration::from_secs(1);
/// How many consecutive checks must then find every process idle.
const IDLE_CHECKS: u32 = 5;
const KILLED: i32 = 128 + sys::SIGKILL;

/// How a job's standard streams are connected.
#[derive(Clone, Copy, PartialEq)]
enum Stdio {
    CapturedOutput,
    /// See `Exec::private_stdout`.
    CapturedPrivately,
    Streamed,
}

pub struct Supervisor {
    pub spawner: Spawner,
    pub shell_program: Option<PathBuf>,
    workspace: PathBuf,
    watchdog: Watchdog,
    transport: Transport,
    tunnel: Tunnel,
    pub file_watch: Option<FileWatch>,
    /// Requests that have arrived and not started. Nothing is read after an error.
    requests: VecDeque<io::Result<(RequestId, Request)>>,
    child_signals: File,
    /// Jobs are removed only between requests, so an index stays valid while one is handled.
    jobs: Vec<Job>,
    shell_pid: Option<i32>,
    pub next_shell: ShellState,
    /// A `Sample` found a busy process while no command was running.
    should_suspend: bool,
}

impl Supervisor {
    pub fn new(
        spawner: Spawner,
        workspace: PathBuf,
        watchdog: Watchdog,
        transport: Transport,
        tunnel: Tunnel,
    ) -> io::Result<Self> {
        Ok(Self {
            shell_program: shell::find(spawner.variable("PATH").unwrap_or_default()),
            spawner,
            workspace,
            watchdog,
            transport,
            tunnel,
            file_watch: None,
            requests: VecDeque::new(),
            child_signals: sys::child_signals()?,
            jobs: Vec::new(),
            shell_pid: None,
            next_shell: ShellState::default(),
            should_suspend: false,
        })
    }

    /// Runs the event loop until a request can start.
    pub fn next_request(&mut self) -> io::Result<(RequestId, Request)> {
        self.should_suspend = false;
        let mut suspension: Option<Suspension> = None;
        loop {
            // A caller that cancels a command expects it to be gone by its next request.
            if !self.commands().any(|command| command.was_cancelled)
                && let Some(request) = self.requests.pop_front()
            {
                if let Some(suspension) = suspension {
                    suspension.end();
                }
                self.jobs.retain(|job| !job.is_finished());
                return request;
            }
            if self.should_suspend {
                suspension.get_or_insert_with(Suspension::begin);
            }
            let has_commands = self.commands().next().is_some();
            self.watchdog.set_busy(has_commands);
            self.poll_once(None);
        }
    }

    /// Runs the event loop for a while, and starts no request.
    pub fn run_for(&mut self, duration: Duration) {
        let until = Instant::now() + duration;
        while Instant::now() < until {
            self.poll_once(Some(until));
        }
    }

    fn commands(&self) -> impl Iterator<Item = &RunningCommand> {
        self.jobs.iter().filter_map(|job| job.command.as_ref())
    }

    fn commands_mut(&mut self) -> impl Iterator<Item = &mut RunningCommand> {
        self.jobs.iter_mut().filter_map(|job| job.command.as_mut())
    }

    /// The earliest time at which something needs attention without an event.
    fn due(&self) -> Option<Instant> {
        let timers = [
            self.watchdog.due(),
            self.tunnel.due(),
            self.file_watch.as_ref().and_then(FileWatch::due),
        ];
        timers.into_iter().flatten().chain(self.commands().map(RunningCommand::due)).min()
    }

    /// Waits for one round of events, and handles them.
    fn poll_once(&mut self, until: Option<Instant>) {
        let has_failed = self.requests.back().is_some_and(Result::is_err);
        let requests = if has_failed { -1 } else { self.transport.input_fd() };
        let readable = |fd| PollFd { fd, events: sys::POLLIN, returned: 0 };
        let mut fds = vec![readable(requests), readable(self.child_signals.as_raw_fd())];
        fds.extend(self.jobs.iter().flat_map(Job::poll_fds));
        let tunnel_start = fds.len();
        fds.extend(self.tunnel.poll_fds());
        let wake = until.into_iter().chain(self.due()).min();
        sys::poll(&mut fds, wake.map(|at| at.saturating_duration_since(Instant::now())));

        for (job, polled) in self.jobs.iter_mut().zip(fds[2..].chunks(Job::POLL_FDS)) {
            job.pump(polled, &mut self.transport);
        }
        let was_signalled = fds[1].returned != 0;
        if was_signalled {
            self.reap();
        }
        if let Some(watch) = &mut self.file_watch {
            watch.poll(was_signalled);
        }
        self.tunnel.pump(&fds[tunnel_start..], &mut self.transport);
        if fds[0].returned != 0 {
            self.receive();
        }
        self.watchdog.check(self.shell_pid);
        for index in 0..self.jobs.len() {
            self.advance(index);
        }
    }

    /// Reads one request. Those that must not end a suspension are handled here, and others queued.
    fn receive(&mut self) {
        match self.transport.receive() {
            Ok((_, Request::Tunnel { traffic })) => {
                self.tunnel.deliver(traffic, &mut self.transport);
            }
            Ok((_, Request::Sample)) => self.sample(),
            Ok((id, Request::Process { control: control @ ProcessControl::OutputRead { .. } })) => {
                self.control(id, control);
            }
            request => self.requests.push_back(request),
        }
    }

    fn sample(&mut self) {
        if processes::is_any_busy() {
            if self.commands().next().is_none() {
                self.should_suspend = true;
            }
            self.transport.send(NO_REQUEST, Reply::Busy);
        }
    }

    fn reap(&mut self) {
        let _ = self.child_signals.read(&mut [0; 1024]);
        while let Reaped::Child { pid, exit_code } = sys::reap(false) {
            if let Some(job) = self.jobs.iter_mut().rfind(|job| job.pid == pid) {
                job.exit_code.get_or_insert(exit_code);
            }
        }
    }

    /// Tells the runner what has happened to a job, and replies if its command has ended.
    fn advance(&mut self, index: usize) {
        let job = &mut self.jobs[index];
        if let Some(streams) = &mut job.streams {
            streams.report(&job.stdin, job.exit_code, &mut self.transport);
        }
        let Some(command) = &mut job.command else { return };
        if command.exit_code.is_none() {
            if let Some((exit_code, cwd)) = shell::take_status(&mut job.status) {
                command.exit_code = Some(exit_code);
                self.next_shell.cwd = Some(cwd);
            } else {
                command.exit_code = job.exit_code;
            }
        }
        if command.advance() {
            let limit_hit = self.watchdog.take_report(Some(command.exit_code.unwrap_or(KILLED)));
            self.record_limit_hit(limit_hit);
            self.finish_command(index);
        }
    }

    /// Limits apply to the whole sandbox, so every running command reports one that was hit.
    fn record_limit_hit(&mut self, limit_hit: Option<String>) {
        let Some(limit_hit) = limit_hit else { return };
        for command in self.commands_mut() {
            command.limit_hit = Some(limit_hit.clone());
        }
    }

    fn finish_command(&mut self, index: usize) {
        let job = &mut self.jobs[index];
        let Some(command) = job.command.take() else { return };
        let output = Output {
            timed_out: command.was_stopped(),
            shell_ended: command.is_shell && job.exit_code.is_some(),
            limit_hit: command.limit_hit,
            ..job.take_output(command.exit_code.unwrap_or(KILLED))
        };
        self.transport.send(command.id, Reply::Finished { output });
    }

    /// Starts a program. The event loop replies when it ends.
    pub fn exec(&mut self, id: RequestId, exec: Exec) -> io::Result<()> {
        let start = StartStamp::now();
        let limits = exec.bounds;
        let index = self.start_captured(exec)?;
        self.track_command(id, index, start, limits);
        Ok(())
    }

    /// Starts a command in the shell. The event loop replies when it ends.
    pub fn shell(
        &mut self,
        id: RequestId,
        command: &str,
        env: &[(String, String)],
        limits: ExecLimits,
    ) -> io::Result<()> {
        if self.commands().any(|command| command.is_shell) {
            return Err(io::Error::other("the shell is running another command"));
        }
        let index = match self.live_shell() {
            Some(index) => index,
            None => self.start_shell(env)?,
        };
        let start = StartStamp::now();
        let job = &mut self.jobs[index];
        job.status.capture.take();
        job.stdin.send(shell::script(command));
        self.track_command(id, index, start, limits);
        Ok(())
    }

    fn track_command(
        &mut self,
        id: RequestId,
        index: usize,
        start: StartStamp,
        limits: ExecLimits,
    ) {
        let pid = self.jobs[index].pid;
        let is_shell = self.shell_pid == Some(pid);
        let mut command = RunningCommand::new(id, pid, is_shell, start, limits.timeout);
        let others = self.jobs.iter().filter(|job| job.pid != pid && job.exit_code.is_none());
        command.other_sessions.extend(others.map(|job| job.pid));
        self.jobs[index].set_output_limit(limits.output_bytes);
        self.jobs[index].command = Some(command);
        self.watchdog.set_busy(true);
    }

    /// Starts a program and waits until it is idle. The exit code is 0 if it is still running.
    pub fn launch(&mut self, exec: Exec) -> io::Result<Output> {
        let ExecLimits { timeout, output_bytes } = exec.bounds;
        let until = Instant::now() + timeout;
        let index = self.start_captured(exec)?;
        self.jobs[index].set_output_limit(output_bytes);
        self.watchdog.set_busy(true);
        while self.jobs[index].exit_code.is_none()
            && Instant::now() < until
            && !processes::is_any_running(&IDLE_COMMAND)
        {
            self.run_for(RECHECK_INTERVAL);
        }
        self.run_for(MIN_LAUNCH_TIME);
        let mut idle_checks = 0;
        while idle_checks < IDLE_CHECKS && Instant::now() < until {
            idle_checks = if processes::is_any_busy() { 0 } else { idle_checks + 1 };
            self.run_for(RECHECK_INTERVAL);
        }
        let exit_code = self.jobs[index].exit_code.unwrap_or(0);
        let limit_hit = self.watchdog.take_report(Some(exit_code));
        self.record_limit_hit(limit_hit.clone());
        Ok(Output { limit_hit, ..self.jobs[index].take_output(exit_code) })
    }

    /// Starts a process whose input and output are streamed.
    pub fn spawn(&mut self, id: RequestId, spec: &ProcessSpec) -> io::Result<()> {
        let index = self.start(spec, Stdio::Streamed)?;
        self.stream(id, index);
        Ok(())
    }

    /// Starts a shell on a new terminal, whose input and output are streamed.
    pub fn open_terminal(&mut self, id: RequestId, spec: &TerminalSpec) -> io::Result<()> {
        let program = self.shell_program.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let start_in = |cwd: &Path| terminal::start(&self.spawner, program, cwd, spec);
        // The agent may have removed or locked the workspace.
        let job = start_in(&self.workspace).or_else(|_| start_in(Path::new("/")))?;
        let index = self.add_job(job);
        self.stream(id, index);
        Ok(())
    }

    fn stream(&mut self, id: RequestId, index: usize) {
        self.jobs[index].streams = Some(Streams::new(id));
        // This schedules a check of the limits, and checks go on for as long as the process lives.
        self.watchdog.set_busy(true);
    }

    fn spawned_job(&self, id: RequestId) -> Option<usize> {
        self.jobs.iter().position(|job| job.streams.as_ref().is_some_and(|it| it.id == id))
    }

    pub fn control(&mut self, id: RequestId, control: ProcessControl) {
        let Some(index) = self.spawned_job(id) else { return };
        let job = &mut self.jobs[index];
        let Some(streams) = &mut job.streams else { return };
        match control {
            ProcessControl::Input { bytes } => streams.write_input(&mut job.stdin, bytes),
            ProcessControl::CloseInput => job.stdin.close(),
            ProcessControl::OutputRead { stream, count } => streams.add_credit(stream, count),
            ProcessControl::Kill => self.kill_session(index),
        }
        self.advance(index);
    }

    /// Stops the command or kills the process with this id, unless it has already ended.
    pub fn cancel(&mut self, id: RequestId) {
        if let Some(command) = self.commands_mut().find(|command| command.id == id) {
            command.cancel();
        }
        if let Some(index) = self.spawned_job(id) {
            let job = &mut self.jobs[index];
            job.streams = None;
            job.stdin.clear();
            job.stdin.close();
            if !job.is_terminal {
                self.kill_session(index);
            }
        }
    }

    fn kill_session(&mut self, index: usize) {
        let Job { pid, exit_code, .. } = self.jobs[index];
        let was_pid_reused = exit_code.is_some() && processes::is_running(pid);
        if was_pid_reused {
            return;
        }
        let until = Instant::now() + GRACE;
        while processes::kill_session(pid) > 0 && Instant::now() < until {
            self.run_for(Duration::from_millis(1));
        }
    }

    /// Returns the new job's index.
    fn start_captured(&mut self, exec: Exec) -> io::Result<usize> {
        let Exec { argv, cwd, user, env, stdin, private_stdout, .. } = exec;
        let stdio = if private_stdout { Stdio::CapturedPrivately } else { Stdio::CapturedOutput };
        let index = self.start(&ProcessSpec { argv, cwd, user, env }, stdio)?;
        self.jobs[index].stdin.send(stdin);
        Ok(index)
    }

    /// Returns the new job's index.
    fn start(&mut self, spec: &ProcessSpec, stdio: Stdio) -> io::Result<usize> {
        let other_user = spec.user.as_deref().map(User::find).transpose()?;
        let user = other_user.as_ref().unwrap_or(&self.spawner.user);
        let (program, arguments) = spec.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let program = Path::new(program);
        let (stdin, stdin_end) = user.as_user(|| InputPipe::pipe(stdio == Stdio::Streamed))?;
        let (stdout, stdout_end) = match stdio {
            Stdio::CapturedPrivately => user.as_user(OutputPipe::socket)?,
            Stdio::CapturedOutput | Stdio::Streamed => user.as_user(OutputPipe::pipe)?,
        };
        let (stderr, stderr_end) = user.as_user(OutputPipe::pipe)?;
        let cwd = spec.cwd.as_ref().unwrap_or(&self.workspace);
        let mut command = self.spawner.command(program, cwd, &spec.env, other_user.as_ref());
        command.args(arguments).stdin(stdin_end).stdout(stdout_end).stderr(stderr_end);

        let spawn = || self.spawner.spawn(command, Vec::new());
        let pid = match &mut self.file_watch {
            Some(watch) => watch.spawn_unleased(program, spawn)?,
            None => spawn()?,
        };
        Ok(self.add_job(Job::new(pid, stdin, [stdout, stderr], OutputPipe::default())))
    }

    /// Returns the new job's index.
    fn start_shell(&mut self, env: &[(String, String)]) -> io::Result<usize> {
        let program = self.shell_program.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let saved = self.next_shell.script.take();
        let start_in =
            |cwd: &Path| shell::start(&self.spawner, program, cwd, env, saved.as_deref());
        // The agent may have removed or locked the previous shell's working directory.
        let shell = start_in(self.next_shell.cwd.as_ref().unwrap_or(&self.workspace))
            .or_else(|_| start_in(&self.workspace))
            .or_else(|_| start_in(Path::new("/")))?;
        self.shell_pid = Some(shell.pid);
        Ok(self.add_job(shell))
    }

    fn add_job(&mut self, job: Job) -> usize {
        for command in self.commands_mut() {
            command.other_sessions.insert(job.pid);
        }
        self.jobs.push(job);
        self.jobs.len() - 1
    }

    fn live_shell(&self) -> Option<usize> {
        self.jobs.iter().position(|job| Some(job.pid) == self.shell_pid && job.exit_code.is_none())
    }

    /// Kills the shell, but not its background processes.
    pub fn end_shell(&mut self) {
        let shell = self.live_shell();
        self.shell_pid = None;
        if let Some(index) = shell {
            self.kill_job(index);
        }
    }

    /// Kills the shell and those of idle terminals, and suspends all other processes. Killing a
    /// busy terminal's shell would hang up on its foreground job, which may be a server.
    pub fn freeze(&mut self) {
        self.end_shell();
        for index in 0..self.jobs.len() {
            let Job { pid, is_terminal, exit_code, .. } = self.jobs[index];
            let is_idle = |shell| terminal::is_idle(pid, shell);
            if is_terminal
                && exit_code.is_none()
                && self.shell_program.as_deref().is_some_and(is_idle)
            {
                self.kill_job(index);
            }
        }
        Suspension::begin();
        // A limit that a terminal or a background process hit is not the next command's.
        let limit_hit = self.watchdog.take_report(None);
        self.record_limit_hit(limit_hit);
    }

    /// Kills a job's own process, and waits for its end.
    fn kill_job(&mut self, index: usize) {
        sys::kill(self.jobs[index].pid, sys::SIGKILL);
        let until = Instant::now() + GRACE;
        while self.jobs[index].exit_code.is_none() && Instant::now() < until {
            self.poll_once(Some(until));
        }
    }

    /// Kills every process. The remaining output of spawned processes can still be read.
    pub fn end_all(&mut self) {
        self.reap();
        processes::end_all();
        let limit_hit = self.watchdog.take_report(None);
        self.record_limit_hit(limit_hit);
        for index in 0..self.jobs.len() {
            let job = &mut self.jobs[index];
            let exit_code = *job.exit_code.get_or_insert(KILLED);
            if let Some(command) = &mut job.command {
                command.exit_code.get_or_insert(exit_code);
            }
            self.finish_command(index);
            self.advance(index);
        }
        self.jobs.retain(|job| job.streams.is_some());
        self.shell_pid = None;
        self.next_shell = ShellState::default();
    }

    /// Kills every process, and returns what a fork's guest needs.
    pub fn save(&mut self) -> io::Result<Reply> {
        let shell = match self.live_shell() {
            Some(index) => self.query_shell(index)?,
            None => self.next_shell.clone(),
        };
        self.end_all();
        self.next_shell = shell.clone();
        let storage = self.watchdog.storage.as_ref().map(Storage::usage);
        Ok(Reply::Saved { shell, root: root_state::save(self.shell_program.clone(), storage)? })
    }

    /// Takes over what `save` returned in the parent's guest.
    pub fn inherit(&mut self, parent: RootState) {
        self.shell_program = parent.shell_program;
        if let Some((storage, usage)) = self.watchdog.storage.as_mut().zip(parent.storage) {
            storage.inherit(&usage);
        }
    }

    /// Asks the idle shell for its state. One that does not answer is killed.
    fn query_shell(&mut self, index: usize) -> io::Result<ShellState> {
        let job = &mut self.jobs[index];
        // A background process may have stopped it.
        sys::kill(job.pid, sys::SIGCONT);
        job.status.capture.take();
        job.status.capture.set_limit(2 * shell_state::MAX_BYTES as u64);
        job.stdin.send(shell_state::QUERY.into());
        let until = Instant::now() + shell_state::TIMEOUT;
        let mut answer = Answer::default();
        while !answer.is_complete() {
            if self.jobs[index].exit_code.is_some() {
                return Ok(self.next_shell.clone());
            }
            if Instant::now() >= until {
                self.end_shell();
                return Err(io::Error::other(
                    "the shell did not report its variables, and was ended; fork again to go on \
                     without them",
                ));
            }
            self.poll_once(Some(until));
            answer.push(&self.jobs[index].status.capture.take().head);
        }
        self.jobs[index].status.capture.set_limit(shell::STATUS_BYTES);
        answer.into_state()
    }

    /// Returns the tunnel's port.
    pub fn open_tunnel(&mut self) -> io::Result<u16> {
        self.tunnel.open_port(&mut self.transport)
    }

    /// Starts a connection from the sandbox. The event loop replies.
    pub fn connect(&mut self, id: RequestId, address: std::net::SocketAddr) -> io::Result<()> {
        self.tunnel.connect(id, address)
    }

    pub fn close_tunnel(&mut self) {
        self.tunnel.close_port(&mut self.transport);
    }

    /// Kills every process, and closes the process handles, the tunnel and the file watch.
    pub fn reset(&mut self) {
        self.end_all();
        for streams in self.jobs.drain(..).filter_map(|job| job.streams) {
            streams.close(&mut self.transport);
        }
        self.close_tunnel();
        self.tunnel.close_outgoing(&mut self.transport);
        self.file_watch = None;
    }

    pub fn tunnel_connections(&self) -> u64 {
        self.tunnel.local_connections
    }
}
