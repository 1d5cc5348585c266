//! A running sandbox, as agents and tasks use it.

use super::channel::Channel;
use super::connection::Connection;
use super::dialer::Dialer;
use super::error::{Result, SandboxError};
use super::fork::{Baseline, History};
use super::group::{Service, Sidecar};
use super::network::{self, Network, NetworkLog, Relay};
use super::process::Process;
use super::provider::{ExitInfo, Instance, Started};
use super::snapshot::Snapshot;
use super::startup::{HealthCheck, Startup};
use super::{attach, entrypoint, transfer};
use crate::base::outcome::Failure;
use crate::files::{Destination, Selection, Sink, UploadSource};
use crate::guest::protocol::{
    ArchiveChunk, Exec, ExecLimits, GuestInfo, NO_REQUEST, Output, ProcessSpec, Reply, Request,
    TamperReport, TerminalSpec,
};
use std::path::{Path, PathBuf};
use std::sync::{Arc, MutexGuard};
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

/// The result of [`Sandbox::read`].
pub enum Found {
    /// A regular file's content.
    File(Vec<u8>),
    /// Two levels of a directory's entries, without hidden ones.
    Folder(Vec<PathBuf>),
}

/// Two listings of files and links. A modified path is in both.
pub struct Changes {
    /// Paths in the baseline that are now different or gone.
    pub replaced: Vec<u8>,
    /// Paths that are now different or new.
    pub written: Vec<u8>,
}

/// A running sandbox.
///
/// Its methods may be called concurrently. Dropping a method's future cancels only that request.
pub struct Sandbox {
    pub(super) channel: Channel,
    pub(super) instance: Box<dyn Instance>,
    /// Held while the shell runs a command.
    shell_lock: Mutex<()>,
    workspace: PathBuf,
    temp_dir: PathBuf,
    /// Whether commands can write only to directories that the guest knows.
    pub(super) is_read_only: bool,
    history: std::sync::Mutex<History>,
    /// Present if the sandbox has a network that the runner provides.
    pub(super) relay: Option<Relay>,
    pub(super) info: GuestInfo,
    pub(super) startup: Startup,
    /// The other members of the group, if this is main.
    pub(super) sidecars: Vec<Sidecar>,
    pub(super) service: Arc<Service>,
    /// It reaches only its group, whatever the network of a phase.
    pub(super) is_offline: bool,
}

impl Sandbox {
    pub(super) async fn connect(started: Started) -> anyhow::Result<Self> {
        let Started { setup, .. } = started;
        let channel = Channel::open(started.from_guest, started.to_guest);
        let relay = started.network.map(|rules| Relay::start(rules, channel.network_traffic()));
        let relays_network = relay.is_some();
        let mut sandbox = Self {
            channel,
            relay,
            startup: started.instance.startup(),
            instance: started.instance,
            shell_lock: Mutex::new(()),
            workspace: setup.workspace.clone(),
            temp_dir: started.temp_dir,
            is_read_only: !setup.places.is_empty(),
            history: Default::default(),
            info: GuestInfo::default(),
            sidecars: Vec::new(),
            service: Arc::default(),
            is_offline: false,
        };
        let reason = match sandbox.call(Request::Init { setup, relays_network }).await {
            Ok(Reply::Ready { info }) => {
                if let Some(failure) = &info.redirect_failure {
                    network::warn_of_proxy_fallback(failure);
                }
                sandbox.info = info;
                return Ok(sandbox);
            }
            Ok(_) => SandboxError::unexpected_reply().to_string(),
            Err(lost @ SandboxError::Lost(_)) => {
                let stderr = sandbox.exit_info().await.stderr;
                if stderr.is_empty() { lost.to_string() } else { stderr }
            }
            Err(refused) => refused.to_string(),
        };
        sandbox.stop().await;
        anyhow::bail!(reason)
    }

    pub(super) async fn call(&self, request: Request) -> Result<Reply> {
        let mut call = self.channel.begin_call();
        let reply = call.send(request).await?;
        call.finish();
        Ok(reply)
    }

