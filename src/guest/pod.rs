//! What the guest does in a Kubernetes pod, besides serving.
//!
//! A node logs all that a container's first process prints, and no `exec`. So the runner's stream
//! is an `exec` in a second container, out of the agent's sight, and a socket joins the two.

use super::protocol::{Cause, Origin, ROLE_VARIABLE, Reply};
use super::transport::Transport;
use super::user::User;
use super::{network, seccomp, sys, wire};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;
use std::process::{self, ExitCode};
use std::time::{Duration, Instant};
use std::{env, thread};

const SOCKET: &str = "unirun";
/// How long one process of a pod waits for another to listen.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// Plays the role that the provider names. `None` if the guest is to go on and serve.
pub fn run_pod_role() -> Option<ExitCode> {
    let argument = |index| env::args().nth(index).unwrap_or_default();
    let played = match env::var(ROLE_VARIABLE).ok()?.as_str() {
        "sandbox" => Err(enter(false).err()?),
        "offline-sandbox" => Err(enter(true).err()?),
        "link" => link(argument(1).as_ref(), argument(2).as_ref()),
        "listen" => TcpListener::bind(argument(1)).map(|it| it.incoming().for_each(drop)),
        "reach" => reach(&argument(1)),
        _ => return None,
    };
    Some(played.map_or_else(
        |error| {
            eprintln!("unirun guest: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}

/// Makes the link's socket the guest's stream, and confines all that is to come.
fn enter(is_offline: bool) -> io::Result<()> {
    let stream = UnixListener::bind_addr(&SocketAddr::from_abstract_name(SOCKET)?)?.accept()?.0;
    sys::move_descriptors(&[(stream.as_raw_fd(), 0), (stream.as_raw_fd(), 1)])?;
    let Err(error) = confine(is_offline) else { return Ok(()) };
    let mut transport = Transport::open()?;
    transport.handshake()?;
    let (id, _) = transport.receive()?;
    transport.send(id, Reply::Refused { cause: Cause::Other, message: error.to_string() });
    // The relay exits with the guest, so wait until it has forwarded the refusal.
    transport.receive()?;
    Err(error)
}

fn confine(is_offline: bool) -> io::Result<()> {
    let is_root = sys::geteuid() == 0;
    if is_root {
        // The one that `harden` counts on is beyond the Pod Security Standards.
        sys::drop_bounding_capability(sys::CAP_MKNOD)?;
    }
    if is_offline {
        network::leave().map_err(|error| {
            io::Error::other(format!(
                "the pod may not make a network namespace of its own ({error}); if the cluster \
                 enforces NetworkPolicy, set `sandbox.sandbox_kwargs.isolation: policy`"
            ))
        })?;
    } else if is_root {
        // The runtime's own filter is on, and `harden` does the rest.
        return Ok(());
    } else {
        sys::forgo_new_privileges()?;
    }
    sys::filter_calls(&seccomp::filter(&[]))
}

fn retry_for<T>(time: Duration, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let until = Instant::now() + time;
    loop {
        match attempt() {
            Err(_) if Instant::now() < until => thread::sleep(Duration::from_millis(5)),
            result => return result,
        }
    }
}

fn reach(address: &str) -> io::Result<()> {
    let address = address.parse().map_err(io::Error::other)?;
    retry_for(PROBE_TIMEOUT, || TcpStream::connect_timeout(&address, PROBE_TIMEOUT)).map(drop)
}

/// Tells the runner about the image, then passes bytes both ways until either side ends.
fn link(workspace: &Path, ready_fifo: &Path) -> io::Result<()> {
    let address = SocketAddr::from_abstract_name(SOCKET)?;
    let sandbox = retry_for(CONNECT_TIMEOUT, || UnixStream::connect_addr(&address))?;
    // A pipe takes writes even on a read-only mount, and would keep them through a reset.
    fs::remove_file(ready_fifo)?;
    let from_runner = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut to_runner = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    to_runner.write_all(&wire::encode(&origin(workspace)?))?;
    let to_sandbox = sandbox.try_clone()?;
    thread::spawn(move || {
        pass(from_runner, to_sandbox);
        process::exit(0)
    });
    pass(sandbox, to_runner);
    Ok(())
}

/// `io::copy` would splice, which keeps the pipe locked while it waits.
fn pass(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && to.write_all(&buffer[..count]).is_ok()
    {}
}

fn origin(workspace: &Path) -> io::Result<Origin> {
    // As the runtime set them: a shell adds some, and drops those with unusual names.
    let variables = fs::read("/proc/1/environ")?;
    let variables = String::from_utf8_lossy(&variables);
    let home = User::find("")?.home;
    let env = variables.split('\0').filter_map(|variable| variable.split_once('='));
    // The runtime adds the home of its user, who may not be the task's.
    let env = env.filter(|(name, value)| (*name, Path::new(value)) != ("HOME", &home));
    Ok(Origin {
        ids: (sys::geteuid(), sys::getegid()),
        env: env.map(|(name, value)| (name.into(), value.into())).collect(),
        workdir: env::current_dir()?,
        has_workspace: workspace.is_dir(),
    })
}
