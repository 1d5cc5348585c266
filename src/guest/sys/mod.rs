//! The Linux system calls that the standard library lacks.

mod abi;
mod malloc;
mod pty;
mod socket;

pub use abi::*;
pub use malloc::*;
pub use pty::*;
pub use socket::*;

use std::ffi::{CString, c_char, c_int, c_long, c_ulong, c_void};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr;
use std::time::Duration;

/// Children find `/dev/null` here. Descriptors up to 9 are kept free for the shell's use.
pub const NULL_FD: RawFd = 3;

mod c {
    use super::*;

    unsafe extern "C" {
        pub safe fn kill(pid: c_int, signal: c_int) -> c_int;
        pub safe fn setsid() -> c_int;
        pub safe fn setpriority(which: c_int, who: u32, niceness: c_int) -> c_int;
        pub safe fn geteuid() -> u32;
        pub safe fn getegid() -> u32;
        pub safe fn setuid(uid: u32) -> c_int;
        pub safe fn setgid(gid: u32) -> c_int;
        pub safe fn setresgid(real: u32, effective: u32, saved: u32) -> c_int;
        pub safe fn setfsuid(uid: u32) -> c_int;
        pub safe fn setfsgid(gid: u32) -> c_int;
        pub safe fn unshare(flags: c_int) -> c_int;
        pub safe fn nice(increment: c_int) -> c_int;
        pub safe fn umask(mask: u32) -> u32;
        pub safe fn sysconf(name: c_int) -> c_long;
        pub safe fn inotify_init1(flags: c_int) -> c_int;
        pub fn inotify_add_watch(fd: c_int, path: *const c_char, mask: u32) -> c_int;
        pub fn capget(header: *mut CapabilityHeader, sets: *mut CapabilityData) -> c_int;
        pub fn capset(header: *mut CapabilityHeader, sets: *const CapabilityData) -> c_int;
        pub fn setgroups(count: usize, groups: *const u32) -> c_int;
        pub fn setrlimit(resource: c_int, limits: *const ResourceLimit) -> c_int;
        pub fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int;
        pub fn poll(fds: *mut PollFd, count: c_ulong, timeout: c_int) -> c_int;
        pub fn signal(signal: c_int, handler: usize) -> usize;
        pub fn sigprocmask(how: c_int, set: *const SignalSet, old: *mut SignalSet) -> c_int;
        pub fn signalfd(fd: c_int, set: *const SignalSet, flags: c_int) -> c_int;
        pub fn dup3(from: c_int, to: c_int, flags: c_int) -> c_int;
        pub fn clock_gettime(clock: c_int, time: *mut TimeSpec) -> c_int;
        pub fn statvfs(path: *const c_char, stats: *mut StatVfs) -> c_int;
        pub fn mkfifo(path: *const c_char, mode: u32) -> c_int;
        pub fn flistxattr(fd: c_int, names: *mut c_void, size: usize) -> isize;
        pub fn shmctl(id: c_int, command: c_int, buffer: *mut c_void) -> c_int;
        pub fn msgctl(id: c_int, command: c_int, buffer: *mut c_void) -> c_int;
        pub fn semctl(id: c_int, number: c_int, command: c_int, ...) -> c_int;
        pub fn prctl(option: c_int, ...) -> c_int;
        pub fn fcntl(fd: c_int, command: c_int, ...) -> c_int;
        pub fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
        pub fn syscall(number: c_long, ...) -> c_long;
    }
}

pub use c::{getegid, geteuid, kill, setfsgid, setfsuid};

fn checked(result: c_int) -> io::Result<c_int> {
    match result {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(result),
    }
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

fn owned(fd: c_int) -> io::Result<File> {
    // SAFETY: callers pass a descriptor that the kernel has just made.
    Ok(unsafe { File::from_raw_fd(checked(fd)?) })
}

fn prctl(option: c_int, argument: c_ulong) -> io::Result<c_int> {
    prctl_with(option, argument, 0)
}

fn prctl_with(option: c_int, argument: c_ulong, second: c_ulong) -> io::Result<c_int> {
    let zero: c_ulong = 0;
    // SAFETY: the options used in this file take integers only.
    checked(unsafe { c::prctl(option, argument, second, zero, zero) })
}

fn set_signal_mask(set: &SignalSet) -> io::Result<c_int> {
    // SAFETY: the set is as large as the C library's.
    checked(unsafe { c::sigprocmask(SIG_SETMASK, set, ptr::null_mut()) })
}

/// Resets the state inherited from the provider's process, and makes the guest a subreaper. Call
/// it before opening any file.
pub fn start_clean() -> io::Result<()> {
    // SAFETY: nothing owns a descriptor above 2 yet.
    unsafe {
        c::syscall(SYS_CLOSE_RANGE, 3u64, u64::from(u32::MAX), 0u64);
        c::setrlimit(RLIMIT_CORE, &[0, 0]);
        for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGCHLD] {
            c::signal(signal, SIG_DFL);
        }
    }
    reopen_null()?;
    c::umask(0o022);
    c::setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1).map(drop)
}