    /// Sends a request whose reply has no content.
    pub(super) async fn call_unit(&self, request: Request) -> Result<()> {
        match self.call(request).await? {
            Reply::Done => Ok(()),
            _ => Err(SandboxError::unexpected_reply()),
        }
    }

    pub(super) async fn run_command(&self, request: Request) -> Result<Output> {
        into_output(self.call(request).await?)
    }

    pub(super) fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    /// The directory in which commands start. On `local` it differs from the task's path.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// An unguessable path in the sandbox's temporary directory.
    pub fn random_temp_path(&self) -> PathBuf {
        self.temp_dir.join(uuid::Uuid::new_v4().simple().to_string())
    }

    /// The home directory of the sandbox's user.
    pub fn home(&self) -> &Path {
        &self.info.home
    }

    /// The image's user, entrypoint and health check.
    pub fn startup(&self) -> &Startup {
        &self.startup
    }

    /// Whether the image has `bash` or `sh`.
    pub fn has_shell(&self) -> bool {
        self.info.has_shell
    }

    /// Runs a program and returns when it exits, even if it leaves background processes.
    pub async fn exec(&self, exec: Exec) -> Result<Output> {
        self.run_command(Request::Exec { exec }).await
    }

    /// Like [`exec`](Self::exec), but `stop` ends the program as its timeout would.
    pub async fn exec_until(&self, exec: Exec, stop: &CancellationToken) -> Result<Output> {
        let mut call = self.channel.begin_call();
        let reply = call.send_until(Request::Exec { exec }, stop.cancelled()).await?;
        call.finish();
        into_output(reply)
    }

    /// Runs a command in the episode's persistent shell. `env` applies only when the shell starts.
    /// Concurrent calls run one after another.
    pub async fn shell(
        &self,
        command: &str,
        env: &[(String, String)],
        limits: ExecLimits,
    ) -> Result<Output> {
        let _lock = self.shell_lock.lock().await;
        self.run_command(Request::Shell { command: command.into(), env: env.into(), limits }).await
    }

    /// Starts a process with streamed input and output. The sandbox's limits apply to it, and
    /// activity sampling and [`freeze`](Self::freeze) treat it as a background process.
    pub async fn spawn(&self, spec: ProcessSpec) -> Result<Process> {
        Process::spawn(&self.channel, Request::Spawn { spec }).await
    }

    /// Whether the sandbox has what [`open_terminal`](Self::open_terminal) needs.
    pub(crate) fn has_terminals(&self) -> bool {
        self.info.has_shell && self.info.has_pty_device
    }

    /// Starts an interactive shell on a new terminal, whose output is the process's `stdout`.
    /// Dropping the handle leaves the terminal's processes running.
    pub(crate) async fn open_terminal(&self, spec: TerminalSpec) -> Result<Process> {
        Process::spawn(&self.channel, Request::OpenTerminal { spec }).await
    }

    /// Kills every process that was started in the sandbox.
    pub async fn kill_processes(&self) -> Result<()> {
        self.call_unit(Request::KillProcesses).await
    }

    /// Takes the processes that are running now for services, until the sandbox is reset.
    pub(crate) async fn mark_services(&self) -> Result<()> {
        let Reply::Services { exist } = self.call(Request::MarkServices).await? else {
            return Err(SandboxError::unexpected_reply());
        };
        if exist {
            self.history().services = Some("its `setup` leaves processes running");
        }
        Ok(())
    }

    /// Makes another user the sandbox's own. Running processes keep theirs, but the shell ends.
    pub(crate) async fn switch_user(&self, user: &str) -> Result<()> {
        self.call_unit(Request::SwitchUser { user: user.into() }).await
    }

    /// Kills every process except the services and their descendants.
    pub(crate) async fn kill_all_but_services(&self) -> Result<()> {
        self.call_unit(Request::KillAllButServices).await
    }

    /// Starts the image's entrypoint, and waits until it has finished its setup.
    pub(crate) async fn start_entrypoint(&self) -> Result<(), Failure> {
        entrypoint::start(self, &self.startup).await
    }

    /// Waits until a health check passes. The check gets as long as its settings allow, but runs
    /// more often than they say, so that the episode starts sooner.
    pub(crate) async fn wait_until_healthy(
        &self,
        check: &HealthCheck,
        dir: &Path,
    ) -> Result<(), Failure> {
        entrypoint::wait_until_healthy(self, check, dir).await
    }

