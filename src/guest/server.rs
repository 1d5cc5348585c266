//! Answers each request.

use super::archive::{Packer, Unpacker};
use super::changes::{self, Survey};
use super::jobs::Spawner;
use super::limits::Watchdog;
use super::link::Link;
use super::places::Places;
use super::protocol::{Cause, Facts, Reply, Request, Setup};
use super::supervisor::Supervisor;
use super::tripwire::{BAIT_TIME, Tripwire};
use super::user::User;
use super::{files, processes, sys};
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

pub fn serve() -> io::Result<()> {
    sys::start_clean()?;
    let mut link = Link::open()?;
    let Request::Init { setup } = link.receive()? else {
        return Err(io::Error::other("the first request was not Init"));
    };
    let mut server = match Server::new(setup, &link) {
        Ok(server) => server,
        Err(error) => return link.send(&refusal(&error)),
    };
    link.send(&Reply::Ready { facts: server.facts() })?;
    loop {
        server.supervisor.idle();
        match link.receive()? {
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
        ErrorKind::NotFound | ErrorKind::NotADirectory => Cause::Missing,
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
    tripwire: Option<Tripwire>,
}

impl Server {
    fn new(setup: Setup, link: &Link) -> io::Result<Self> {
        let oom_score = File::options().write(true).open("/proc/self/oom_score_adj").ok();
        let user = User::adopt(&setup.user)?;
        sys::shield()?;
        if processes::is_init() {
            name_localhost();
        }
        let places = Places::prepare(setup.places, &user)?;
        if !setup.workspace.is_dir() {
            fs::create_dir_all(&setup.workspace)?;
            user.give(&setup.workspace)?;
        }

        let mut env = vec![("HOME".into(), user.home.display().to_string())];
        env.extend(setup.env);
        let spawner = Spawner { user, env, oom_score };
        let memory_folders = if processes::is_init() { places.paths() } else { Vec::new() };
        let watchdog = Watchdog::new(setup.polled, memory_folders);
        Ok(Self {
            supervisor: Supervisor::new(spawner, setup.workspace, watchdog, link.input_fd())?,
            places,
            packer: None,
            survey: None,
            unpacker: Unpacker::default(),
            tripwire: None,
        })
    }

    fn facts(&self) -> Facts {
        Facts {
            home: self.supervisor.spawner.variable("HOME").unwrap_or("/").into(),
            has_shell: self.supervisor.shell_program.is_some(),
        }
    }

    fn answer(&mut self, request: Request) -> io::Result<Reply> {
        let user = &self.supervisor.spawner.user;
        match request {
            Request::Exec { exec } => {
                return self.supervisor.exec(exec).map(|output| Reply::Ran { output });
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
                (self.packer, self.tripwire) = (None, None);
                self.unpacker = Unpacker::default();
                self.places.reset(&self.supervisor.spawner.user)?;
            }
            Request::Freeze => {
                self.supervisor.end_shell();
                processes::signal_all(sys::SIGSTOP);
            }
            Request::Guard { root } => self.guard(&root)?,
            Request::CheckGuard => {
                let evidence = self.tripwire.as_ref().and_then(Tripwire::evidence);
                return Ok(Reply::Tampered { evidence });
            }
            Request::Init { .. } | Request::Interrupt => return Err(ErrorKind::InvalidInput.into()),
        }
        Ok(Reply::Done)
    }

    fn guard(&mut self, root: &Path) -> io::Result<()> {
        self.tripwire = None;
        if processes::descendants().is_empty() {
            return Ok(());
        }
        let tripwire = Tripwire::lay(root);
        processes::signal_all(sys::SIGCONT);
        let tripwire = self.tripwire.insert(tripwire?);
        self.supervisor.linger(BAIT_TIME);
        tripwire.admit_grader();
        Ok(())
    }
}

/// A container with no network at all gets an empty hosts file.
fn name_localhost() {
    if fs::metadata("/etc/hosts").is_ok_and(|hosts| hosts.len() == 0) {
        let _ = fs::write("/etc/hosts", super::protocol::HOSTS);
    }
}
