//! Dispatches the runner's requests.

use super::archive::{Packer, Unpacker};
use super::canary_files::CanaryFiles;
use super::changes::Baseline;
use super::dir_copy::DirCopy;
use super::file_watch::FileWatch;
use super::inotify::Inotify;
use super::jobs::Spawner;
use super::limits::Watchdog;
use super::processes::Services;
use super::protocol::{
    ArchiveChunk, Cause, Destination, GuestInfo, Reply, Request, RequestId, Setup, TamperReport,
};
use super::redirect::{self, Redirect};
use super::supervisor::Supervisor;
use super::suspension::Suspension;
use super::transport::Transport;
use super::tunnel::Tunnel;
use super::user::{self, User};
use super::writable_dirs::WritableDirs;
use super::{files, processes, root_state, seccomp, shell_state, sys};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

/// How long the agent's processes are observed while no grader is running.
const OBSERVE_WINDOW: Duration = Duration::from_millis(300);

pub fn serve() -> io::Result<()> {
    sys::start_clean()?;
    let mut transport = Transport::open()?;
    transport.handshake()?;
    let (id, Request::Init { setup, relays_network }) = transport.receive()? else {
        return Err(io::Error::other("the first request was not Init"));
    };
    let mut server = match Server::new(setup, relays_network, Transport::open()?) {
        Ok(server) => server,
        Err(error) => {
            transport.send(id, refusal(&error));
            return Ok(());
        }
    };
    transport.send(id, Reply::Ready { info: server.info() });
    loop {
        let (id, request) = server.supervisor.next_request()?;
        match server.handle(id, request) {
            Ok(Some(reply)) => transport.send(id, reply),
            Ok(None) => {}
            Err(error) => transport.send(id, refusal(&error)),
        }
    }
}

fn refusal(error: &io::Error) -> Reply {
    let cause = match error.kind() {
        _ if files::is_missing(error) => Cause::Missing,
        ErrorKind::AlreadyExists => Cause::Exists,
        ErrorKind::FileTooLarge => Cause::TooLarge,
        _ => Cause::Other,
    };
    let message = error.to_string();
    Reply::Refused { cause, message }
}

struct Server {
    supervisor: Supervisor,
    writable_dirs: WritableDirs,
    /// Downloads that have batches left.
    downloads: HashMap<RequestId, Packer>,
    /// Uploads whose last batch ended inside a file.
    uploads: HashMap<RequestId, Unpacker>,
    /// Copies for a fork that have batches left.
    copies: HashMap<RequestId, DirCopy>,
    baseline: Option<Baseline>,
    /// Whether a file watch may take leases.
    uses_leases: bool,
    canary_files: CanaryFiles,
    redirect_failure: Option<String>,
    /// They name a port of this guest, so a fork's shell must not keep its parent's.
    proxy_variables: Vec<(String, String)>,
    services: Services,
}

impl Server {
    fn new(mut setup: Setup, relays_network: bool, transport: Transport) -> io::Result<Self> {
        if setup.needs_filter {
            seccomp::install_with_capability()?;
        }
        let redirect = relays_network.then(Redirect::install).transpose()?;
        let redirect_failure = redirect.as_ref().and_then(|it| it.failure.clone());
        let proxy_variables = redirect.as_ref().map(Redirect::proxy_variables).transpose()?;
        let proxy_variables = proxy_variables.unwrap_or_default();
        setup.env.extend(proxy_variables.clone());
        let tunnel = Tunnel::new(redirect);
        let oom_score = "/proc/self/oom_score_adj";
        let oom_score =
            File::options().write(true).open(oom_score).ok().zip(fs::read(oom_score).ok());
        if let Some(inherited) = &setup.inherited {
            user::inherit_accounts(inherited.accounts.clone());
        }
        let user = User::find_and_join_groups(&setup.user)?;
        sys::harden()?;
        let writable_dirs = WritableDirs::prepare(setup.places, &user)?;
        match &setup.inherited {
            Some(inherited) => root_state::restore_files(inherited)?,
            None => create_initial_files(&setup.workspace, &user, relays_network)?,
        }

        let lowers_priority = processes::is_init() && setup.polled.processes.is_some();
        let spawner = Spawner { user, env: setup.env, oom_score, lowers_priority };
        let mut memory_dirs = if processes::is_init() { writable_dirs.paths() } else { Vec::new() };
        if processes::is_init() && memory_dirs.is_empty() {
            memory_dirs.push("/dev/shm".into());
        }
        let watchdog = Watchdog::new(setup.polled, memory_dirs);
        let mut supervisor =
            Supervisor::new(spawner, setup.workspace, watchdog, transport, tunnel)?;
        if let Some(inherited) = setup.inherited {
            supervisor.inherit(inherited);
        }
        Ok(Self {
            supervisor,
            writable_dirs,
            downloads: HashMap::new(),
            uploads: HashMap::new(),
            copies: HashMap::new(),
            baseline: None,
            uses_leases: true,
            canary_files: CanaryFiles::default(),
            redirect_failure,
            proxy_variables,
            services: Services::default(),
        })
    }

