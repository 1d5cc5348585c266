//! Starts a child in new namespaces without copying the runner's memory.
//!
//! After a `fork`, each page that the runner writes is copied, and that took a quarter of the time
//! of a short episode. The C library has no `vfork` that takes namespaces or a cgroup.

use rustix::process::Pid;
use std::arch::asm;
use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicI32;

/// `libc` gives this flag a type that is too small for it.
const CLONE_INTO_CGROUP: u64 = 1 << 33;

/// Runs `child` in a new process, and returns once that has called `exec` or exited. The kernel
/// stores its pid in `pid` before it starts, for other threads to read.
///
/// # Safety
/// The child shares the runner's memory and this thread's stack. It may only make system calls: it
/// must not allocate, lock or panic.
pub unsafe fn vfork_into<F: FnMut() -> Infallible>(
    namespaces: libc::c_int,
    cgroup: Option<&File>,
    pid: &AtomicI32,
    mut child: F,
) -> io::Result<Pid> {
    extern "C" fn enter<F: FnMut() -> Infallible>(child: &mut F) -> ! {
        match child() {}
    }

    let flags = namespaces | libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PARENT_SETTID;
    let arguments = libc::clone_args {
        flags: flags as u64 | cgroup.map_or(0, |_| CLONE_INTO_CGROUP),
        cgroup: cgroup.map_or(0, |dir| dir.as_raw_fd() as u64),
        parent_tid: pid.as_ptr() as u64,
        exit_signal: libc::SIGCHLD as u64,
        // SAFETY: zero is a valid value for every field.
        ..unsafe { std::mem::zeroed() }
    };
    let (size, entry) = (size_of_val(&arguments), enter::<F> as extern "C" fn(&mut F) -> !);
    let result: i64;
    // SAFETY: the child calls `enter`, which never returns, so it uses only the part of the stack
    // below this frame. This thread is suspended meanwhile.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall", "test rax, rax", "jnz 2f", "mov rdi, r12", "call r13", "2:",
            inlateout("rax") libc::SYS_clone3 => result,
            in("rdi") &arguments, in("rsi") size, in("r12") &mut child, in("r13") entry,
            out("rcx") _, out("r11") _,
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0", "cbnz x0, 2f", "mov x0, x20", "blr x21", "2:",
            in("x8") libc::SYS_clone3,
            inlateout("x0") &raw const arguments as i64 => result,
            in("x1") size, in("x20") &mut child, in("x21") entry,
        );
    }
    match result as i32 {
        errno @ ..0 => Err(io::Error::from_raw_os_error(-errno)),
        pid => Ok(Pid::from_raw(pid).expect("only the child gets 0")),
    }
}
