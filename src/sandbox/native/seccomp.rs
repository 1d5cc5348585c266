//! The system calls that a native sandbox may not make.

use anyhow::Result;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use std::collections::BTreeMap;

const DENIED: &[libc::c_long] = &[
    // New namespaces and mounts. The flags of `clone3` can't be inspected.
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_clone3,
    libc::SYS_mount,
    libc::SYS_fsopen,
    libc::SYS_open_tree,
    libc::SYS_open_by_handle_at,
    // State that a reset would not reach.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // Ways round the limits on memory and cores.
    libc::SYS_memfd_create,
    libc::SYS_memfd_secret,
    libc::SYS_sched_setaffinity,
    // Large parts of the kernel that tasks don't need.
    libc::SYS_bpf,
    libc::SYS_io_uring_setup,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

/// Denied calls look as if the kernel lacked them, so that programs use their fallbacks.
pub fn filter() -> Result<BpfProgram> {
    let first_argument = |test, value: i32| {
        let condition = SeccompCondition::new(0, SeccompCmpArgLen::Dword, test, value as u64)?;
        SeccompRule::new(vec![condition])
    };
    let is = |value| first_argument(SeccompCmpOp::Eq, value);
    let new_user = SeccompCmpOp::MaskedEq(libc::CLONE_NEWUSER as u64);

    let mut rules: BTreeMap<_, _> = DENIED.iter().map(|&call| (call, Vec::new())).collect();
    rules.insert(libc::SYS_clone, vec![first_argument(new_user, libc::CLONE_NEWUSER)?]);
    // The guest's own limits.
    rules.insert(libc::SYS_prlimit64, vec![is(1)?]);
    // No network namespace confines these.
    rules.insert(libc::SYS_socket, vec![is(libc::AF_VSOCK)?, is(libc::AF_ALG)?]);
    if cfg!(target_arch = "x86_64") {
        const X32: libc::c_long = 0x4000_0000;
        rules.extend(rules.clone().into_iter().map(|(call, rule)| (call | X32, rule)));
    }

    let deny = SeccompAction::Errno(libc::ENOSYS as u32);
    let architecture = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, SeccompAction::Allow, deny, architecture)?.try_into()?)
}
