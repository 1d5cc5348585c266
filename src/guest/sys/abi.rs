//! Constants and struct layouts of Linux on x86-64 and AArch64. The guest can't depend on `libc`,
//! so they are declared here, and the tests compare them with it.

use std::ffi::{c_int, c_long, c_ulong};
use std::os::fd::RawFd;

pub const AF_INET: c_int = 2;
pub const AF_INET6: c_int = 10;
pub const AF_NETLINK: c_int = 16;
pub const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
pub const CAP_LEASE: u32 = 28;
pub const CAP_MKNOD: u32 = 27;
pub const CAP_NET_ADMIN: u32 = 12;
pub const CAP_NET_BIND_SERVICE: c_ulong = 10;
pub const CAP_SYS_ADMIN: u32 = 21;
pub const CLOCK_BOOTTIME: c_int = 7;
pub const CLONE_NEWNET: c_int = 0x4000_0000;
pub const CLONE_NEWUSER: c_int = 0x1000_0000;
pub const EINPROGRESS: c_int = 115;
pub const ELOOP: c_int = 40;
pub const FIONREAD: c_ulong = 0x541b;
pub const FS_IOC_GETFLAGS: c_ulong = 0x8008_6601;
pub const F_GETLEASE: c_int = 1025;
pub const F_RDLCK: c_int = 0;
pub const F_SETFL: c_int = 4;
pub const F_SETLEASE: c_int = 1024;
pub const F_WRLCK: c_int = 1;
pub const IFF_UP: u8 = 1;
pub const IOPRIO_WHO_PROCESS: u64 = 1;
pub const IPC_RMID: c_int = 0;
pub const M_MMAP_THRESHOLD: c_int = -3;
pub const M_TRIM_THRESHOLD: c_int = -1;
pub const O_CLOEXEC: c_int = 0o2000000;
pub const O_NOCTTY: c_int = 0o400;
pub const O_NOFOLLOW: c_int = if cfg!(target_arch = "x86_64") { 0o400000 } else { 0o100000 };
pub const O_NONBLOCK: c_int = 0o4000;
pub const O_PATH: c_int = 0o10000000;
pub const POLLHUP: i16 = 16;
pub const POLLIN: i16 = 1;
pub const POLLOUT: i16 = 4;
pub const PRIO_PROCESS: c_int = 0;
pub const PR_CAPBSET_DROP: c_int = 24;
pub const PR_CAPBSET_READ: c_int = 23;
pub const PR_CAP_AMBIENT: c_int = 47;
pub const PR_CAP_AMBIENT_CLEAR_ALL: c_ulong = 4;
pub const PR_CAP_AMBIENT_RAISE: c_ulong = 2;
pub const PR_GET_NO_NEW_PRIVS: c_int = 39;
pub const PR_SET_CHILD_SUBREAPER: c_int = 36;
pub const PR_SET_DUMPABLE: c_int = 4;
pub const PR_SET_KEEPCAPS: c_int = 8;
pub const PR_SET_NO_NEW_PRIVS: c_int = 38;
pub const PR_SET_SECCOMP: c_int = 22;
pub const RLIMIT_CORE: c_int = 4;
pub const SC_PAGESIZE: c_int = 30;
pub const SECCOMP_MODE_FILTER: c_ulong = 2;
pub const SIGCHLD: c_int = 17;
pub const SIGCONT: c_int = 18;
pub const SIGHUP: c_int = 1;
pub const SIGINT: c_int = 2;
pub const SIGIO: c_int = 29;
pub const SIGKILL: c_int = 9;
pub const SIGQUIT: c_int = 3;
pub const SIGSTOP: c_int = 19;
pub const SIGTERM: c_int = 15;
pub const SIG_DFL: usize = 0;
pub const SIG_SETMASK: c_int = 2;
pub const SIOCSIFFLAGS: c_ulong = 0x8914;
pub const SOCK_RAW: c_int = 3;
pub const SOCK_STREAM: c_int = 1;
pub const SOL_IP: c_int = 0;
pub const SOL_SOCKET: c_int = 1;
pub const SOL_TCP: c_int = 6;
pub const SO_KEEPALIVE: c_int = 9;
pub const SO_LINGER: c_int = 13;
pub const SO_ORIGINAL_DST: c_int = 80;
pub const SYS_CLOSE_RANGE: c_long = 436;
pub const SYS_IOPRIO_GET: c_long = if cfg!(target_arch = "x86_64") { 252 } else { 31 };
pub const SYS_SCHED_GETAFFINITY: c_long = if cfg!(target_arch = "x86_64") { 204 } else { 123 };
pub const TCP_KEEPIDLE: c_int = 4;
pub const TCP_KEEPINTVL: c_int = 5;
pub const TCP_SYNCNT: c_int = 7;
pub const TIOCGPTN: c_ulong = 0x8004_5430;
pub const TIOCSCTTY: c_ulong = 0x540e;
pub const TIOCSPTLCK: c_ulong = 0x4004_5431;
pub const TIOCSWINSZ: c_ulong = 0x5414;
pub const WALL: c_int = 0x4000_0000;
pub const WNOHANG: c_int = 1;

