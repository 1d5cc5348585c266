//! The system calls that a pod or a native sandbox may not make. Capabilities bar the rest.
//!
//! A runtime's default filter forbids the namespace that cuts a pod's network, so this one takes its
//! place once that is made.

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
    // State that a reset would not reach.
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
/// Each call, the index of an argument, and the test that it must not pass.
const DENIED_WITH: &[(u32, u32, u16, u32)] = &[
    (by_arch(56, 220), 0, HAS_BIT, 0x1000_0000), // clone(CLONE_NEWUSER)
    // No network namespace confines these.
    (by_arch(41, 198), 0, EQUALS, 38), // socket(AF_ALG)
    (by_arch(41, 198), 0, EQUALS, 40), // socket(AF_VSOCK)
    // Ways to starve a guest that is the same user, and has no capability to tell it apart.
    (by_arch(302, 261), 0, EQUALS, 1), // prlimit
    (by_arch(141, 140), 1, EQUALS, 1), // setpriority
    (by_arch(141, 140), 0, EQUALS, 2), // setpriority(PRIO_USER)
    (by_arch(144, 119), 0, EQUALS, 1), // sched_setscheduler
    (by_arch(203, 122), 0, EQUALS, 1), // sched_setaffinity
    (by_arch(314, 274), 0, EQUALS, 1), // sched_setattr
];

const EQUALS: u16 = 0x15;
const HAS_BIT: u16 = 0x45;

/// Denied calls look as if the kernel lacked them, so that programs use their fallbacks.
pub fn filter(also_denied: &[u32]) -> Vec<Instruction> {
    const X32_BIT: u32 = 0x4000_0000;
    let plain = |code, value| Instruction { code, if_true: 0, if_false: 0, value };
    let load = |offset| plain(0x20, offset);
    let (load_call, load_arch) = (load(0), load(4));
    let [deny, allow] = [0x0005_0000 | 38, 0x7fff_0000].map(|action| plain(0x06, action));
    let or_skip = |test, value, if_false| Instruction { if_false, ..plain(test, value) };

    let mut filter = vec![load_arch, Instruction { if_true: 1, ..plain(EQUALS, AUDIT_ARCH) }, deny];
    filter.extend([load_call, or_skip(HAS_BIT, X32_BIT, 1), deny]);
    filter.extend(
        DENIED.iter().chain(also_denied).flat_map(|&call| [or_skip(EQUALS, call, 1), deny]),
    );
    filter.extend(DENIED_WITH.iter().flat_map(|&(call, index, test, value)| {
        [load_call, or_skip(EQUALS, call, 3), load(16 + 8 * index), or_skip(test, value, 1), deny]
    }));
    filter.push(allow);
    filter
}
