//! The system calls that a sandbox may not make, unless Docker's own filter applies. Capabilities
//! restrict the rest.
//!
//! A runtime's default filter forbids creating the namespace that isolates a pod's network, so
//! this filter replaces it once that namespace exists.

use super::sys::{self, Instruction};

/// What happens when a program makes one system call.
#[derive(Clone, Copy)]
pub struct Rule {
    /// The call's number on this architecture, and for 32-bit x86 programs.
    numbers: [Option<u32>; 2],
    /// If present, the rule applies only when an argument passes a test: (index, test, operand).
    condition: Option<(u32, u16, u32)>,
    result: u32,
}

const IS_X86_64: bool = cfg!(target_arch = "x86_64");
/// In place of a call that an architecture lacks.
const NONE: u32 = u32::MAX;

/// Denied calls fail with `ENOSYS`, so that programs use their fallbacks.
const fn deny(x86_64: u32, aarch64: u32, i386: u32) -> Rule {
    const fn known(number: u32) -> Option<u32> {
        if number == NONE { None } else { Some(number) }
    }
    let numbers = [known(if IS_X86_64 { x86_64 } else { aarch64 }), known(i386)];
    Rule { numbers, condition: None, result: FAIL_WITH_ENOSYS }
}

/// Faked calls succeed, and do nothing.
const fn fake(x86_64: u32, aarch64: u32) -> Rule {
    Rule { result: FAIL_WITH, ..deny(x86_64, aarch64, NONE) }
}

impl Rule {
    const fn when(self, argument: u32, test: u16, operand: u32) -> Self {
        Self { condition: Some((argument, test, operand)), ..self }
    }
}

const ALWAYS: &[Rule] = &[
    // New namespaces. The flags of `clone3` can't be inspected.
    deny(272, 97, 310),                               // unshare
    deny(308, 268, 346),                              // setns
    deny(435, 435, 435),                              // clone3
    deny(56, 220, 120).when(0, HAS_BIT, 0x1000_0000), // clone(CLONE_NEWUSER)
    // State that a reset would not clear.
    deny(248, 217, 286), // add_key
    deny(249, 218, 287), // request_key
    deny(250, 219, 288), // keyctl
    // Large parts of the kernel that tasks don't need.
    deny(103, 116, 103), // syslog
    deny(298, 241, 336), // perf_event_open
    deny(321, 280, 357), // bpf
    deny(323, 282, 374), // userfaultfd
    deny(425, 425, 425), // io_uring_setup
    // No network namespace confines these. The arguments of `socketcall` can't be inspected.
    deny(41, 198, 359).when(0, EQUALS, 38),   // socket(AF_ALG)
    deny(41, 198, 359).when(0, EQUALS, 40),   // socket(AF_VSOCK)
    deny(NONE, NONE, 102).when(0, EQUALS, 1), // socketcall(SYS_SOCKET)
    // These could starve a guest (pid 1) that runs as the same user, with no extra capability.
    deny(302, 261, 340).when(0, EQUALS, 1), // prlimit
    deny(141, 140, 97).when(1, EQUALS, 1),  // setpriority
    deny(141, 140, 97).when(0, EQUALS, 2),  // setpriority(PRIO_USER)
    deny(144, 119, 156).when(0, EQUALS, 1), // sched_setscheduler
    deny(203, 122, 241).when(0, EQUALS, 1), // sched_setaffinity
    deny(314, 274, 351).when(0, EQUALS, 1), // sched_setattr
];

/// New mounts. They also need a capability that no command has.
pub const NO_MOUNTS: &[Rule] = &[
    deny(165, 40, 21),   // mount
    deny(430, 430, 430), // fsopen
    deny(428, 428, 428), // open_tree
    deny(304, 265, 342), // open_by_handle_at
];

/// For a polled memory limit, which can't see the files that these create.
pub const NO_MEMORY_FILES: &[Rule] = &[
    deny(319, 279, 356), // memfd_create
    deny(447, 447, 447), // memfd_secret
];

/// For a CPU limit that is a set of cores.
pub const NO_AFFINITY: &[Rule] = &[deny(203, 122, 241)];

/// For a sandbox with one uid, in which `dpkg`, `tar` and `su` would otherwise fail.
pub const FAKED_USERS: &[Rule] = &[
    fake(92, NONE), // chown
    fake(94, NONE), // lchown
    fake(93, 55),   // fchown
    fake(260, 54),  // fchownat
    fake(105, 146), // setuid
    fake(106, 144), // setgid
    fake(113, 145), // setreuid
    fake(114, 143), // setregid
    fake(117, 147), // setresuid
    fake(119, 149), // setresgid
    fake(116, 159), // setgroups
];

/// The ABIs that programs may use, in the order of `Rule::numbers`.
const AUDIT_ARCHES: &[u32] = if IS_X86_64 { &[0xc000_003e, 0x4000_0003] } else { &[0xc000_00b7] };