/// Makes every reserved descriptor refer to a newly opened `/dev/null`.
pub fn reopen_null() -> io::Result<()> {
    let reserved = NULL_FD..=9;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    for fd in reserved.clone().filter(|&fd| fd != null.as_raw_fd()) {
        // SAFETY: nothing owns a reserved descriptor.
        checked(unsafe { c::dup3(null.as_raw_fd(), fd, O_CLOEXEC) })?;
    }
    if reserved.contains(&null.as_raw_fd()) {
        std::mem::forget(null);
    }
    Ok(())
}

/// Protects the guest from its children, even those that run as root.
pub fn harden() -> io::Result<()> {
    // A process can't renice or pin one that holds a capability which it lacks. Providers give
    // the guest such a capability, and it does not pass that on. These calls fail if it has none.
    let _ = prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL);
    let _ = drop_bounding_capability(CAP_LEASE);
    // Nor can it set the limits of a process whose three group ids differ.
    c::setresgid(u32::MAX, u32::MAX, 65533);
    // Closes `/proc/1/fd`, `/proc/1/mem` and ptrace.
    prctl(PR_SET_DUMPABLE, 0).map(drop)
}

/// Denies the capability to every program that is started from now on.
pub fn drop_bounding_capability(capability: u32) -> io::Result<()> {
    prctl(PR_CAPBSET_DROP, capability.into()).map(drop)
}

/// Gives up a capability, so that neither the guest nor any program that it starts can use it.
pub fn drop_capability(capability: u32) -> io::Result<()> {
    // Changing the bounding set needs CAP_SETPCAP. With `no_new_privs`, that set does not matter.
    if let Err(error) = drop_bounding_capability(capability)
        && prctl(PR_GET_NO_NEW_PRIVS, 0)? == 0
    {
        return Err(error);
    }
    // This also removes it from the ambient set.
    change_capabilities(|sets| *sets = sets.map(|set| set & !(1 << capability)))
}

/// Drops every bounding capability whose bit is not set in `kept`. It allocates nothing.
pub fn limit_bounding_capabilities(kept: u64) -> io::Result<()> {
    for capability in (0..u64::BITS).filter(|bit| kept & (1 << bit) == 0) {
        match drop_bounding_capability(capability) {
            // The kernel has no more capabilities.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
            dropped => dropped?,
        }
    }
    Ok(())
}

/// Lets processes that call `become_user` listen on ports below 1024.
pub fn inherit_low_port_capability() -> io::Result<()> {
    change_capabilities(|[_, _, inheritable]| *inheritable |= 1 << CAP_NET_BIND_SERVICE)
}

/// Changes the first 32 capabilities in the effective, permitted and inheritable sets.
fn change_capabilities(change: impl FnOnce(&mut [u32; 3])) -> io::Result<()> {
    let mut header = [CAPABILITY_VERSION_3, 0];
    let mut sets = [[0; 3]; 2];
    // SAFETY: the arrays have the layouts of this version's header and data.
    checked(unsafe { c::capget(&mut header, &mut sets) })?;
    change(&mut sets[0]);
    // SAFETY: as above.
    checked(unsafe { c::capset(&mut header, &sets) }).map(drop)
}

pub fn is_capability_dropped(capability: u32) -> bool {
    prctl(PR_CAPBSET_READ, capability.into()).is_ok_and(|is_allowed| is_allowed == 0)
}

pub fn set_no_new_privileges() -> io::Result<()> {
    prctl(PR_SET_NO_NEW_PRIVS, 1).map(drop)
}

pub fn unshare_user_and_network() -> io::Result<()> {
    checked(c::unshare(CLONE_NEWUSER | CLONE_NEWNET)).map(drop)
}

