//! What the child does between `clone` and `exec`.
//!
//! It shares the runner's memory, so it may only make system calls: it must not allocate, lock or
//! panic.

use super::launch::{Launch, Users};
use super::layout::{ID, Node};
use crate::guest::attach::ROOT_CAPABILITIES;
use crate::guest::protocol::HOSTNAME;
use crate::guest::sys;
use crate::image::store::Identity;
use rustix::fs::{CWD, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use rustix::mount::{
    self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::process::{self, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, UnshareFlags};
use std::convert::Infallible;
use std::ffi::CStr;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

/// The child's descriptor for the guest executable.
const GUEST_FD: i32 = 3;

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

/// Becomes the guest, or reports why not and exits. `sources` has room for each bind mount.
pub fn run(
    launch: &Launch,
    stream: &UnixStream,
    stderr: &UnixStream,
    sources: &mut Vec<OwnedFd>,
) -> ! {
    let Err(failed) = become_guest(launch, stream, stderr, sources);
    report_and_exit(&failed)
}

fn become_guest<'a>(
    launch: &'a Launch,
    stream: &UnixStream,
    stderr: &UnixStream,
    sources: &mut Vec<OwnedFd>,
) -> Result<Infallible, ChildError<'a>> {
    close_other_fds(launch, stream, stderr).map_err(failed_at("closing descriptors"))?;
    rustix::io::write(rustix::stdio::stdout(), b"?").map_err(failed_at("calling the runner"))?;
    for path in &launch.cgroup_task_files {
        write_file(path, b"0").map_err(failed_at("joining the cgroup"))?;
    }
    // Wait until the runner has mapped the ids. If the runner has died, exit.
    if rustix::io::read(rustix::stdio::stdin(), &mut [0]) != Ok(1) {
        return Err(failed_at("waiting for the runner")(Errno::PIPE));
    }
    // The sandbox's users can't search the directories above the store.
    if let Some(store) = &launch.layout.store_dir {
        process::fchdir(store).map_err(failed_at("entering the image store"))?;
        // SAFETY: the child has its own descriptor table, and does not use this one again.
        unsafe { rustix::io::close(store.as_raw_fd()) };
    }
    // SAFETY: neither namespace affects the descriptor table.
    unsafe { thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWCGROUP) }
        .map_err(failed_at("creating the mount namespace"))?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount::mount_change(c"/", private).map_err(failed_at("making mounts private"))?;
    // Open the sources first, while the child still has the runner's access to them.
    for (_, node) in launch.layout.nodes.iter().rev() {
        if let Node::Bind(path) = node {
            let failed = |errno| ChildError { step: "opening ", path, errno };
            sources.push(read_only_view(path).map_err(failed)?);
        }
    }
    become_user(launch.users).map_err(failed_at("changing user"))?;
    // As on Docker, any user may listen on any port.
    let _ = write_file(c"/proc/sys/net/ipv4/ip_unprivileged_port_start", b"0");

    for (path, node) in &launch.layout.nodes {
        create_node(path, node, sources).map_err(|errno| match node {
            Node::Root { .. } => failed_at("mounting the root")(errno),
            _ => ChildError { step: "creating /", path, errno },
        })?;
    }
    rustix::system::sethostname(HOSTNAME.as_bytes()).map_err(failed_at("setting the hostname"))?;
    sys::bring_up_loopback()
        .map_err(errno_of)
        .map_err(failed_at("bringing up the loopback interface"))?;
    set_limits(launch).map_err(failed_at("setting limits"))?;
    drop_privileges(launch).map_err(failed_at("dropping privileges"))?;
    let argv = [c"unirun-guest".as_ptr(), std::ptr::null()];
    // SAFETY: both lists end in a null pointer.
    let started = checked(unsafe { libc::fexecve(GUEST_FD, argv.as_ptr(), argv[1..].as_ptr()) });
    Err(failed_at("starting the guest")(started.err().unwrap_or(Errno::NOEXEC)))
}

/// Closes the runner's descriptors, so that the child keeps no other sandbox's stream open.
fn close_other_fds(launch: &Launch, stream: &UnixStream, stderr: &UnixStream) -> Result<(), Errno> {
    // SAFETY: the child never drops the runner's values, and uses none of their descriptors.
    let close = |first: i32, last: i32| unsafe {
        checked(libc::syscall(libc::SYS_close_range, first, last, 0))
    };
    rustix::stdio::dup2_stdin(stream)?;
    rustix::stdio::dup2_stdout(stream)?;
    rustix::stdio::dup2_stderr(stderr)?;
    // SAFETY: as above.
    checked(unsafe { libc::dup2(launch.guest.as_raw_fd(), GUEST_FD) })?;
    match launch.layout.store_dir.as_ref().map(|dir| dir.as_raw_fd()) {
        Some(kept) => close(GUEST_FD + 1, kept - 1).and_then(|()| close(kept + 1, i32::MAX)),
        None => close(GUEST_FD + 1, i32::MAX),
    }
}

