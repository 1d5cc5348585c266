//! Starts the guest as the first process of new namespaces.

use super::child::{self, checked};
use super::layout::{ID, Layout};
use crate::guest::protocol::{DOWNLOAD_WINDOW_BYTES, HOSTNAME};
use crate::guest::sys::Instruction;
use crate::image::store::Identity;
use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::CpuSet;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// The uid and gid on the host of a sandbox with no image, when the runner is root.
const NOBODY: u32 = 65534;
/// `libc` gives this flag a type that is too small for it.
const CLONE_INTO_CGROUP: u64 = 1 << 33;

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

/// Like `fork`, with the child in new namespaces. The child gets `None`.
///
/// # Safety
/// The child may only make system calls.
unsafe fn fork_into(namespaces: libc::c_int, cgroup: Option<&File>) -> io::Result<Option<Pid>> {
    // SAFETY: with no stack and no shared memory, both calls behave as `fork`. Zero is a valid
    // value for each field of `clone_args`.
    let pid = unsafe {
        match cgroup {
            None => {
                let flags = (namespaces | libc::SIGCHLD) as libc::c_ulong;
                libc::syscall(libc::SYS_clone, flags, 0u64, 0u64, 0u64, 0u64)
            }
            Some(cgroup) => {
                let arguments = libc::clone_args {
                    flags: namespaces as u64 | CLONE_INTO_CGROUP,
                    exit_signal: libc::SIGCHLD as u64,
                    cgroup: cgroup.as_raw_fd() as u64,
                    ..std::mem::zeroed()
                };
                libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments))
            }
        }
    };
    checked(pid)?;
    Ok(Pid::from_raw(pid as i32))
}

/// Fails if user namespaces are forbidden, or allowed but without capabilities.
pub fn check_namespaces() -> Result<()> {
    // SAFETY: the child makes one call and exits.
    let Some(pid) = (unsafe { fork_into(libc::CLONE_NEWUSER | libc::CLONE_NEWUTS, None)? }) else {
        let named = rustix::system::sethostname(HOSTNAME.as_bytes());
        // SAFETY: exits without running the runner's handlers.
        unsafe { libc::_exit(named.is_err().into()) }
    };
    let status = process::waitpid(Some(pid), WaitOptions::empty())?;
    anyhow::ensure!(
        status.is_some_and(|(_, status)| status.exit_status() == Some(0)),
        "a new namespace has no privileges"
    );
    Ok(())
}

impl Launch {
    pub fn run(self) -> Result<Launched> {
        let (mut stream, child_stream) = UnixStream::pair()?;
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
        // SAFETY: `child::run` only makes system calls.
        let forked = unsafe { fork_into(namespaces, self.cgroup_dir.as_ref()) };
        let Some(pid) = forked.context("can't create namespaces")? else {
            child::run(&self, &child_stream, &child_stderr, &mut sources)
        };

        let mut release = || -> Result<()> {
            match self.users {
                Users::Unprivileged { runner_is_root } => map_one_user(pid, runner_is_root)?,
                Users::OfImage(identity) => identity.map_into(pid)?,
            }
            stream.write_all(b"!")?;
            stream.set_nonblocking(true)?;
            Ok(stderr.set_nonblocking(true)?)
        };
        if let Err(error) = release() {
            let _ = process::kill_process(pid, Signal::KILL);
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
            return Err(error.context("can't map the sandbox's users"));
        }
        Ok(Launched { pid, stream, stderr })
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
