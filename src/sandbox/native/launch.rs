//! Starts the guest as the first process of new namespaces.
//!
//! Between `clone` and `exec` the child is a copy of one thread of the runner, whose locks may be
//! held forever. It may only make system calls: it must not allocate, lock or panic.

use super::layout::{ID, Layout, Node};
use crate::guest::protocol::HOSTNAME;
use crate::guest::sys::{self, Instruction};
use anyhow::{Context, Result};
use rustix::fs::{CWD, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::mount::{
    self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::{self, CapabilitySet, CpuSet};
use std::convert::Infallible;
use std::ffi::CStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

/// The sandbox's uid and gid on the host when the runner is root.
const NOBODY: u32 = 65534;
/// The child's descriptor for the guest executable.
const GUEST_FD: i32 = 3;
const LOW_PORTS: &CStr = c"/proc/sys/net/ipv4/ip_unprivileged_port_start";

pub struct Launch {
    pub layout: Layout,
    pub guest: Arc<File>,
    pub filter: Arc<[Instruction]>,
    pub cpus: CpuSet,
    pub processes: u64,
}

pub struct Launched {
    pub pid: Pid,
    pub stream: UnixStream,
    pub stderr: UnixStream,
}

/// The step at which the child failed.
struct ChildError<'a> {
    step: &'static str,
    path: &'a CStr,
    errno: Errno,
}

fn failed_at<'a>(step: &'static str) -> impl Fn(Errno) -> ChildError<'a> {
    move |errno| ChildError { step, path: c"", errno }
}

fn errno_of(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn checked(result: impl Into<i64>) -> Result<(), Errno> {
    match result.into() {
        -1 => Err(errno_of(io::Error::last_os_error())),
        _ => Ok(()),
    }
}

/// Like `fork`, with the child in new namespaces. The child gets `None`.
///
/// # Safety
/// The child may only make system calls.
unsafe fn fork_into(namespaces: libc::c_int) -> io::Result<Option<Pid>> {
    let flags = (namespaces | libc::SIGCHLD) as libc::c_ulong;
    // SAFETY: with no stack and no shared memory, `clone` behaves as `fork`.
    let pid = unsafe { libc::syscall(libc::SYS_clone, flags, 0u64, 0u64, 0u64, 0u64) };
    checked(pid)?;
    Ok(Pid::from_raw(pid as i32))
}

/// Fails if user namespaces are forbidden, or allowed but without capabilities.
pub fn check_namespaces() -> Result<()> {
    // SAFETY: the child makes one call and exits.
    let Some(pid) = (unsafe { fork_into(libc::CLONE_NEWUSER | libc::CLONE_NEWUTS)? }) else {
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
        let (stderr, child_stderr) = UnixStream::pair()?;
        let is_root = process::geteuid().is_root();
        let mut sources = Vec::with_capacity(self.layout.nodes.len());
        let namespaces = libc::CLONE_NEWUSER
            | libc::CLONE_NEWNS
            | libc::CLONE_NEWPID
            | libc::CLONE_NEWIPC
            | libc::CLONE_NEWNET
            | libc::CLONE_NEWUTS
            | libc::CLONE_NEWCGROUP;
        // SAFETY: `become_guest` and `report_and_exit` only make system calls.
        let Some(pid) = unsafe { fork_into(namespaces) }.context("can't create namespaces")? else {
            let Err(failed) =
                self.become_guest(&child_stream, &child_stderr, is_root, &mut sources);
            report_and_exit(&failed)
        };

        let released = map_ids(pid, is_root)
            .and_then(|()| stream.write_all(b"!"))
            .and_then(|()| stream.set_nonblocking(true))
            .and_then(|()| stderr.set_nonblocking(true));
        if released.is_err() {
            let _ = process::kill_process(pid, Signal::KILL);
            let _ = process::waitpid(Some(pid), WaitOptions::empty());
        }
        released.context("can't map the sandbox's user")?;
        Ok(Launched { pid, stream, stderr })
    }

    fn become_guest(
        &self,
        stream: &UnixStream,
        stderr: &UnixStream,
        is_root: bool,
        sources: &mut Vec<OwnedFd>,
    ) -> Result<Infallible, ChildError<'_>> {
        self.close_other_fds(stream, stderr).map_err(failed_at("closing descriptors"))?;
        // Wait until the runner has mapped the ids. If the runner has died, exit.
        if rustix::io::read(rustix::stdio::stdin(), &mut [0]) != Ok(1) {
            return Err(failed_at("waiting for the runner")(Errno::PIPE));
        }
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount::mount_change(c"/", private).map_err(failed_at("making mounts private"))?;
        // Open the sources first, while the child still has the runner's access to them.
        for (_, node) in self.layout.nodes.iter().rev() {
            if let Node::Bind(path) = node {
                let failed = |errno| ChildError { step: "opening ", path, errno };
                sources.push(read_only_view(path).map_err(failed)?);
            }
        }
        become_user(is_root).map_err(failed_at("changing user"))?;

        let flags = MountFlags::NOSUID | MountFlags::NODEV;
        mount::mount(c"root", c"/tmp", c"tmpfs", flags, c"mode=755")
            .and_then(|()| process::chdir(c"/tmp"))
            .map_err(failed_at("creating the root"))?;
        for (path, node) in &self.layout.nodes {
            create_node(path, node, sources).map_err(|errno| ChildError {
                step: "creating /",
                path,
                errno,
            })?;
        }
        process::pivot_root(c".", c".")
            .and_then(|()| mount::unmount(c".", UnmountFlags::DETACH))
            .and_then(|()| process::chdir(c"/"))
            .and_then(|()| {
                mount::mount_remount(c"/", flags | MountFlags::BIND | MountFlags::RDONLY, c"")
            })
            .map_err(failed_at("entering the root"))?;

        rustix::system::sethostname(HOSTNAME.as_bytes())
            .map_err(failed_at("setting the hostname"))?;
        sys::bring_up_loopback()
            .map_err(errno_of)
            .map_err(failed_at("bringing up the loopback interface"))?;
        // As on Docker, any user may listen on any port.
        let _ = rustix::fs::open(LOW_PORTS, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())
            .and_then(|file| rustix::io::write(file, b"0"));
        self.confine().map_err(failed_at("setting limits"))?;
        let argv = [c"unirun-guest".as_ptr(), std::ptr::null()];
        // SAFETY: both lists end in a null pointer.
        let started =
            checked(unsafe { libc::fexecve(GUEST_FD, argv.as_ptr(), argv[1..].as_ptr()) });
        Err(failed_at("starting the guest")(started.err().unwrap_or(Errno::NOEXEC)))
    }

    /// Closes the runner's descriptors, so that the child keeps no other sandbox's stream open.
    fn close_other_fds(&self, stream: &UnixStream, stderr: &UnixStream) -> Result<(), Errno> {
        rustix::stdio::dup2_stdin(stream)?;
        rustix::stdio::dup2_stdout(stream)?;
        rustix::stdio::dup2_stderr(stderr)?;
        // SAFETY: the child never drops the runner's values, and uses none of their descriptors.
        unsafe {
            checked(libc::dup2(self.guest.as_raw_fd(), GUEST_FD))?;
            checked(libc::syscall(libc::SYS_close_range, GUEST_FD + 1, u32::MAX, 0))
        }
    }

    fn confine(&self) -> Result<(), Errno> {
        // Each user namespace has its own count.
        let allowed = process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let count = Some(self.processes.min(allowed));
        process::setrlimit(Resource::Nproc, Rlimit { current: count, maximum: count })?;
        thread::sched_setaffinity(None, &self.cpus)?;
        // The guest keeps only this capability, to measure its children. They inherit none.
        let mut capabilities = thread::capabilities(None)?;
        capabilities.inheritable = CapabilitySet::SYS_PTRACE;
        thread::set_capabilities(None, capabilities)?;
        thread::configure_capability_in_ambient_set(CapabilitySet::SYS_PTRACE, true)?;
        sys::set_no_new_privileges()
            .and_then(|()| sys::install_seccomp_filter(&self.filter))
            .map_err(errno_of)
    }
}

