//! Runs commands to their end, while it keeps every pipe drained and the limits enforced.

use super::file_watch::FileWatch;
use super::jobs::{Feed, Job, Spawner, Tap};
use super::limits::Watchdog;
use super::link::Link;
use super::processes::{self, Moment};
use super::protocol::{Exec, ExecLimits, IDLE_COMMAND, Output, Reply, Request};
use super::shell;
use super::sys::{self, PollFd, Reaped};
use super::tunnel::Tunnel;
use super::user::User;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long an interrupted command has to end by itself, and then how long killing it may take.
const GRACE: Duration = Duration::from_millis(500);
const RECHECK: Duration = Duration::from_millis(20);
/// What a launched program's background servers get at least, and how many checks in a row must
/// then find them asleep. Tasks count on the seconds that other runners take to start an agent.
const HEAD_START: Duration = Duration::from_secs(1);
const QUIET_CHECKS: u32 = 5;

pub struct Supervisor {
    pub spawner: Spawner,
    pub shell_program: Option<PathBuf>,
    workspace: PathBuf,
    watchdog: Watchdog,
    link: Link,
    pub tunnel: Option<Tunnel>,
    pub file_watch: Option<FileWatch>,
    /// What came over the link and is not served yet. Until it is, no more is read.
    request: Option<io::Result<Request>>,
    child_signals: File,
    /// Ended jobs stay while what they left holds their pipes, which would otherwise break.
    jobs: Vec<Job>,
    shell_pid: Option<i32>,
    shell_cwd: Option<PathBuf>,
    /// A `Sample` has found a process computing.
    was_busy: bool,
}

impl Supervisor {
    pub fn new(
        spawner: Spawner,
        workspace: PathBuf,
        watchdog: Watchdog,
        link: Link,
    ) -> io::Result<Self> {
        Ok(Self {
            shell_program: shell::find(spawner.variable("PATH").unwrap_or_default()),
            spawner,
            workspace,
            watchdog,
            link,
            tunnel: None,
            file_watch: None,
            request: None,
            child_signals: sys::child_signals()?,
            jobs: Vec::new(),
            shell_pid: None,
            shell_cwd: None,
            was_busy: false,
        })
    }

    /// Waits for one round of events, and tells whether a request has arrived.
    fn turn(&mut self, until: Option<Instant>, heed_requests: bool) -> bool {
        if heed_requests && self.request.is_some() {
            return true;
        }
        let requests = if self.request.is_none() { self.link.input_fd() } else { -1 };
        let own = [requests, self.child_signals.as_raw_fd()].map(|fd| PollFd {
            fd,
            events: sys::POLLIN,
            returned: 0,
        });
        let mut fds: Vec<_> =
            own.into_iter().chain(self.jobs.iter().flat_map(Job::poll_fds)).collect();
        let tunnel_start = fds.len();
        fds.extend(self.tunnel.iter().flat_map(Tunnel::poll_fds));
        let tunnel_due = self.tunnel.as_ref().and_then(Tunnel::due);
        let watch_due = self.file_watch.as_ref().and_then(FileWatch::due);
        let wake = [until, self.watchdog.due(), tunnel_due, watch_due].into_iter().flatten().min();
        sys::poll(&mut fds, wake.map(|at| at.saturating_duration_since(Instant::now())));

        for (job, polled) in self.jobs.iter_mut().zip(fds[2..].chunks(4)) {
            job.pump(polled);
        }
        if fds[1].returned != 0 {
            self.reap();
        }
        if let Some(watch) = &mut self.file_watch {
            watch.poll(fds[1].returned != 0);
        }
        if let Some(tunnel) = &mut self.tunnel {
            // A link that has broken shows when it is read.
            tunnel.pump(&fds[tunnel_start..], |traffic| {
                drop(self.link.send(&Reply::Tunnel { traffic }))
            });
        }
        if fds[0].returned != 0 {
            match (self.link.receive(), &mut self.tunnel) {
                (Ok(Request::Tunnel { traffic }), Some(tunnel)) => tunnel.deliver(traffic),
                (Ok(Request::Tunnel { .. }), None) => {}
                (Ok(Request::Sample), _) => self.sample(),
                (request, _) => self.request = Some(request),
            }
        }
        self.watchdog.patrol(self.shell_pid);
        heed_requests && self.request.is_some()
    }