// BPF opcodes.
const LOAD: u16 = 0x20;
const JUMP: u16 = 0x05;
const EQUALS: u16 = 0x15;
const HAS_BIT: u16 = 0x45;
const RETURN: u16 = 0x06;
// Offsets in `seccomp_data`.
const CALL_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;
// Filter results.
const FAIL_WITH: u32 = 0x0005_0000;
const FAIL_WITH_ENOSYS: u32 = FAIL_WITH | 38;
const ALLOW: u32 = 0x7fff_0000;
/// Set in the call numbers of the x32 ABI.
const X32_BIT: u32 = 0x4000_0000;

fn plain(code: u16, value: u32) -> Instruction {
    Instruction { code, if_true: 0, if_false: 0, value }
}

fn test_or_skip(test: u16, value: u32, if_false: u8) -> Instruction {
    Instruction { if_false, ..plain(test, value) }
}

/// Builds a filter of the rules for every sandbox, and the `extra` ones.
pub fn filter(extra: &[Rule]) -> Vec<Instruction> {
    let mut filter = vec![plain(LOAD, ARCH_OFFSET)];
    for (abi, &arch) in AUDIT_ARCHES.iter().enumerate() {
        let checks = checks_for_abi(abi, ALWAYS.iter().chain(extra));
        filter.push(Instruction { if_true: 1, ..plain(EQUALS, arch) });
        filter.push(plain(JUMP, checks.len() as u32));
        filter.extend(checks);
    }
    filter.push(plain(RETURN, FAIL_WITH_ENOSYS));
    filter
}

/// Installs the filter by means of `CAP_SYS_ADMIN`, and then gives that up. The other way,
/// `no_new_privs`, would break `sudo`.
pub fn install_with_capability() -> std::io::Result<()> {
    sys::install_seccomp_filter(&filter(NO_MOUNTS))?;
    sys::drop_capability(sys::CAP_SYS_ADMIN)
}

fn checks_for_abi<'a>(abi: usize, rules: impl Iterator<Item = &'a Rule>) -> Vec<Instruction> {
    let load_call = plain(LOAD, CALL_OFFSET);
    let mut checks =
        vec![load_call, test_or_skip(HAS_BIT, X32_BIT, 1), plain(RETURN, FAIL_WITH_ENOSYS)];
    for rule in rules {
        let Some(call) = rule.numbers[abi] else { continue };
        let result = plain(RETURN, rule.result);
        match rule.condition {
            None => checks.extend([test_or_skip(EQUALS, call, 1), result]),
            Some((index, test, operand)) => checks.extend([
                test_or_skip(EQUALS, call, 4),
                plain(LOAD, ARGUMENTS_OFFSET + 8 * index),
                test_or_skip(test, operand, 1),
                result,
                load_call,
            ]),
        }
    }
    checks.push(plain(RETURN, ALLOW));
    checks
}

#[cfg(test)]
mod tests {
    use super::*;
    use libc::*;
    use std::mem::offset_of;

    /// Runs a filter as the kernel does.
    fn result_of(filter: &[Instruction], arch: u32, call: c_long, arguments: [u32; 2]) -> u32 {
        let (mut at, mut loaded) = (0, 0);
        loop {
            let Instruction { code, if_true, if_false, value } = filter[at];
            let branch = |holds| usize::from(if holds { if_true } else { if_false });
            at += 1;
            match code {
                LOAD if value == CALL_OFFSET => loaded = call as u32,
                LOAD if value == ARCH_OFFSET => loaded = arch,
                LOAD => loaded = arguments[(value - ARGUMENTS_OFFSET) as usize / 8],
                JUMP => at += value as usize,
                EQUALS => at += branch(loaded == value),
                HAS_BIT => at += branch(loaded & value != 0),
                _ => return value,
            }
        }
    }

    /// The calls of this architecture that get `result` with these arguments.
    fn calls_with(result: u32, extra: &[Rule], arguments: [u32; 2]) -> Vec<c_long> {
        let filter = filter(extra);
        let has_result = |call: &_| result_of(&filter, AUDIT_ARCHES[0], *call, arguments) == result;
        (0..1000).filter(has_result).collect()
    }

    fn denied_besides_the_usual(extra: &[Rule], arguments: [u32; 2]) -> Vec<c_long> {
        let usual = calls_with(FAIL_WITH_ENOSYS, &[], [0, 0]);
        let mut denied = calls_with(FAIL_WITH_ENOSYS, extra, arguments);
        denied.retain(|call| !usual.contains(call));
        denied
    }

    fn sorted(calls: &[c_long]) -> Vec<c_long> {
        let mut calls = calls.to_vec();
        calls.sort();
        calls
    }

    #[test]
    fn denied_calls_match_libc() {
        let expected = [
            SYS_unshare,
            SYS_setns,
            SYS_clone3,
            SYS_add_key,
            SYS_request_key,
            SYS_keyctl,
            SYS_syslog,
            SYS_perf_event_open,
            SYS_bpf,
            SYS_userfaultfd,
            SYS_io_uring_setup,
        ];
        assert_eq!(calls_with(FAIL_WITH_ENOSYS, &[], [0, 0]), sorted(&expected));
        for (rules, expected) in [
            (NO_MOUNTS, &[SYS_mount, SYS_fsopen, SYS_open_tree, SYS_open_by_handle_at][..]),
            (NO_MEMORY_FILES, &[SYS_memfd_create, SYS_memfd_secret]),
            (NO_AFFINITY, &[SYS_sched_setaffinity]),
        ] {
            assert_eq!(denied_besides_the_usual(rules, [0, 0]), sorted(expected));
        }
    }