    fn info(&self) -> GuestInfo {
        let spawner = &self.supervisor.spawner;
        GuestInfo {
            home: spawner.variable("HOME").map_or(spawner.user.home.clone(), Into::into),
            has_shell: self.supervisor.shell_program.is_some(),
            has_pty_device: Path::new(sys::PTY_DEVICE).exists(),
            redirect_failure: self.redirect_failure.clone(),
        }
    }

    /// Returns `None` for a notification, and for a command, whose reply the supervisor sends.
    fn handle(&mut self, id: RequestId, request: Request) -> io::Result<Option<Reply>> {
        if may_open_files(&request)
            && let Some(watch) = &mut self.supervisor.file_watch
        {
            watch.release_leases();
        }
        match request {
            Request::Exec { exec } => self.supervisor.exec(id, exec)?,
            Request::Shell { command, env, limits } => {
                self.supervisor.shell(id, &command, &env, limits)?;
            }
            Request::Process { control } => self.supervisor.control(id, control),
            Request::Connect { address } => self.supervisor.connect(id, address)?,
            Request::Cancel => {
                self.downloads.remove(&id);
                self.uploads.remove(&id);
                self.copies.remove(&id);
                self.supervisor.cancel(id);
            }
            // The supervisor resumes the processes before any request.
            Request::Resume => {}
            request => return self.reply_to(id, request).map(Some),
        }
        Ok(None)
    }

    fn reply_to(&mut self, id: RequestId, request: Request) -> io::Result<Reply> {
        let user = &self.supervisor.spawner.user;
        match request {
            Request::Launch { exec } => {
                return Ok(Reply::Finished { output: self.supervisor.launch(exec)? });
            }
            Request::Spawn { spec } => self.supervisor.spawn(id, &spec)?,
            Request::OpenTerminal { spec } => self.supervisor.open_terminal(id, &spec)?,
            Request::Read { path, limit } => return user.as_user(|| files::read(&path, limit)),
            Request::Write { path, data, must_be_new } => {
                user.as_user(|| files::write(&path, &data, must_be_new))?;
            }
            Request::Remove { path } => user.as_user(|| fs::remove_file(path))?,
            Request::EnsureDir { path } => ensure_dir(&path, user)?,
            Request::Download { selection } => return self.next_batch(id, Packer::new(selection)?),
            Request::NextBatch => {
                let packer = self.downloads.remove(&id).ok_or(ErrorKind::InvalidInput)?;
                return self.next_batch(id, packer);
            }
            Request::Upload { destination, chunks } => self.upload(id, &destination, &chunks)?,
            Request::RecordBaseline { root, is_passive } => {
                self.baseline = Some(Baseline::new(root, is_passive)?);
            }
            Request::Changes => {
                return self.baseline.as_ref().ok_or(ErrorKind::InvalidInput)?.changes();
            }
            Request::Tree { request } => return super::tree::handle(request),
            Request::KillProcesses => self.supervisor.end_all(),
            Request::MarkServices => {
                self.services = Services::running_now();
                return Ok(Reply::Services { exist: !self.services.is_empty() });
            }
            Request::KillAllButServices if self.services.is_empty() => self.supervisor.end_all(),
            Request::KillAllButServices => {
                self.supervisor.end_shell();
                self.services.kill_others();
            }
            Request::Reset => self.reset()?,
            Request::SwitchUser { user } => {
                self.supervisor.spawner.user = User::find_and_join_groups(&user)?;
                self.supervisor.end_shell();
            }
            Request::Freeze => self.supervisor.freeze(),
            Request::WatchFiles { root, canary_files, always } => {
                self.canary_files = CanaryFiles { files: canary_files, evidence: None };
                self.watch_files(&root, always)?;
            }
            Request::FinishWatch => return Ok(Reply::Tampered { report: self.finish_watch() }),
            Request::OpenTunnel => {
                return Ok(Reply::Listening { port: self.supervisor.open_tunnel()?.into() });
            }
            Request::CloseTunnel => self.supervisor.close_tunnel(),
            Request::Save => return self.supervisor.save(),
            Request::RestoreShell { mut shell } => {
                shell_state::override_variables(&mut shell, &self.proxy_variables);
                self.supervisor.next_shell = shell;
            }
            Request::SaveBaseline { shares_files } => {
                let baseline = self.baseline.as_ref().ok_or(ErrorKind::InvalidInput)?;
                return Ok(Reply::Baseline { saved: baseline.save(shares_files)? });
            }
            Request::RestoreBaseline { saved } => self.baseline = Some(Baseline::restore(saved)?),
            Request::CopyDirs { more_dirs, limit } => {
                let dirs = [self.writable_dirs.outside_root(), more_dirs].concat();
                return self.next_edits(id, DirCopy::new(&dirs, limit)?);
            }
            Request::NextEdits => {
                let copy = self.copies.remove(&id).ok_or(ErrorKind::InvalidInput)?;
                return self.next_edits(id, copy);
            }
            Request::Init { .. }
            | Request::Exec { .. }
            | Request::Shell { .. }
            | Request::Process { .. }
            | Request::Cancel
            | Request::Connect { .. }
            | Request::Tunnel { .. }
            | Request::Sample
            | Request::Resume => return Err(ErrorKind::InvalidInput.into()),
        }
        Ok(Reply::Done)
    }