    /// Reads a file or lists a directory, as the sandbox's user. Refused if the file is larger than
    /// `limit` bytes.
    pub async fn read(&self, path: &Path, limit: u64) -> Result<Found> {
        match self.call(Request::Read { path: path.into(), limit }).await? {
            Reply::File { data } if data.len() as u64 <= limit => Ok(Found::File(data)),
            Reply::Dir { entries } => Ok(Found::Folder(entries)),
            _ => Err(SandboxError::unexpected_reply()),
        }
    }

    /// Writes a file as the sandbox's user.
    pub async fn write(&self, path: &Path, data: Vec<u8>, must_be_new: bool) -> Result<()> {
        self.call_unit(Request::Write { path: path.into(), data, must_be_new }).await
    }

    /// Removes a file as the sandbox's user.
    pub async fn remove(&self, path: &Path) -> Result<()> {
        self.call_unit(Request::Remove { path: path.into() }).await
    }

    /// Creates a directory for the sandbox's user, replacing any other kind of file at that path.
    pub async fn ensure_dir(&self, path: &Path) -> Result<()> {
        self.call_unit(Request::EnsureDir { path: path.into() }).await
    }

    /// Makes each absolute path a real directory that all users can write to.
    pub(crate) async fn create_world_writable_dirs(&self, paths: &[&str]) -> Result<()> {
        let dir = |path: &&str| ArchiveChunk::Dir {
            path: path.trim_start_matches('/').into(),
            mode: 0o777,
        };
        let chunks = paths.iter().map(dir).collect();
        let destination = Destination::dir("/").protected();
        self.call_unit(Request::Upload { destination, chunks }).await
    }