/// It allocates nothing, so a forked child may call it.
pub fn bring_up_loopback() -> io::Result<()> {
    let socket = std::net::UdpSocket::bind((std::net::Ipv4Addr::UNSPECIFIED, 0))?;
    let mut request = [0; IFREQ_BYTES];
    request[..2].copy_from_slice(b"lo");
    request[IFREQ_FLAGS_OFFSET] = IFF_UP;
    // SAFETY: the array has the layout of `ifreq`.
    checked(unsafe { c::ioctl(socket.as_raw_fd(), SIOCSIFFLAGS, request.as_ptr()) }).map(drop)
}

pub fn install_seccomp_filter(filter: &[Instruction]) -> io::Result<()> {
    let program: FilterProgram = [filter.len(), filter.as_ptr() as usize];
    // SAFETY: the array has the layout of `sock_fprog`, and the kernel copies the filter.
    checked(unsafe { c::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program.as_ptr()) }).map(drop)
}

/// A descriptor that is readable when a child has ended, or a process waits for a lease.
pub fn child_signals() -> io::Result<File> {
    let mut set = [0; 16];
    set[0] = 1 << (SIGCHLD - 1) | 1 << (SIGIO - 1);
    set_signal_mask(&set)?;
    // SAFETY: the set is as large as the C library's.
    owned(unsafe { c::signalfd(-1, &set, O_NONBLOCK | O_CLOEXEC) })
}

/// Runs between fork and exec. Starts a session, and duplicates descriptors as (from, to).
pub fn enter_child(moves: &[(RawFd, RawFd)]) -> io::Result<()> {
    c::setsid();
    set_signal_mask(&[0; 16])?;
    move_descriptors(moves)
}

/// Duplicates descriptors as (from, to). Nothing may still use a descriptor that is replaced.
pub fn move_descriptors(moves: &[(RawFd, RawFd)]) -> io::Result<()> {
    for &(from, to) in moves {
        // SAFETY: the caller guarantees that no replaced descriptor is in use.
        checked(unsafe { c::dup3(from, to, 0) })?;
    }
    Ok(())
}