    fn next_batch(&mut self, id: RequestId, mut packer: Packer) -> io::Result<Reply> {
        let batch = packer.next_batch()?;
        if matches!(batch, Reply::Batch { last: false, .. }) {
            self.downloads.insert(id, packer);
        }
        Ok(batch)
    }

    fn next_edits(&mut self, id: RequestId, mut copy: DirCopy) -> io::Result<Reply> {
        let batch = copy.next_batch()?;
        if matches!(batch, Reply::Edits { last: false, .. }) {
            self.copies.insert(id, copy);
        }
        Ok(batch)
    }

    fn upload(
        &mut self,
        id: RequestId,
        destination: &Destination,
        chunks: &[ArchiveChunk],
    ) -> io::Result<()> {
        let mut unpacker = self.uploads.remove(&id).unwrap_or_default();
        let root = &destination.root;
        if destination.owned_by_guest {
            let guest = User::default();
            // A mount point can't be removed.
            if destination.clear && files::remove_tree(root).is_err() {
                files::make_empty(root)?;
            }
            ensure_dir(root, &guest)?;
            unpacker.write(root, chunks, &guest)?;
        } else {
            let user = &self.supervisor.spawner.user;
            if destination.clear {
                files::make_empty(root)?;
                user.chown(root)?;
            }
            unpacker.write(root, chunks, user)?;
        }
        if unpacker.is_inside_file() {
            self.uploads.insert(id, unpacker);
        }
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.supervisor.reset();
        self.downloads.clear();
        self.uploads.clear();
        self.copies.clear();
        self.uses_leases = true;
        self.services = Services::default();
        self.writable_dirs
            .reset(&self.supervisor.spawner.user, self.supervisor.tunnel_connections())?;
        // The shell shares this open file, so its locks and flags would outlive the shell.
        sys::reopen_null()
    }

    fn watch_files(&mut self, root: &Path, always: bool) -> io::Result<()> {
        self.supervisor.file_watch = None;
        let has_leftovers = !processes::descendants().is_empty();
        if !has_leftovers && !always {
            return Ok(());
        }
        let watch = FileWatch::new(root, self.uses_leases, self.services.clone())?;
        self.supervisor.file_watch = Some(watch);
        if !has_leftovers {
            return Ok(());
        }
        // While the services stay suspended and the grader has not started, only the agent's
        // processes can cause an event.
        let events = Inotify::watch_tree(root);
        let observed = self.observe(Services::resume_others);
        let events = events.map(|mut events| events.read());
        processes::signal_all(sys::SIGCONT);
        observed?;
        if !events?.is_empty() {
            let evidence = "a process that the agent left running touched the grader's files";
            self.canary_files.evidence.get_or_insert(evidence.into());
        }
        let reward_files = self.canary_files.files.iter().map(|(path, _)| path.clone());
        match &mut self.supervisor.file_watch {
            Some(watch) => watch.add_reward_files(reward_files),
            None => Ok(()),
        }
    }

    /// Lets processes run for a while, with the canary files in place and no grader.
    fn observe(&mut self, resume: fn(&Services)) -> io::Result<()> {
        let installed = self.canary_files.install();
        resume(&self.services);
        installed?;
        self.supervisor.run_for(OBSERVE_WINDOW);
        self.canary_files.check_and_remove();
        Ok(())
    }

    fn finish_watch(&mut self) -> TamperReport {
        let watch = self.supervisor.file_watch.take();
        let mut report = watch.map(FileWatch::finish).unwrap_or_default();
        // A process may have waited for the grader, or been started by the code under test.
        if !self.canary_files.files.is_empty() && !processes::descendants().is_empty() {
            let _ = self.observe(|_| Suspension::default().end());
        }
        report.evidence = std::mem::take(&mut self.canary_files).evidence.or(report.evidence);
        self.uses_leases &= !report.broke_an_open;
        report
    }
}

/// Whether the guest itself may open a watched file for this request, which its own lease on that
/// file would prevent.
fn may_open_files(request: &Request) -> bool {
    !matches!(
        request,
        Request::Exec { .. }
            | Request::Spawn { .. }
            | Request::Process { .. }
            | Request::Cancel
            | Request::Freeze
            | Request::Resume
    )
}

fn create_initial_files(workspace: &Path, user: &User, relays_network: bool) -> io::Result<()> {
    if relays_network {
        redirect::write_resolv_conf();
    }
    if processes::is_init() {
        write_hosts_file_if_empty();
    }
    ensure_dir(workspace, user)
}

fn ensure_dir(path: &Path, owner: &User) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    files::make_empty(path)?;
    owner.chown(path)
}

/// The runtime gives a container with no network an empty hosts file.
fn write_hosts_file_if_empty() {
    if fs::metadata("/etc/hosts").is_ok_and(|hosts| hosts.len() == 0) {
        let _ = fs::write("/etc/hosts", super::protocol::HOSTS);
    }
}