    /// Copies files into the sandbox. A link that is in the way is replaced, not followed.
    pub async fn upload<'a>(
        &self,
        source: impl Into<UploadSource<'a>>,
        destination: Destination,
    ) -> Result<()> {
        transfer::upload(self.channel.begin_call(), source.into(), destination).await
    }

    /// Copies files out of the sandbox, whoever owns them. Refused if they exceed the selection's
    /// limit.
    pub async fn download<S: Sink>(&self, selection: Selection, sink: S) -> Result<S::Output> {
        transfer::download(self.channel.begin_call(), selection, sink).await
    }

    /// Records the state of the workspace, except for `.git`, as the baseline for
    /// [`changes`](Self::changes).
    pub(crate) async fn record_baseline(&self) -> Result<()> {
        self.history().baseline = Baseline::InGuest;
        self.call_unit(Request::RecordBaseline { root: self.workspace().into(), is_passive: false })
            .await
    }

    /// Lists the differences from the baseline. Refused if the workspace is gone or too large.
    pub(crate) async fn changes(&self) -> Result<Changes> {
        self.load_baseline().await?;
        match self.call(Request::Changes).await? {
            Reply::Changed { replaced, written } => Ok(Changes { replaced, written }),
            _ => Err(SandboxError::unexpected_reply()),
        }
    }

    /// Listens on the sandbox's loopback interface. Returns the port, and the connections to it.
    pub async fn open_tunnel(&self) -> Result<(u32, mpsc::UnboundedReceiver<Connection>)> {
        let connections = self.channel.connections();
        match self.call(Request::OpenTunnel).await? {
            Reply::Listening { port } => Ok((port, connections)),
            _ => Err(SandboxError::unexpected_reply()),
        }
    }

    /// Closes the tunnel's port and its connections.
    pub async fn close_tunnel(&self) -> Result<()> {
        self.call_unit(Request::CloseTunnel).await
    }

    /// Returns a handle that opens TCP connections from inside the sandbox.
    pub fn dialer(&self) -> Dialer {
        Dialer(self.channel.clone())
    }

    /// Fails if the sandbox has been lost. It tells that from the end of a process or a connection.
    pub fn ensure_alive(&self) -> Result<()> {
        if self.is_alive() { Ok(()) } else { Err(self.channel.lost()) }
    }

    /// Replaces a network that the runner provides, as it does for every allow-list, also in the
    /// sidecars. A connection ends unless the new network allows all that its own did.
    pub(crate) fn set_network(&self, network: Network) {
        let online = self.members().filter(|member| !member.is_offline);
        for relay in online.filter_map(|member| member.relay.as_ref()) {
            relay.set_network(network.clone());
        }
    }

    /// The hosts that the sandbox and its sidecars have tried to reach since the last call.
    pub(crate) fn take_network_log(&self) -> NetworkLog {
        let mut log = std::mem::take(&mut self.history().network_log);
        for relay in self.members().filter_map(|member| member.relay.as_ref()) {
            log.merge(relay.take_log());
        }
        log
    }

    /// Checks whether any process is busy now. If one is and no command is running, all processes
    /// are suspended until the next request. Writing to a [`Process`] or waiting for it counts as a
    /// request, and reading from it does not.
    pub fn sample_activity(&self) {
        self.channel.notify(NO_REQUEST, Request::Sample);
    }

    /// How many samples have found the sandbox busy since the last call.
    pub fn take_busy_samples(&self) -> u32 {
        self.channel.take_busy_samples()
    }

    /// Kills the shell and those of idle terminals, and suspends all other processes until
    /// [`watch_files`](Self::watch_files).
    pub(crate) async fn freeze(&self) -> Result<()> {
        self.call_unit(Request::Freeze).await
    }

    /// Resumes the suspended processes, and watches whether they access the files below `root` or
    /// write one of the `reward_files`. Before the grader starts, and again in `tamper_report`,
    /// each reward file briefly holds the given content. If no process is left, nothing is watched
    /// unless `always` is set.
    pub(crate) async fn watch_files(
        &self,
        root: &Path,
        reward_files: Vec<(PathBuf, Vec<u8>)>,
        always: bool,
    ) -> Result<()> {
        let request = Request::WatchFiles { root: root.into(), canary_files: reward_files, always };
        self.call_unit(request).await
    }

    /// Ends the file watch, and returns what it detected.
    pub(crate) async fn tamper_report(&self) -> Result<TamperReport> {
        match self.call(Request::FinishWatch).await? {
            Reply::Tampered { report } => Ok(report),
            _ => Err(SandboxError::unexpected_reply()),
        }
    }

    /// A command line for the runner's machine that opens a shell with the agent's environment.
    /// Returns `None` if the provider can't attach, or the image has no shell.
    ///
    /// The environment may hold secrets, so it is passed in a file inside the sandbox.
    pub(crate) async fn attach_command(&self) -> Result<Option<String>> {
        attach::command(self, self.instance.attach_argv()).await
    }

    /// Tries to restore the sandbox's initial state, and returns whether that succeeded.
    pub(super) async fn reset(&self) -> bool {
        // The kernel's table of connections can't be cleared, and the next episode could read it.
        if !self.is_read_only || self.relay.is_some() {
            return false;
        }
        *self.history() = History::default();
        let result = self.call_unit(Request::Reset).await;
        if let Err(error) = &result {
            tracing::debug!("a sandbox can't be reused: {error}");
        }
        result.is_ok()
    }

    /// Kills every process, and saves the file system. The sandbox can then only be stopped.
    pub(super) async fn save_snapshot(&mut self, key: &str) -> anyhow::Result<Snapshot> {
        self.kill_processes().await?;
        self.instance.save_snapshot(key).await
    }

    pub(super) fn is_alive(&self) -> bool {
        self.channel.is_open()
    }

    /// What the provider knows about why the sandbox was lost.
    pub(crate) async fn exit_info(&self) -> ExitInfo {
        self.instance.exit_info(self.channel.last_reply()).await
    }

    pub(super) async fn stop(&mut self) {
        for member in self.members() {
            member.channel.close();
        }
        let of_sidecars = self.sidecars.iter_mut().map(|sidecar| sidecar.sandbox.instance.stop());
        futures_util::future::join_all(of_sidecars.chain([self.instance.stop()])).await;
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.channel.close();
    }
}

fn into_output(reply: Reply) -> Result<Output> {
    match reply {
        Reply::Finished { output } => Ok(output),
        _ => Err(SandboxError::unexpected_reply()),
    }
}