    fn sample(&mut self) {
        if processes::is_any_busy() {
            self.was_busy = true;
            let _ = self.link.send(&Reply::Busy);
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

    /// Looks after background processes until a request arrives.
    pub fn next_request(&mut self) -> io::Result<Request> {
        self.watchdog.set_busy(false);
        self.was_busy = false;
        let mut is_suspended = false;
        loop {
            self.turn(None, true);
            if self.was_busy && !is_suspended {
                processes::signal_all(sys::SIGSTOP);
                is_suspended = true;
            }
            if let Some(request) = self.request.take() {
                if is_suspended {
                    processes::signal_all(sys::SIGCONT);
                }
                self.jobs.retain(|job| job.exit_code.is_none() || !job.is_silent());
                return request;
            }
        }
    }

    /// Looks after background processes for a while.
    pub fn linger(&mut self, time: Duration) {
        let until = Instant::now() + time;
        while Instant::now() < until {
            self.turn(Some(until), false);
        }
    }

    pub fn exec(&mut self, exec: Exec) -> io::Result<Output> {
        let (start, bounds) = (Moment::now(), exec.bounds);
        let index = self.start(exec)?;
        Ok(self.finish(index, start, bounds))
    }

    /// Its exit code is 0 if it is still running.
    pub fn launch(&mut self, exec: Exec) -> io::Result<Output> {
        let ExecLimits { timeout, output_bytes } = exec.bounds;
        let (until, index) = (Instant::now() + timeout, self.start(exec)?);
        self.jobs[index].keep_output(output_bytes);
        self.watchdog.set_busy(true);
        while self.jobs[index].exit_code.is_none()
            && Instant::now() < until
            && !processes::is_any_running(&IDLE_COMMAND)
        {
            self.linger(RECHECK);
        }
        self.linger(HEAD_START);
        let mut quiet = 0;
        while quiet < QUIET_CHECKS && Instant::now() < until {
            quiet = if processes::is_any_busy() { 0 } else { quiet + 1 };
            self.linger(RECHECK);
        }
        Ok(self.output(index, self.jobs[index].exit_code.unwrap_or(0)))
    }

    /// Returns the job's index.
    fn start(&mut self, exec: Exec) -> io::Result<usize> {
        let other = exec.user.as_deref().map(User::find).transpose()?;
        let user = other.as_ref().unwrap_or(&self.spawner.user);
        let (program, arguments) = exec.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (mut stdin, stdin_end) = user.acting(|| Feed::pipe(false))?;
        let open_stdout = if exec.private_stdout { Tap::socket } else { Tap::pipe };
        let (stdout, stdout_end) = user.acting(open_stdout)?;
        let (stderr, stderr_end) = user.acting(Tap::pipe)?;
        let cwd = exec.cwd.as_ref().unwrap_or(&self.workspace);
        let mut command = self.spawner.command(Path::new(program), cwd, &exec.env, other.as_ref());
        command.args(arguments).stdin(stdin_end).stdout(stdout_end).stderr(stderr_end);

        let spawn = || self.spawner.spawn(command, Vec::new());
        let pid = match &mut self.file_watch {
            Some(watch) => watch.spawn_unleased(Path::new(program), spawn)?,
            None => spawn()?,
        };
        stdin.send(exec.stdin);
        self.jobs.push(Job { pid, exit_code: None, stdin, stdout, stderr, status: Tap::default() });
        Ok(self.jobs.len() - 1)
    }

    pub fn shell(
        &mut self,
        command: &str,
        env: &[(String, String)],
        bounds: ExecLimits,
    ) -> io::Result<Output> {
        let is_shell = |job: &Job| Some(job.pid) == self.shell_pid && job.exit_code.is_none();
        let index = match self.jobs.iter().position(is_shell) {
            Some(index) => index,
            None => self.start_shell(env)?,
        };
        let start = Moment::now();
        self.jobs[index].status.kept.take();
        self.jobs[index].stdin.send(shell::script(command));
        Ok(self.finish(index, start, bounds))
    }

    fn start_shell(&mut self, env: &[(String, String)]) -> io::Result<usize> {
        let program = self.shell_program.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let start_in = |cwd: &Path| shell::start(&self.spawner, program, cwd, env);
        // The agent may have removed or locked the directory that its last shell was in.
        let shell = start_in(self.shell_cwd.as_ref().unwrap_or(&self.workspace))
            .or_else(|_| start_in(&self.workspace))
            .or_else(|_| start_in(Path::new("/")))?;
        self.shell_pid = Some(shell.pid);
        self.jobs.push(shell);
        Ok(self.jobs.len() - 1)
    }

    /// The exit code of the job's command, once it has one.
    fn ended(&mut self, index: usize) -> Option<i32> {
        let job = &mut self.jobs[index];
        let Some((exit_code, cwd)) = shell::take_status(job) else {
            return job.exit_code;
        };
        self.shell_cwd = Some(cwd);
        Some(exit_code)
    }

    /// Waits for the command's end; `None` if the time passes or a heeded request comes first.
    fn wait(&mut self, index: usize, time: Duration, heed_requests: bool) -> Option<i32> {
        let until = Instant::now() + time;
        loop {
            let interrupted = self.turn(Some(until), heed_requests);
            let exit_code = self.ended(index);
            if exit_code.is_some() || interrupted || Instant::now() >= until {
                return exit_code;
            }
        }
    }

    fn finish(&mut self, index: usize, start: Moment, bounds: ExecLimits) -> Output {
        self.watchdog.set_busy(true);
        let job = &mut self.jobs[index];
        job.keep_output(bounds.output_bytes);
        let shell = self.shell_pid.filter(|&pid| pid == job.pid);

        let in_time = self.wait(index, bounds.timeout, true);
        let exit_code = in_time.unwrap_or_else(|| self.stop(index, start, shell));
        Output {
            timed_out: in_time.is_none(),
            shell_ended: shell.is_some() && self.jobs[index].exit_code.is_some(),
            ..self.output(index, exit_code)
        }
    }

    fn output(&mut self, index: usize, exit_code: i32) -> Output {
        let job = &mut self.jobs[index];
        job.stdout.catch_up();
        job.stderr.catch_up();
        Output {
            exit_code,
            limit_hit: self.watchdog.take_report(Some(exit_code)),
            stdout: job.stdout.kept.take(),
            stderr: job.stderr.kept.take(),
            ..Output::default()
        }
    }

    /// Interrupts all that the command started, then kills it. The shell goes last, if it must.
    fn stop(&mut self, index: usize, start: Moment, shell: Option<i32>) -> i32 {
        let signal = |signal| {
            shell.map(|pid| sys::kill(pid, sys::SIGINT));
            processes::signal_since(start, shell, signal)
        };
        signal(sys::SIGINT);
        let mut exit_code = self.wait(index, GRACE, false);

        let give_up = Instant::now() + GRACE;
        while exit_code.is_none() && Instant::now() < give_up {
            signal(sys::SIGKILL);
            exit_code = self.wait(index, RECHECK, false);
        }
        if exit_code.is_none() {
            sys::kill(self.jobs[index].pid, sys::SIGKILL);
            exit_code = self.wait(index, GRACE, false);
        }

        let give_up = Instant::now() + GRACE;
        while processes::signal_since(start, shell, sys::SIGKILL) > 0 {
            // They fork faster than they can be picked out.
            if Instant::now() >= give_up {
                processes::signal_all(sys::SIGKILL);
                self.linger(RECHECK);
                break;
            }
            self.linger(Duration::from_millis(1));
        }
        exit_code.unwrap_or(128 + sys::SIGKILL)
    }

    /// Ends the shell alone, and leaves what it started in the background.
    pub fn end_shell(&mut self) {
        let shell = self.shell_pid.take();
        let is_shell = |job: &Job| Some(job.pid) == shell && job.exit_code.is_none();
        if let Some(index) = self.jobs.iter().position(is_shell) {
            sys::kill(self.jobs[index].pid, sys::SIGKILL);
            self.wait(index, GRACE, false);
        }
    }

    pub fn end_all(&mut self) {
        processes::end_all();
        self.jobs.clear();
        (self.shell_pid, self.shell_cwd) = (None, None);
        self.watchdog.take_report(None);
    }
}
