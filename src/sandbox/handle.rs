//! A running sandbox, as agents and tasks use it.

use super::channel::{Channel, TIMEOUT};
use super::provider::{ExitInfo, Instance, Started};
use super::startup::Startup;
use super::tunnel::Connection;
use crate::base::outcome::{ErrorKind, Failure};
use crate::guest::protocol::{
    Cause, Exec, ExecLimits, GuestInfo, Output, Reply, Request, TamperReport,
};
use crate::guest::wire;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    /// The request failed, and the sandbox is well.
    #[error("{message}")]
    Refused { cause: Cause, message: String },
    #[error("the sandbox was lost: {0}")]
    Lost(String),
    /// A file on the runner's side failed.
    #[error(transparent)]
    Storage(#[from] std::io::Error),
}

impl SandboxError {
    pub(super) fn out_of_turn() -> Self {
        Self::Lost("it sent a reply that does not fit the request".into())
    }
}

impl From<SandboxError> for Failure {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::Refused { .. } => Failure::of(ErrorKind::Sandbox, error),
            SandboxError::Lost(_) => Failure::SandboxLost(error.to_string()),
            SandboxError::Storage(error) => error.into(),
        }
    }
}

type Result<T> = std::result::Result<T, SandboxError>;

/// For a request whose refusal is no failure.
pub fn unless_refused<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(SandboxError::Refused { .. }) => Ok(None),
        result => result.map(Some),
    }
}

pub enum Found {
    File(Vec<u8>),
    /// Two levels of entries, without hidden ones.
    Folder(Vec<PathBuf>),
}

pub struct Sandbox {
    channel: Channel,
    instance: Box<dyn Instance>,
    last_seen: Mutex<Instant>,
    workspace: PathBuf,
    temp_dir: PathBuf,
    resettable: bool,
    facts: GuestInfo,
    startup: Startup,
}

impl Sandbox {
    pub(super) async fn connect(started: Started) -> anyhow::Result<Self> {
        let Started { setup, .. } = started;
        let mut sandbox = Self {
            channel: Channel::open(started.from_guest, started.to_guest),
            startup: started.instance.startup(),
            instance: started.instance,
            last_seen: Mutex::new(Instant::now()),
            workspace: setup.workspace.clone(),
            temp_dir: started.temp_dir,
            resettable: !setup.places.is_empty(),
            facts: GuestInfo::default(),
        };
        let cause = match sandbox.call(Request::Init { setup }).await {
            Ok(Reply::Ready { facts }) => return Ok(Self { facts, ..sandbox }),
            Ok(_) => SandboxError::out_of_turn().to_string(),
            Err(lost @ SandboxError::Lost(_)) => match sandbox.exit_info().await.stderr {
                words if words.is_empty() => lost.to_string(),
                words => words,
            },
            Err(refused) => refused.to_string(),
        };
        sandbox.stop().await;
        anyhow::bail!(cause)
    }

    pub(super) async fn call(&self, request: Request) -> Result<Reply> {
        self.call_until(request, CancellationToken::new()).await
    }

    async fn call_until(&self, request: Request, interrupt: CancellationToken) -> Result<Reply> {
        let running_time = match &request {
            Request::Exec { exec } | Request::Launch { exec } => exec.bounds.timeout,
            Request::Shell { bounds, .. } => bounds.timeout,
            _ => Duration::ZERO,
        };
        let frame = wire::encode(&request);
        drop(request);
        if frame.len() > wire::MAX_FRAME {
            let message = format!("larger than {} MB", wire::MAX_FRAME >> 20);
            return Err(SandboxError::Refused { cause: Cause::TooLarge, message });
        }
        let reply = self.channel.call(frame, TIMEOUT + running_time, interrupt).await;
        let reply = reply.map_err(SandboxError::Lost)?;
        *self.last_seen.lock().unwrap() = Instant::now();
        match reply {
            Reply::Refused { cause, message } => Err(SandboxError::Refused { cause, message }),
            reply => Ok(reply),
        }
    }

    pub(super) async fn order(&self, request: Request) -> Result<()> {
        match self.call(request).await? {
            Reply::Done => Ok(()),
            _ => Err(SandboxError::out_of_turn()),
        }
    }

    pub(super) async fn run(&self, request: Request) -> Result<Output> {
        self.run_until(request, CancellationToken::new()).await
    }

    async fn run_until(&self, request: Request, stop: CancellationToken) -> Result<Output> {
        match self.call_until(request, stop).await? {
            Reply::Ran { output } => Ok(output),
            _ => Err(SandboxError::out_of_turn()),
        }
    }

    /// Where commands start. On `local` it is not the path that the task asked for.
    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    /// A path in the sandbox's temporary folder that no one could have guessed.
    pub fn random_temp_path(&self) -> PathBuf {
        self.temp_dir.join(uuid::Uuid::new_v4().simple().to_string())
    }

