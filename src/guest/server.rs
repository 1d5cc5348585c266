//! Answers each request.

use super::archive::{Packer, Unpacker};
use super::changes::{self, Survey};
use super::decoys::Decoys;
use super::file_watch::FileWatch;
use super::inotify::Inotify;
use super::jobs::Spawner;
use super::limits::Watchdog;
use super::link::Link;
use super::places::Places;
use super::protocol::{Cause, GuestInfo, Reply, Request, Setup, TamperReport};
use super::supervisor::Supervisor;
use super::tunnel::Tunnel;
use super::user::User;
use super::{files, processes, sys};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

/// How long the agent's processes run beside the grader's files while no grader does.
const OBSERVE_WINDOW: Duration = Duration::from_millis(300);

pub fn serve() -> io::Result<()> {
    sys::start_clean()?;
    let mut link = Link::open()?;
    let Request::Init { setup } = link.receive()? else {
        return Err(io::Error::other("the first request was not Init"));
    };
    let mut server = match Server::new(setup, Link::open()?) {
        Ok(server) => server,
        Err(error) => return link.send(&refusal(&error)),
    };
    link.send(&Reply::Ready { facts: server.facts() })?;
    loop {
        match server.supervisor.next_request()? {
            // Its arrival has done its work, or came too late to.
            Request::Interrupt => {}
            request => {
                link.send(&server.answer(request).unwrap_or_else(|error| refusal(&error)))?
            }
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
    places: Places,
    packer: Option<Packer>,
    survey: Option<Survey>,
    unpacker: Unpacker,
    /// Whether a file watch may take leases.
    uses_leases: bool,
    decoys: Decoys,
}

impl Server {
    fn new(setup: Setup, link: Link) -> io::Result<Self> {
        let oom_score = "/proc/self/oom_score_adj";
        let oom_score =
            File::options().write(true).open(oom_score).ok().zip(fs::read(oom_score).ok());
        let user = User::adopt(&setup.user)?;
        sys::shield()?;
        if processes::is_init() {
            name_localhost();
        }
        let places = Places::prepare(setup.places, &user)?;
        ensure_dir(&setup.workspace, &user)?;

        let lowers_priority = processes::is_init() && setup.polled.processes.is_some();
        let spawner = Spawner { user, env: setup.env, oom_score, lowers_priority };
        let mut memory_dirs = if processes::is_init() { places.paths() } else { Vec::new() };
        if processes::is_init() && memory_dirs.is_empty() {
            memory_dirs.push("/dev/shm".into());
        }
        let watchdog = Watchdog::new(setup.polled, memory_dirs);
        Ok(Self {
            supervisor: Supervisor::new(spawner, setup.workspace, watchdog, link)?,
            places,
            packer: None,
            survey: None,
            unpacker: Unpacker::default(),
            uses_leases: true,
            decoys: Decoys::default(),
        })
    }

    fn facts(&self) -> GuestInfo {
        let spawner = &self.supervisor.spawner;
        GuestInfo {
            home: spawner.variable("HOME").map_or(spawner.user.home.clone(), Into::into),
            has_shell: self.supervisor.shell_program.is_some(),
        }
    }

    fn answer(&mut self, request: Request) -> io::Result<Reply> {
        if let Some(watch) = &mut self.supervisor.file_watch
            && !matches!(request, Request::Exec { .. } | Request::Freeze)
        {
            watch.release_leases();
        }
        let user = &self.supervisor.spawner.user;
        match request {
            Request::Exec { exec } => {
                return self.supervisor.exec(exec).map(|output| Reply::Ran { output });
            }
            Request::Launch { exec } => {
                return self.supervisor.launch(exec).map(|output| Reply::Ran { output });
            }
            Request::Shell { command, env, bounds } => {
                let output = self.supervisor.shell(&command, &env, bounds)?;
                return Ok(Reply::Ran { output });
            }
            Request::Read { path, limit } => return user.acting(|| files::read(&path, limit)),
            Request::Write { path, data, must_be_new } => {
                user.acting(|| files::write(&path, &data, must_be_new))?;
            }
            Request::Remove { path } => user.acting(|| fs::remove_file(path))?,
            Request::PackEntry { root, name, limit } => {
                // Links are followed on the way to the entry, and no further.
                let root = root.canonicalize()?;
                let packer = Packer::new(root, limit, |path| path.starts_with(&name))?;
                return self.packer.insert(packer).next_batch();
            }
            Request::Pack { root, limit } => {
                return self.packer.insert(Packer::new(root, limit, |_| true)?).next_batch();
            }
            Request::PackOnly { root, limit, listing } => {
                let wanted = changes::with_parents(&listing);
                let packer = Packer::new(root, limit, |path| wanted.contains(path))?;
                return self.packer.insert(packer).next_batch();
            }
            Request::Survey { root } => self.survey = Some(Survey::new(root)?),
            Request::Changes => {
                return self.survey.as_ref().ok_or(ErrorKind::InvalidInput)?.changes();
            }
            Request::PackMore => {
                return self.packer.as_mut().ok_or(ErrorKind::InvalidInput)?.next_batch();
            }
            Request::Install { root, fresh, pieces } => {
                let guest = User::default();
                if fresh {
                    files::remove_tree(&root).or_else(|_| files::make_empty(&root))?;
                }
                ensure_dir(&root, &guest)?;
                self.unpacker.write(&root, &pieces, &guest)?;
            }
            Request::EnsureDir { path } => ensure_dir(&path, user)?,
            Request::Unpack { root, fresh, pieces } => {
                if fresh {
                    files::make_empty(&root)?;
                    user.give(&root)?;
                }
                self.unpacker.write(&root, &pieces, user)?;
            }
            Request::EndProcesses => self.supervisor.end_all(),
            Request::Reset => {
                self.supervisor.end_all();
                (self.packer, self.supervisor.tunnel) = (None, None);
                (self.supervisor.file_watch, self.uses_leases) = (None, true);
                self.unpacker = Unpacker::default();
                self.places.reset(&self.supervisor.spawner.user)?;
            }
            Request::Freeze => {
                self.supervisor.end_shell();
                processes::signal_all(sys::SIGSTOP);
            }
            Request::Guard { root, decoys, always } => {
                self.decoys = Decoys { files: decoys, evidence: None };
                self.guard(&root, always)?;
            }
            Request::CheckGuard => return Ok(Reply::Tampered { report: self.check_guard() }),
            Request::OpenTunnel => {
                let port = self.supervisor.tunnel.insert(Tunnel::open()?).port()?.into();
                return Ok(Reply::Listening { port });
            }
            Request::CloseTunnel => self.supervisor.tunnel = None,
            Request::Init { .. }
            | Request::Interrupt
            | Request::Tunnel { .. }
            | Request::Sample => {
                return Err(ErrorKind::InvalidInput.into());
            }
        }
        Ok(Reply::Done)
    }

    fn guard(&mut self, root: &Path, always: bool) -> io::Result<()> {
        self.supervisor.file_watch = None;
        let has_leftovers = !processes::descendants().is_empty();
        if !has_leftovers && !always {
            return Ok(());
        }
        self.supervisor.file_watch = Some(FileWatch::new(root, self.uses_leases)?);
        if !has_leftovers {
            return Ok(());
        }
        // Until the grader starts, any event is the agent's doing.
        let events = Inotify::watch_tree(root);
        self.bait()?;
        if !events?.read().is_empty() {
            let evidence = "a process that the agent left running touched the grader's files";
            self.decoys.evidence.get_or_insert(evidence.into());
        }
        let reward_files = self.decoys.files.iter().map(|(path, _)| path.clone());
        match &mut self.supervisor.file_watch {
            Some(watch) => watch.add_reward_files(reward_files),
            None => Ok(()),
        }
    }

    /// Lets the held processes go on, with the decoys in place and no grader running.
    fn bait(&mut self) -> io::Result<()> {
        let laid = self.decoys.lay();
        processes::signal_all(sys::SIGCONT);
        laid?;
        self.supervisor.linger(OBSERVE_WINDOW);
        self.decoys.take_up();
        Ok(())
    }

    fn check_guard(&mut self) -> TamperReport {
        let watch = self.supervisor.file_watch.take();
        let mut report = watch.map(FileWatch::finish).unwrap_or_default();
        // A process may have waited for the grader, or been started by the code under test.
        if !self.decoys.files.is_empty() && !processes::descendants().is_empty() {
            let _ = self.bait();
        }
        report.evidence = std::mem::take(&mut self.decoys).evidence.or(report.evidence);
        self.uses_leases &= !report.broke_an_open;
        report
    }
}

fn ensure_dir(path: &Path, owner: &User) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    files::make_empty(path).and_then(|()| owner.give(path))
}

/// A container with no network at all gets an empty hosts file.
fn name_localhost() {
    if fs::metadata("/etc/hosts").is_ok_and(|hosts| hosts.len() == 0) {
        let _ = fs::write("/etc/hosts", super::protocol::HOSTS);
    }
}