/// Runs between fork and exec. Without `groups` the child keeps the guest's.
pub fn become_user(ids: Option<(u32, u32)>, groups: Option<&[u32]>) -> io::Result<()> {
    if let Some(groups) = groups {
        set_groups(groups)?;
    }
    if let Some((uid, gid)) = ids {
        prctl(PR_SET_KEEPCAPS, 1)?;
        checked(c::setgid(gid))?;
        checked(c::setuid(uid))?;
        // A sandbox with one uid fakes these calls.
        if geteuid() != uid {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        // It fails unless `inherit_low_port_capability` came first. `exec` drops every other
        // capability.
        let _ = prctl_with(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_NET_BIND_SERVICE);
    }
    Ok(())
}

pub fn take_lowest_priority() -> io::Result<()> {
    checked(c::nice(19)).map(drop)
}

pub fn set_groups(groups: &[u32]) -> io::Result<()> {
    // SAFETY: the count is the slice's.
    checked(unsafe { c::setgroups(groups.len(), groups.as_ptr()) }).map(drop)
}

pub enum Reaped {
    Child { pid: i32, exit_code: i32 },
    NoneEnded,
    NoChildren,
}

pub fn reap(block: bool) -> Reaped {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    match unsafe { c::waitpid(-1, &mut status, WALL | if block { 0 } else { WNOHANG }) } {
        -1 => Reaped::NoChildren,
        0 => Reaped::NoneEnded,
        pid => {
            let exit_code = match status & 0x7f {
                0 => (status >> 8) & 0xff,
                signal => 128 + signal,
            };
            Reaped::Child { pid, exit_code }
        }
    }
}

pub fn poll(fds: &mut [PollFd], timeout: Option<Duration>) {
    let milliseconds = timeout
        .map_or(-1, |time| c_int::try_from(time.as_micros().div_ceil(1000)).unwrap_or(c_int::MAX));
    // SAFETY: the count is the slice's. On failure nothing is marked ready, and callers loop.
    unsafe { c::poll(fds.as_mut_ptr(), fds.len() as c_ulong, milliseconds) };
}

pub fn set_nonblocking(file: &File) -> io::Result<()> {
    // SAFETY: the command takes an integer.
    checked(unsafe { c::fcntl(file.as_raw_fd(), F_SETFL, O_NONBLOCK) }).map(drop)
}

pub fn take_write_lease(file: &File) -> io::Result<()> {
    // SAFETY: the command takes an integer.
    checked(unsafe { c::fcntl(file.as_raw_fd(), F_SETLEASE, F_WRLCK) }).map(drop)
}

/// The file's lease type or, while a process waits for it, the type to downgrade it to.
pub fn lease_kind(file: &File) -> c_int {
    // SAFETY: the command takes no argument.
    unsafe { c::fcntl(file.as_raw_fd(), F_GETLEASE) }
}

fn ioctl_integer(file: &File, request: c_ulong) -> u64 {
    let mut value = 0u64;
    // SAFETY: the requests used in this file write at most eight bytes.
    unsafe { c::ioctl(file.as_raw_fd(), request, &raw mut value) };
    value
}

pub fn bytes_waiting(pipe: &File) -> usize {
    ioctl_integer(pipe, FIONREAD) as usize
}

/// A directory's inode flags, and the size of its list of extended attributes.
pub fn hidden_attributes(dir: &File) -> (u64, isize) {
    // SAFETY: with a size of 0 nothing is written.
    let attributes = unsafe { c::flistxattr(dir.as_raw_fd(), ptr::null_mut(), 0) };
    (ioctl_integer(dir, FS_IOC_GETFLAGS), attributes)
}

/// Hundredths of a second since boot, the unit of a process's start time.
pub fn boot_ticks() -> u64 {
    let mut time = [0; 2];
    // SAFETY: the array has the layout of `timespec`.
    unsafe { c::clock_gettime(CLOCK_BOOTTIME, &mut time) };
    (time[0] * 100 + time[1] / 10_000_000) as u64
}

pub fn set_niceness(thread: i32, niceness: i32) {
    c::setpriority(PRIO_PROCESS, thread as u32, niceness);
}

pub fn page_bytes() -> u64 {
    c::sysconf(SC_PAGESIZE) as u64
}

#[derive(Default)]
pub struct DiskSpace {
    pub total: u64,
    pub used: u64,
    pub available: u64,
}

pub fn disk_space(path: &Path) -> io::Result<DiskSpace> {
    let mut stats = [0; 16];
    // SAFETY: the array is larger than `statvfs`, whose first fields are eight bytes each.
    checked(unsafe { c::statvfs(c_path(path)?.as_ptr(), &mut stats) })?;
    let [_, block, blocks, free, available, ..] = stats;
    Ok(DiskSpace {
        total: block * blocks,
        used: block * (blocks - free),
        available: block * available,
    })
}

pub fn make_pipe(path: &Path) -> io::Result<()> {
    // SAFETY: the path ends in NUL and outlives the call.
    checked(unsafe { c::mkfifo(c_path(path)?.as_ptr(), 0o600) }).map(drop)
}

/// Removes a System V object; `kind` is its table's name under `/proc/sysvipc`.
pub fn remove_ipc_object(kind: &str, id: c_int) -> io::Result<()> {
    // SAFETY: this command reads and writes no buffer.
    let result = unsafe {
        match kind {
            "shm" => c::shmctl(id, IPC_RMID, ptr::null_mut()),
            "msg" => c::msgctl(id, IPC_RMID, ptr::null_mut()),
            _ => c::semctl(id, 0, IPC_RMID),
        }
    };
    checked(result).map(drop)
}

pub fn new_inotify() -> io::Result<File> {
    owned(c::inotify_init1(O_NONBLOCK | O_CLOEXEC))
}

pub fn add_watch(inotify: &File, path: &Path, mask: u32) -> io::Result<()> {
    // SAFETY: the path ends in NUL and outlives the call.
    checked(unsafe { c::inotify_add_watch(inotify.as_raw_fd(), c_path(path)?.as_ptr(), mask) })
        .map(drop)
}

/// The guest's I/O priority.
pub fn io_priority() -> c_long {
    // SAFETY: the call takes integers only.
    unsafe { c::syscall(SYS_IOPRIO_GET, IOPRIO_WHO_PROCESS, 0u64) }
}

/// The set of cores on which the guest may run.
pub fn allowed_cores() -> CpuSet {
    let mut cores = [0; 16];
    // SAFETY: the size is the array's.
    unsafe { c::syscall(SYS_SCHED_GETAFFINITY, 0u64, size_of_val(&cores), cores.as_mut_ptr()) };
    cores
}
