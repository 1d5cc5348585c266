//! Starts the guest as the first process of new namespaces.

use super::child;
use super::layout::{ID, Layout};
use super::vfork::vfork_into;
use crate::guest::protocol::{DOWNLOAD_WINDOW_BYTES, HOSTNAME};
use crate::guest::sys::Instruction;
use crate::image::store::Identity;
use anyhow::{Context, Result};
use rustix::process::{self, Pid, WaitOptions};
use rustix::thread::CpuSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;

/// The uid and gid on the host of a sandbox with no image, when the runner is root.
const NOBODY: u32 = 65534;

/// The users of a sandbox.
#[derive(Clone, Copy)]
pub enum Users {
    /// One user with no capabilities, for the host's programs.
    Unprivileged {
        runner_is_root: bool,
    },
    OfImage(Identity),
}

/// Everything that the child needs, prepared so that it does not have to allocate.
pub struct Launch {
    pub layout: Layout,
    pub users: Users,
    pub guest: Arc<File>,
    pub filter: Vec<Instruction>,
    pub has_network: bool,
    /// The `tasks` file of each v1 cgroup to join. A process that moves itself there avoids a
    /// global lock that takes milliseconds.
    pub cgroup_task_files: Vec<CString>,
    /// The v2 cgroup to start in, for the same reason.
    pub cgroup_dir: Option<File>,
    pub cpus: Option<CpuSet>,
    pub process_rlimit: Option<u64>,
}

pub struct Launched {
    pub pid: Pid,
    pub stream: UnixStream,
    pub stderr: UnixStream,
}

/// Fails if user namespaces are forbidden, or allowed but without capabilities.
pub fn check_namespaces() -> Result<()> {
    let set_hostname = || {
        let named = rustix::system::sethostname(HOSTNAME.as_bytes());
        // SAFETY: exits without running the runner's handlers.
        unsafe { libc::_exit(named.is_err().into()) }
    };
    let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWUTS;
    // SAFETY: the child makes one call and exits.
    let pid = unsafe { vfork_into(namespaces, None, &AtomicI32::new(0), set_hostname) }?;
    let status = process::waitpid(Some(pid), WaitOptions::empty())?;
    anyhow::ensure!(
        status.is_some_and(|(_, status)| status.exit_status() == Some(0)),
        "a new namespace has no privileges"
    );
    Ok(())
}

impl Launch {
    /// Returns once the guest has been started, or the child has written why it could not be.
    pub fn run(self) -> Result<Launched> {
        let (stream, child_stream) = UnixStream::pair()?;
        if self.has_network {
            // With the default, a download waits for the guest after every message.
            let _ =
                rustix::net::sockopt::set_socket_send_buffer_size(&stream, DOWNLOAD_WINDOW_BYTES);
        }
        let (stderr, child_stderr) = UnixStream::pair()?;
        let mut sources = Vec::with_capacity(self.layout.nodes.len());
        // The child creates its mount and cgroup namespaces itself.
        let namespaces = libc::CLONE_NEWUSER
            | libc::CLONE_NEWPID
            | libc::CLONE_NEWIPC
            | libc::CLONE_NEWNET
            | libc::CLONE_NEWUTS;
        let child_pid = AtomicI32::new(0);
        let pid = thread::scope(|scope| -> Result<Pid> {
            // This thread is suspended while the child runs, so another one maps its users.
            let mapper = thread::Builder::new().spawn_scoped(scope, || {
                let mapped = self.map_users(&stream, &child_pid);
                if mapped.is_err() {
                    let _ = stream.shutdown(Shutdown::Both);
                }
                mapped
            })?;
            let child = || child::run(&self, &child_stream, &child_stderr, &mut sources);
            // SAFETY: `child::run` only makes system calls.
            let started =
                unsafe { vfork_into(namespaces, self.cgroup_dir.as_ref(), &child_pid, child) };
            // The descriptors that the child opened were never this process's.
            sources.drain(..).for_each(std::mem::forget);
            drop(child_stream);
            let mapped = mapper.join().expect("mapping users does not panic");
            let pid = started.context("can't create namespaces")?;
            if mapped.is_err() {
                let _ = process::waitpid(Some(pid), WaitOptions::empty());
            }
            mapped.context("can't map the sandbox's users").map(|()| pid)
        })?;
        stream.set_nonblocking(true)?;
        stderr.set_nonblocking(true)?;
        Ok(Launched { pid, stream, stderr })
    }

    /// Waits until the child says that it exists, and tells it when its users are mapped. If the
    /// child has already failed, there is nothing to do.
    fn map_users(&self, mut stream: &UnixStream, child: &AtomicI32) -> Result<()> {
        if stream.read_exact(&mut [0]).is_err() {
            return Ok(());
        }
        let child = Pid::from_raw(child.load(Ordering::SeqCst)).context("the child has no pid")?;
        match self.users {
            Users::Unprivileged { runner_is_root } => map_one_user(child, runner_is_root)?,
            Users::OfImage(identity) => identity.map_into(child)?,
        }
        let _ = stream.write_all(b"!");
        Ok(())
    }
}

fn map_one_user(child: Pid, is_root: bool) -> io::Result<()> {
    let write = |name, text: String| fs::write(format!("/proc/{child}/{name}"), text);
    let (uid, gid) = if is_root {
        (NOBODY, NOBODY)
    } else {
        (process::geteuid().as_raw(), process::getegid().as_raw())
    };
    if !is_root {
        write("setgroups", "deny".into())?;
    }
    write("uid_map", format!("{ID} {uid} 1"))?;
    write("gid_map", format!("{ID} {gid} 1"))
}
