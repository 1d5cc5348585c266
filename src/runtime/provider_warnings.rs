//! What the operator is told about a chosen provider.

use crate::sandbox::{BoundSpec, Provider, SandboxConfig};
use std::sync::Once;

pub(super) fn log_provider(chosen: &BoundSpec, sandbox: &SandboxConfig) {
    let note = if !chosen.provider.is_isolated() {
        " (no isolation)"
    } else if sandbox.image.is_some() && !chosen.provider.uses_image(&chosen.spec) {
        " (the host's programs, not `sandbox.image`)"
    } else {
        ""
    };
    let details = chosen.provider.describe(&chosen.spec);
    let details: String =
        details.iter().map(|(name, value)| format!(", {name}: {value}")).collect();
    tracing::info!("sandbox provider: {}{note}{details}", chosen.provider_name);
}

/// Warns once if the task or the config asks for more than the provider's machine has.
pub(super) async fn check_capacity(provider: &dyn Provider, asked: &SandboxConfig) {
    static CPUS: Once = Once::new();
    static MEMORY: Once = Once::new();
    if asked.cpus.is_none() && asked.memory_mb.is_none() {
        return;
    }
    let Some(machine) = provider.capacity().await else { return };
    if let Some(cpus) = asked.cpus.filter(|cpus| *cpus > machine.cpus as f64) {
        CPUS.call_once(|| {
            tracing::warn!(
                "a task asks for {cpus} CPUs, and the machine that runs its sandbox has {}; it may \
                 time out where it would pass on a larger machine",
                machine.cpus
            )
        });
    }
    let available_mb = machine.memory_bytes >> 20;
    if let Some(memory_mb) = asked.memory_mb.filter(|size| u64::from(size.0) > available_mb) {
        MEMORY.call_once(|| {
            tracing::warn!(
                "a task asks for {} MB of memory, and the machine that runs its sandbox has \
                 {available_mb} MB; episodes that use more than that will be errors",
                memory_mb.0
            )
        });
    }
}
