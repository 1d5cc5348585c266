//! The guest's additional roles in a Kubernetes pod.
//!
//! A node logs the output of a container's first process, but not that of an `exec`. So the
//! runner's stream is an `exec` in a second container, hidden from the agent, which relays it to
//! the sandbox over a socket.

use super::protocol::{Cause, ImageDefaults, ROLE_VARIABLE, Reply};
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

/// Runs the role that the provider selected. Returns `None` if the guest should serve requests.
pub fn run_pod_role() -> Option<ExitCode> {
    let argument = |index| env::args().nth(index).unwrap_or_default();
    let role = env::var(ROLE_VARIABLE).ok()?;
    let result = match role.as_str() {
        "sandbox" | "offline-sandbox" => match enter(role == "offline-sandbox") {
            Ok(()) => return None,
            Err(error) => Err(error),
        },
        "link" => relay(argument(1).as_ref(), argument(2).as_ref()),
        "listen" => listen(&argument(1)),
        "reach" => probe(&argument(1)),
        _ => return None,
    };
    if let Err(error) = result {
        eprintln!("unirun guest: {error}");
        return Some(ExitCode::FAILURE);
    }
    Some(ExitCode::SUCCESS)
}

/// Accepts connections and closes them, as a target for `probe`.
fn listen(address: &str) -> io::Result<()> {
    for connection in TcpListener::bind(address)?.incoming() {
        drop(connection);
    }
    Ok(())
}

/// Makes the relay's socket the guest's stream, and confines the guest and its future children.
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
        // The Pod Security Standards forbid the capability that `harden` relies on.
        sys::drop_bounding_capability(sys::CAP_MKNOD)?;
    }
    if is_offline {
        network::leave().map_err(|error| {
            io::Error::other(format!(
                "the pod is not allowed to create a network namespace ({error}); if the cluster \
                 enforces NetworkPolicy, set `sandbox.sandbox_kwargs.isolation: policy`"
            ))
        })?;
    } else if is_root {
        // The runtime's own filter is on, and `harden` does the rest.
        return Ok(());
    } else {
        sys::set_no_new_privileges()?;
    }
    sys::install_seccomp_filter(&seccomp::filter(&[]))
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

fn probe(address: &str) -> io::Result<()> {
    let address = address.parse().map_err(io::Error::other)?;
    retry_for(PROBE_TIMEOUT, || TcpStream::connect_timeout(&address, PROBE_TIMEOUT)).map(drop)
}

/// Sends the image's defaults to the runner, then relays bytes both ways until either side closes.
fn relay(workspace: &Path, ready_fifo: &Path) -> io::Result<()> {
    let address = SocketAddr::from_abstract_name(SOCKET)?;
    let sandbox = retry_for(CONNECT_TIMEOUT, || UnixStream::connect_addr(&address))?;
    // A FIFO accepts writes even on a read-only mount, and would keep them across a reset.
    fs::remove_file(ready_fifo)?;
    let from_runner = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut to_runner = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    to_runner.write_all(&wire::encode(&image_defaults(workspace)?))?;
    let to_sandbox = sandbox.try_clone()?;
    thread::spawn(move || {
        copy(from_runner, to_sandbox);
        process::exit(0)
    });
    copy(sandbox, to_runner);
    Ok(())
}

/// `io::copy` would splice, which keeps the pipe locked while it waits.
fn copy(mut from: impl Read, mut to: impl Write) {
    let mut buffer = [0; 1 << 16];
    while let Ok(count @ 1..) = from.read(&mut buffer)
        && to.write_all(&buffer[..count]).is_ok()
    {}
}

fn image_defaults(workspace: &Path) -> io::Result<ImageDefaults> {
    // Read the environment as the runtime set it. A shell adds variables, and drops unusual names.
    let variables = fs::read("/proc/1/environ")?;
    let variables = String::from_utf8_lossy(&variables);
    let home = User::find("")?.home;
    let env = variables.split('\0').filter_map(|variable| variable.split_once('='));
    // The runtime adds the home of its user, who may not be the task's.
    let env = env.filter(|(name, value)| (*name, Path::new(value)) != ("HOME", &home));
    Ok(ImageDefaults {
        ids: (sys::geteuid(), sys::getegid()),
        env: env.map(|(name, value)| (name.into(), value.into())).collect(),
        workdir: env::current_dir()?,
        has_workspace: workspace.is_dir(),
    })
}