/// The size of `ifreq`.
pub const IFREQ_BYTES: usize = 40;
pub const IFREQ_FLAGS_OFFSET: usize = 16;

/// `winsize`: rows, columns, and the size in pixels.
pub type WindowSize = [u16; 4];

/// `pollfd`.
#[repr(C)]
pub struct PollFd {
    pub fd: RawFd,
    pub events: i16,
    pub returned: i16,
}

/// `sock_filter`, an instruction of a classic BPF program. A jump skips that many instructions.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub value: u32,
}

/// `sock_fprog`: the number of instructions, and their address.
pub type FilterProgram = [usize; 2];
/// `sigset_t`.
pub type SignalSet = [u64; 16];
/// `cpu_set_t`.
pub type CpuSet = [u64; 16];
/// `rlimit`: the soft limit and the hard limit.
pub type ResourceLimit = [u64; 2];
/// `timespec`: seconds and nanoseconds.
pub type TimeSpec = [i64; 2];
/// `linger`: whether it is enabled, and seconds.
pub type Linger = [c_int; 2];
/// A buffer that is large enough for `statvfs`.
pub type StatVfs = [u64; 16];
/// `__user_cap_header_struct`: the version and the pid.
pub type CapabilityHeader = [u32; 2];
/// Two of `__user_cap_data_struct`: the effective, permitted and inheritable sets.
pub type CapabilityData = [[u32; 3]; 2];

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::thread::CapabilitySet;
    use std::mem::offset_of;

    macro_rules! assert_matches_libc {
        ($($ours:ident = $theirs:ident),+ $(,)?) => {
            $(assert_eq!($ours as i128, libc::$theirs as i128, stringify!($ours));)+
        };
        ($($name:ident),+ $(,)?) => { assert_matches_libc!($($name = $name),+) };
    }

    fn layout<T>() -> (usize, usize) {
        (size_of::<T>(), align_of::<T>())
    }

    #[test]
    fn constants_match_libc() {
        assert_matches_libc! {
            CLOCK_BOOTTIME, CLONE_NEWNET, CLONE_NEWUSER, ELOOP, FIONREAD, FS_IOC_GETFLAGS,
            F_GETLEASE, F_RDLCK, F_SETFL, F_SETLEASE, F_WRLCK, IFF_UP, IPC_RMID, O_CLOEXEC,
            O_NOCTTY, O_NOFOLLOW, O_NONBLOCK, O_PATH, POLLIN, POLLOUT, PRIO_PROCESS,
            PR_CAPBSET_DROP, PR_CAPBSET_READ, PR_CAP_AMBIENT, PR_CAP_AMBIENT_CLEAR_ALL,
            PR_CAP_AMBIENT_RAISE, PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, PR_SET_KEEPCAPS,
            PR_SET_NO_NEW_PRIVS, PR_SET_SECCOMP, RLIMIT_CORE, SECCOMP_MODE_FILTER, SIGCHLD, SIGCONT,
            SIGHUP, SIGINT, SIGIO, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIG_DFL, SIG_SETMASK,
            SIOCSIFFLAGS, SOL_SOCKET, SO_LINGER, WNOHANG,
        }
        assert_matches_libc! {
            AF_NETLINK, PR_GET_NO_NEW_PRIVS, SOCK_RAW, SOL_IP, SOL_TCP, SO_KEEPALIVE,
            SO_ORIGINAL_DST, TCP_KEEPIDLE, TCP_KEEPINTVL,
        }
        assert_matches_libc!(POLLHUP, TIOCSCTTY, TIOCSWINSZ);
        assert_eq!(
            [TIOCGPTN, TIOCSPTLCK],
            [libc::TIOCGPTN as u32, libc::TIOCSPTLCK as u32].map(c_ulong::from)
        );
        assert_matches_libc!(AF_INET, AF_INET6, EINPROGRESS, SOCK_STREAM, TCP_SYNCNT);
        #[cfg(target_env = "gnu")]
        assert_matches_libc!(M_MMAP_THRESHOLD, M_TRIM_THRESHOLD);
        assert_matches_libc!(WALL = __WALL, SC_PAGESIZE = _SC_PAGESIZE);
    }

    #[test]
    fn system_call_numbers_match_libc() {
        assert_matches_libc! {
            SYS_CLOSE_RANGE = SYS_close_range,
            SYS_IOPRIO_GET = SYS_ioprio_get,
            SYS_SCHED_GETAFFINITY = SYS_sched_getaffinity,
        }
    }

    /// `libc` does not define these.
    #[test]
    fn capability_numbers_match_rustix() {
        assert_eq!(1 << CAP_LEASE, CapabilitySet::LEASE.bits());
        assert_eq!(1 << CAP_MKNOD, CapabilitySet::MKNOD.bits());
        assert_eq!(1 << CAP_NET_ADMIN, CapabilitySet::NET_ADMIN.bits());
        assert_eq!(1 << CAP_NET_BIND_SERVICE, CapabilitySet::NET_BIND_SERVICE.bits());
        assert_eq!(1 << CAP_SYS_ADMIN, CapabilitySet::SYS_ADMIN.bits());
    }

    #[test]
    fn sizes_and_alignments_match_libc() {
        assert_eq!(layout::<PollFd>(), layout::<libc::pollfd>());
        assert_eq!(layout::<Instruction>(), layout::<libc::sock_filter>());
        assert_eq!(layout::<FilterProgram>(), layout::<libc::sock_fprog>());
        assert_eq!(layout::<SignalSet>(), layout::<libc::sigset_t>());
        assert_eq!(layout::<CpuSet>(), layout::<libc::cpu_set_t>());
        assert_eq!(layout::<ResourceLimit>(), layout::<libc::rlimit>());
        assert_eq!(layout::<TimeSpec>(), layout::<libc::timespec>());
        assert_eq!(layout::<WindowSize>(), layout::<libc::winsize>());
        assert_eq!(layout::<Linger>(), layout::<libc::linger>());
        assert_eq!(IFREQ_BYTES, size_of::<libc::ifreq>());
        assert!(size_of::<StatVfs>() >= size_of::<libc::statvfs>());
    }

    #[test]
    fn field_offsets_match_libc() {
        assert_eq!(offset_of!(PollFd, fd), offset_of!(libc::pollfd, fd));
        assert_eq!(offset_of!(PollFd, events), offset_of!(libc::pollfd, events));
        assert_eq!(offset_of!(PollFd, returned), offset_of!(libc::pollfd, revents));
        assert_eq!(offset_of!(Instruction, code), offset_of!(libc::sock_filter, code));
        assert_eq!(offset_of!(Instruction, if_true), offset_of!(libc::sock_filter, jt));
        assert_eq!(offset_of!(Instruction, if_false), offset_of!(libc::sock_filter, jf));
        assert_eq!(offset_of!(Instruction, value), offset_of!(libc::sock_filter, k));
        assert_eq!(IFREQ_FLAGS_OFFSET, offset_of!(libc::ifreq, ifr_ifru));
        assert_eq!(offset_of!(libc::sock_fprog, filter), 8);
        assert_eq!(offset_of!(libc::timespec, tv_nsec), 8);
        assert_eq!(offset_of!(libc::linger, l_linger), 4);
        assert_eq!(offset_of!(libc::statvfs, f_frsize), 8);
        assert_eq!(offset_of!(libc::statvfs, f_blocks), 16);
        assert_eq!(offset_of!(libc::statvfs, f_bfree), 24);
        assert_eq!(offset_of!(libc::statvfs, f_bavail), 32);
    }
}