    pub fn home(&self) -> &Path {
        &self.facts.home
    }

    pub fn startup(&self) -> &Startup {
        &self.startup
    }

    pub(super) fn attach_argv(&self) -> Option<Vec<String>> {
        self.instance.attach_argv()
    }

    pub fn has_shell(&self) -> bool {
        self.facts.has_shell
    }

    /// Runs a program, and returns when it exits, whatever it leaves in the background.
    pub async fn exec(&self, exec: Exec) -> Result<Output> {
        self.run(Request::Exec { exec }).await
    }

    /// As `exec`, but `stop` ends the program as its timeout would.
    pub async fn exec_until(&self, exec: Exec, stop: &CancellationToken) -> Result<Output> {
        self.run_until(Request::Exec { exec }, stop.clone()).await
    }

    /// Listens on the sandbox's loopback. Returns the port, and the connections that are made to it.
    pub async fn open_tunnel(&self) -> Result<(u32, mpsc::UnboundedReceiver<Connection>)> {
        let connections = self.channel.connections();
        match self.call(Request::OpenTunnel).await? {
            Reply::Listening { port } => Ok((port, connections)),
            _ => Err(SandboxError::out_of_turn()),
        }
    }

    /// Asks whether a process is computing now. If one is and no command is running, all are
    /// suspended until the next request.
    pub fn sample_activity(&self) {
        self.channel.sample_activity();
    }

    /// How many samples have found the sandbox busy since the last call.
    pub fn take_busy_samples(&self) -> u32 {
        self.channel.take_busy_samples()
    }

    pub async fn close_tunnel(&self) -> Result<()> {
        self.order(Request::CloseTunnel).await
    }

    /// Runs a command in the shell that lasts for the episode. `env` applies when it starts.
    pub async fn shell(
        &self,
        command: &str,
        env: &[(String, String)],
        bounds: ExecLimits,
    ) -> Result<Output> {
        let (command, env) = (command.into(), env.into());
        self.run(Request::Shell { command, env, bounds }).await
    }

    /// Reads as the sandbox's user, as `write` and `remove` act.
    pub async fn read(&self, path: &Path, limit: u64) -> Result<Found> {
        match self.call(Request::Read { path: path.into(), limit }).await? {
            Reply::File { data } if data.len() as u64 <= limit => Ok(Found::File(data)),
            Reply::Dir { entries } => Ok(Found::Folder(entries)),
            _ => Err(SandboxError::out_of_turn()),
        }
    }

    pub async fn write(&self, path: &Path, data: Vec<u8>, must_be_new: bool) -> Result<()> {
        self.order(Request::Write { path: path.into(), data, must_be_new }).await
    }

    pub async fn remove(&self, path: &Path) -> Result<()> {
        self.order(Request::Remove { path: path.into() }).await
    }

    /// Kills all that was started in the sandbox.
    pub async fn end_processes(&self) -> Result<()> {
        self.order(Request::EndProcesses).await
    }

    /// Ends the shell, and holds its background processes still until `watch_files`.
    pub async fn freeze(&self) -> Result<()> {
        self.order(Request::Freeze).await
    }

    /// Lets the stopped processes go on, and watches whether they use the files below `root` or
    /// write one of the `reward_files`. Before the grader starts, and again at `tamper_report`,
    /// each of those holds the given content for a moment. If no process is left, nothing is
    /// watched unless `always` is set.
    pub async fn watch_files(
        &self,
        root: &Path,
        reward_files: Vec<(PathBuf, Vec<u8>)>,
        always: bool,
    ) -> Result<()> {
        self.order(Request::Guard { root: root.into(), decoys: reward_files, always }).await
    }

    /// Ends the watch, and returns what it saw.
    pub async fn tamper_report(&self) -> Result<TamperReport> {
        match self.call(Request::CheckGuard).await? {
            Reply::Tampered { report } => Ok(report),
            _ => Err(SandboxError::out_of_turn()),
        }
    }

    /// Tries to make the sandbox as good as new, and tells whether it is.
    pub(super) async fn reset(&self) -> bool {
        let note = |error: &SandboxError| tracing::debug!("a sandbox can't be reused: {error}");
        self.resettable && self.order(Request::Reset).await.inspect_err(note).is_ok()
    }

    pub(super) fn is_alive(&self) -> bool {
        self.channel.is_open()
    }

    /// What the provider knows of why the sandbox was lost.
    pub async fn exit_info(&self) -> ExitInfo {
        let last_seen = *self.last_seen.lock().unwrap();
        self.instance.exit_info(last_seen).await
    }

    pub(super) async fn stop(&mut self) {
        self.channel.close();
        self.instance.stop().await;
    }
}