fn write_file(path: &CStr, content: &[u8]) -> Result<(), Errno> {
    let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::write(file, content).map(drop)
}

fn become_user(users: Users) -> Result<(), Errno> {
    let (id, may_set_groups) = match users {
        Users::Unprivileged { runner_is_root } => (ID, runner_is_root),
        Users::OfImage(identity) => (0, identity != Identity::SingleUid),
    };
    if may_set_groups {
        thread::set_thread_groups(&[])?;
    }
    process::umask(Mode::from(0o022));
    thread::set_thread_gid(Gid::from_raw(id))?;
    thread::set_thread_uid(Uid::from_raw(id))
}

fn set_limits(launch: &Launch) -> Result<(), Errno> {
    if let Some(processes) = launch.process_rlimit {
        // Each user namespace has its own count.
        let allowed = process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let count = Some(processes.min(allowed));
        process::setrlimit(Resource::Nproc, Rlimit { current: count, maximum: count })?;
    }
    launch.cpus.as_ref().map_or(Ok(()), |cpus| thread::sched_setaffinity(None, cpus))
}

/// The guest keeps capabilities that its children don't inherit: one that stops them from
/// renicing it, and one to set up the network.
fn drop_privileges(launch: &Launch) -> Result<(), Errno> {
    let for_network =
        if launch.has_network { CapabilitySet::NET_ADMIN } else { CapabilitySet::empty() };
    match launch.users {
        Users::Unprivileged { .. } => {
            // With this one, the guest can also measure its children.
            let kept = CapabilitySet::SYS_PTRACE | for_network;
            let mut capabilities = thread::capabilities(None)?;
            capabilities.inheritable = kept;
            thread::set_capabilities(None, capabilities)?;
            for capability in kept {
                thread::configure_capability_in_ambient_set(capability, true)?;
            }
            sys::set_no_new_privileges().map_err(errno_of)?;
        }
        // `no_new_privs` stays off, since `su` and `sudo` need setuid programs.
        Users::OfImage(_) => {
            let kept = ROOT_CAPABILITIES | (CapabilitySet::LEASE | for_network).bits();
            sys::limit_bounding_capabilities(kept).map_err(errno_of)?;
        }
    }
    sys::install_seccomp_filter(&launch.filter).map_err(errno_of)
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
    let attach = |view: &OwnedFd| {
        let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_SYMLINKS;
        mount::move_mount(view, c"", CWD, path, flags)
    };
    match node {
        Node::Root { kind, flags, options } => {
            mount::mount(*kind, path, *kind, *flags, options.as_c_str())?;
            process::chdir(path)
        }
        Node::Pivot => {
            process::pivot_root(c".", c".")?;
            mount::unmount(c".", UnmountFlags::DETACH)?;
            process::chdir(c"/")
        }
        Node::ReadOnlyRoot { flags } => {
            mount::mount_remount(c"/", *flags | MountFlags::BIND | MountFlags::RDONLY, c"")
        }
        Node::Dir => match rustix::fs::mkdir(path, Mode::from(0o755)) {
            Err(Errno::EXIST) => Ok(()),
            made => made,
        },
        Node::File(content) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
            match rustix::fs::open(path, flags, Mode::from(0o644)) {
                Ok(_) if content.is_empty() => Ok(()),
                Ok(file) => rustix::io::write(file, content).map(drop),
                Err(Errno::EXIST) => Ok(()),
                Err(errno) => Err(errno),
            }
        }
        Node::Link(target) => rustix::fs::symlink(target.as_c_str(), path),
        Node::Bind(_) => attach(&sources.pop().ok_or(Errno::BADF)?),
        Node::Mount { kind, options } => {
            mount::mount(*kind, path, *kind, MountFlags::NOSUID, options.as_c_str())
        }
        Node::Sysfs => {
            let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            // The kernel refuses if parts of the runner's own `/sys` are masked, as in a container.
            match mount::mount(c"sysfs", path, c"sysfs", flags | MountFlags::RDONLY, c"") {
                Err(Errno::PERM) => Ok(()),
                mounted => mounted,
            }
        }
        Node::ReadOnly => match read_only_view(path) {
            Err(Errno::NOENT) => Ok(()),
            view => attach(&view?),
        },
        Node::Mask { is_dir } => {
            let masked = if *is_dir {
                mount::mount(c"hidden", path, c"tmpfs", MountFlags::RDONLY, c"mode=755")
            } else {
                read_only_view(c"dev/null").and_then(|null| attach(&null))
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