    #[test]
    fn conditionally_denied_calls_match_libc() {
        const GUEST_PID: u32 = 1;
        let on_guest =
            [SYS_prlimit64, SYS_sched_setscheduler, SYS_sched_setaffinity, SYS_sched_setattr];
        for (arguments, expected) in [
            ([CLONE_NEWUSER as u32 | 17, 0], &[SYS_clone][..]),
            ([AF_ALG as u32, 0], &[SYS_socket]),
            ([AF_VSOCK as u32, 0], &[SYS_socket]),
            ([GUEST_PID, 0], &on_guest),
            ([0, GUEST_PID], &[SYS_setpriority]),
            ([i64::from(PRIO_USER) as u32, 0], &[SYS_setpriority]),
        ] {
            assert_eq!(denied_besides_the_usual(&[], arguments), sorted(expected));
        }
    }

    #[test]
    fn faked_calls_match_libc() {
        let mut expected = vec![SYS_fchown, SYS_fchownat, SYS_setuid, SYS_setgid, SYS_setgroups];
        expected.extend([SYS_setreuid, SYS_setregid, SYS_setresuid, SYS_setresgid]);
        #[cfg(target_arch = "x86_64")]
        expected.extend([SYS_chown, SYS_lchown]);
        assert_eq!(calls_with(FAIL_WITH, FAKED_USERS, [0, 0]), sorted(&expected));
    }

    #[test]
    fn other_abis_are_denied() {
        let filter = filter(&[]);
        assert_eq!(result_of(&filter, 0x4000_0028, SYS_read, [0, 0]), FAIL_WITH_ENOSYS);
        let x32_read = SYS_read | c_long::from(X32_BIT);
        assert_eq!(result_of(&filter, AUDIT_ARCHES[0], x32_read, [0, 0]), FAIL_WITH_ENOSYS);
    }

    /// The kernel's headers come with the C library, which the build needs too.
    #[test]
    #[cfg(target_arch = "x86_64")]
    fn the_numbers_for_32_bit_programs_match_the_kernels_headers() {
        let numbers = |bits: u32| {
            let dirs = ["/usr/include/x86_64-linux-gnu", "/usr/include"].into_iter();
            let mut files = dirs.map(|dir| format!("{dir}/asm/unistd_{bits}.h"));
            let text = files.find_map(|path| std::fs::read_to_string(path).ok()).unwrap();
            let pairs = text.lines().filter_map(|line| {
                let (name, number) = line.strip_prefix("#define __NR_")?.split_once(' ')?;
                Some((number.parse::<u32>().ok()?, name.to_string()))
            });
            pairs.collect::<std::collections::HashMap<_, _>>()
        };
        let (names_64, names_32) = (numbers(64), numbers(32));
        for rule in [ALWAYS, NO_MOUNTS, NO_MEMORY_FILES, NO_AFFINITY].concat() {
            let name_32 = names_32.get(&rule.numbers[1].unwrap()).map(String::as_str);
            match rule.numbers[0] {
                Some(number) => assert_eq!(names_64.get(&number).map(String::as_str), name_32),
                None => assert_eq!(name_32, Some("socketcall")),
            }
        }
    }

    #[test]
    fn opcodes_and_results_match_libc() {
        assert_eq!(u32::from(LOAD), BPF_LD | BPF_W | BPF_ABS);
        assert_eq!(u32::from(JUMP), BPF_JMP | BPF_JA);
        assert_eq!(u32::from(EQUALS), BPF_JMP | BPF_JEQ | BPF_K);
        assert_eq!(u32::from(HAS_BIT), BPF_JMP | BPF_JSET | BPF_K);
        assert_eq!(u32::from(RETURN), BPF_RET | BPF_K);
        assert_eq!(FAIL_WITH_ENOSYS, SECCOMP_RET_ERRNO | ENOSYS as u32);
        assert_eq!(ALLOW, SECCOMP_RET_ALLOW);
    }

    #[test]
    fn offsets_match_libc() {
        assert_eq!(CALL_OFFSET as usize, offset_of!(seccomp_data, nr));
        assert_eq!(ARCH_OFFSET as usize, offset_of!(seccomp_data, arch));
        assert_eq!(ARGUMENTS_OFFSET as usize, offset_of!(seccomp_data, args));
    }

    #[test]
    fn the_audit_architecture_names_this_machine() {
        const LITTLE_ENDIAN_64_BIT: u32 = 0xc000_0000;
        let machine = if IS_X86_64 { EM_X86_64 } else { EM_AARCH64 };
        assert_eq!(AUDIT_ARCHES[0], LITTLE_ENDIAN_64_BIT | u32::from(machine));
    }
}