fn map_ids(child: Pid, is_root: bool) -> io::Result<()> {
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

fn become_user(is_root: bool) -> Result<(), Errno> {
    if is_root {
        thread::set_thread_groups(&[])?;
    }
    process::umask(Mode::from(0o022));
    thread::set_thread_gid(Gid::from_raw(ID))?;
    thread::set_thread_uid(Uid::from_raw(ID))
}

/// A detached copy of the mounts at and below `path`, all read-only.
fn read_only_view(path: &CStr) -> Result<OwnedFd, Errno> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE;
    let view = mount::open_tree(CWD, path, flags)?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let whole_tree = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    let (fd, size) = (view.as_raw_fd(), size_of_val(&attributes));
    // SAFETY: the size is that of `attributes`, which outlives the call.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), whole_tree, &attributes, size)
    })?;
    Ok(view)
}

fn create_node(path: &CStr, node: &Node, sources: &mut Vec<OwnedFd>) -> Result<(), Errno> {
    let attach = |view: OwnedFd| {
        mount::move_mount(view, c"", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
    };
    match node {
        Node::Dir => match rustix::fs::mkdir(path, Mode::from(0o755)) {
            Err(Errno::EXIST) => Ok(()),
            made => made,
        },
        Node::File(content) => {
            let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CREATE, Mode::from(0o644))?;
            rustix::io::write(file, content).map(drop)
        }
        Node::Link(target) => rustix::fs::symlink(target.as_c_str(), path),
        Node::Bind(_) => attach(sources.pop().ok_or(Errno::BADF)?),
        Node::Mount { kind, options } => {
            mount::mount(*kind, path, *kind, MountFlags::NOSUID, options.as_c_str())
        }
        Node::Mask { is_dir } => {
            let masked = if *is_dir {
                mount::mount(c"hidden", path, c"tmpfs", MountFlags::RDONLY, c"mode=755")
            } else {
                read_only_view(c"/dev/null").and_then(attach)
            };
            match masked {
                // A path that the child can't access is already hidden from the agent.
                Err(Errno::NOENT | Errno::ACCESS) => Ok(()),
                result => result,
            }
        }
    }
}

fn report_and_exit(failed: &ChildError) -> ! {
    let mut message = io::Cursor::new([0; 512]);
    let (path, code) = (failed.path.to_str().unwrap_or_default(), failed.errno.raw_os_error());
    let _ =
        write!(message, "{}{path} failed: {} (os error {code})", failed.step, failed.errno.kind());
    let length = message.position() as usize;
    let _ = rustix::io::write(rustix::stdio::stderr(), &message.get_ref()[..length]);
    // SAFETY: exits without running the runner's handlers.
    unsafe { libc::_exit(1) }
}
