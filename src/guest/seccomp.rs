//! The system calls that a pod or a native sandbox may not make. Capabilities restrict the rest.
//!
//! A runtime's default filter forbids creating the namespace that isolates a pod's network, so
//! this filter replaces it once that namespace exists.

use super::sys::Instruction;

const fn by_arch(x86_64: u32, aarch64: u32) -> u32 {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

const AUDIT_ARCH: u32 = by_arch(0xc000_003e, 0xc000_00b7);
const DENIED: &[u32] = &[
    // New namespaces. The flags of `clone3` can't be inspected.
    by_arch(272, 97),  // unshare
    by_arch(308, 268), // setns
    435,               // clone3
    // State that a reset would not clear.
    by_arch(248, 217), // add_key
    by_arch(249, 218), // request_key
    by_arch(250, 219), // keyctl
    // Large parts of the kernel that tasks don't need.
    by_arch(103, 116), // syslog
    by_arch(298, 241), // perf_event_open
    by_arch(321, 280), // bpf
    by_arch(323, 282), // userfaultfd
    425,               // io_uring_setup
];
/// Calls that are denied if an argument passes a test: (call, argument index, test, operand).
const DENIED_WITH: &[(u32, u32, u16, u32)] = &[
    (by_arch(56, 220), 0, HAS_BIT, 0x1000_0000), // clone(CLONE_NEWUSER)
    // No network namespace confines these.
    (by_arch(41, 198), 0, EQUALS, 38), // socket(AF_ALG)
    (by_arch(41, 198), 0, EQUALS, 40), // socket(AF_VSOCK)
    // These could starve a guest (pid 1) that runs as the same user, with no extra capability.
    (by_arch(302, 261), 0, EQUALS, 1), // prlimit
    (by_arch(141, 140), 1, EQUALS, 1), // setpriority
    (by_arch(141, 140), 0, EQUALS, 2), // setpriority(PRIO_USER)
    (by_arch(144, 119), 0, EQUALS, 1), // sched_setscheduler
    (by_arch(203, 122), 0, EQUALS, 1), // sched_setaffinity
    (by_arch(314, 274), 0, EQUALS, 1), // sched_setattr
];

// BPF opcodes.
const LOAD: u16 = 0x20;
const EQUALS: u16 = 0x15;
const HAS_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;
// Offsets in `seccomp_data`.
const CALL_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;
// Filter results.
const FAIL_WITH_ENOSYS: u32 = 0x0005_0000 | 38;
const ALLOW: u32 = 0x7fff_0000;
/// Set in the call numbers of the x32 ABI.
const X32_BIT: u32 = 0x4000_0000;

/// Builds the filter. Denied calls fail with `ENOSYS`, so that programs use their fallbacks.
pub fn filter(also_denied: &[u32]) -> Vec<Instruction> {
    let plain = |code, value| Instruction { code, if_true: 0, if_false: 0, value };
    let or_skip = |test, value, if_false| Instruction { if_false, ..plain(test, value) };
    let load_call = plain(LOAD, CALL_OFFSET);
    let deny = plain(RETURN, FAIL_WITH_ENOSYS);

    let mut filter = vec![
        plain(LOAD, ARCH_OFFSET),
        Instruction { if_true: 1, ..plain(EQUALS, AUDIT_ARCH) },
        deny,
    ];
    filter.extend([load_call, or_skip(HAS_BIT, X32_BIT, 1), deny]);
    for &call in DENIED.iter().chain(also_denied) {
        filter.extend([or_skip(EQUALS, call, 1), deny]);
    }
    for &(call, index, test, value) in DENIED_WITH {
        let load_argument = plain(LOAD, ARGUMENTS_OFFSET + 8 * index);
        filter.extend([load_call, or_skip(EQUALS, call, 3)]);
        filter.extend([load_argument, or_skip(test, value, 1), deny]);
    }
    filter.push(plain(RETURN, ALLOW));
    filter
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::mem::offset_of;

    #[test]
    fn denied_calls_match_libc() {
        let expected = [
            libc::SYS_unshare,
            libc::SYS_setns,
            libc::SYS_clone3,
            libc::SYS_add_key,
            libc::SYS_request_key,
            libc::SYS_keyctl,
            libc::SYS_syslog,
            libc::SYS_perf_event_open,
            libc::SYS_bpf,
            libc::SYS_userfaultfd,
            libc::SYS_io_uring_setup,
        ];
        assert_eq!(DENIED, expected.map(|call| call as u32));
    }

    #[test]
    fn conditionally_denied_calls_match_libc() {
        const GUEST_PID: u32 = 1;
        let expected = [
            (libc::SYS_clone, 0, HAS_BIT, libc::CLONE_NEWUSER as u32),
            (libc::SYS_socket, 0, EQUALS, libc::AF_ALG as u32),
            (libc::SYS_socket, 0, EQUALS, libc::AF_VSOCK as u32),
            (libc::SYS_prlimit64, 0, EQUALS, GUEST_PID),
            (libc::SYS_setpriority, 1, EQUALS, GUEST_PID),
            (libc::SYS_setpriority, 0, EQUALS, i64::from(libc::PRIO_USER) as u32),
            (libc::SYS_sched_setscheduler, 0, EQUALS, GUEST_PID),
            (libc::SYS_sched_setaffinity, 0, EQUALS, GUEST_PID),
            (libc::SYS_sched_setattr, 0, EQUALS, GUEST_PID),
        ];
        let expected = expected.map(|(call, index, test, value)| (call as u32, index, test, value));
        assert_eq!(DENIED_WITH, expected);
    }

    #[test]
    fn opcodes_and_results_match_libc() {
        assert_eq!(u32::from(LOAD), libc::BPF_LD | libc::BPF_W | libc::BPF_ABS);
        assert_eq!(u32::from(EQUALS), libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K);
        assert_eq!(u32::from(HAS_BIT), libc::BPF_JMP | libc::BPF_JSET | libc::BPF_K);
        assert_eq!(u32::from(RETURN), libc::BPF_RET | libc::BPF_K);
        assert_eq!(FAIL_WITH_ENOSYS, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
        assert_eq!(ALLOW, libc::SECCOMP_RET_ALLOW);
    }

    #[test]
    fn offsets_match_libc() {
        assert_eq!(CALL_OFFSET as usize, offset_of!(libc::seccomp_data, nr));
        assert_eq!(ARCH_OFFSET as usize, offset_of!(libc::seccomp_data, arch));
        assert_eq!(ARGUMENTS_OFFSET as usize, offset_of!(libc::seccomp_data, args));
    }

    #[test]
    fn the_audit_architecture_names_this_machine() {
        const LITTLE_ENDIAN_64_BIT: u32 = 0xc000_0000;
        let machine = by_arch(libc::EM_X86_64.into(), libc::EM_AARCH64.into());
        assert_eq!(AUDIT_ARCH, LITTLE_ENDIAN_64_BIT | machine);
    }
}
